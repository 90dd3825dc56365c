"""Makes what a method sees of a data set and a backbone."""

from collections.abc import Sequence
from dataclasses import replace

from cgsweep.backbones.architecture import Backbone
from cgsweep.core.metrics import GRID_METRICS
from cgsweep.core.records import Plan
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Dataset, Split
from cgsweep.data.prompts import prompts_for
from cgsweep.stages.task import Prompts, Task
from cgsweep.training.labels import Labels, RowIndices


def planned_task(spec: SweepSpec, dataset: Dataset, plan: Plan) -> Task:
    return make_task(spec, dataset, Backbone.model_validate(plan.backbone), plan.objective)


def make_task(spec: SweepSpec, dataset: Dataset, backbone: Backbone, objective: str) -> Task:
    words = {**dataset.defaults.prompt_names, **spec.class_names}

    def prompts(names: Sequence[str], templates: Sequence[str]) -> Prompts:
        wanted = prompts_for(names, templates, words) if backbone.has_text_tower else ()
        return tuple(map(tuple, wanted))

    labels = Labels.of(dataset)
    if objective.partition("/")[2] in GRID_METRICS:
        # This changes the keys: results that the first release cached lack these metrics.
        labels = replace(labels, fixed_unseen_share=labels.unseen_share)
    return Task(
        inputs=dataset.inputs,
        labels=labels,
        test_rows=RowIndices(dataset.rows(Split.ID_TEST, Split.OOD_TEST)),
        backbone=backbone,
        objective=objective,
        frozen=spec.frozen or dataset.inputs.modality == "vector",
        classes=dataset.classes,
        domains=dataset.domains,
        class_prompts=prompts(dataset.classes, spec.prompts or dataset.defaults.prompts),
        domain_prompts=prompts(dataset.domains, ("{}.", "an image of this kind: {}.")),
    )
