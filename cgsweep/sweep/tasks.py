"""Makes a sweep's tasks, which are what a method sees of the data, and its sampler."""

from collections.abc import Sequence
from dataclasses import replace

from cgsweep.backbones.architecture import Backbone
from cgsweep.core.metrics import GRID_METRICS, SEEN_CELLS
from cgsweep.core.records import Plan
from cgsweep.core.space import Space
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Dataset, Split
from cgsweep.data.prompts import prompts_for
from cgsweep.methods._base import METHODS
from cgsweep.stages.task import Prompts, Task
from cgsweep.sweep.planner import Planner
from cgsweep.sweep.search.auto import AutoSampler
from cgsweep.sweep.search.sampler import Sampler
from cgsweep.sweep.selection.folds import FINETUNE_FOLDS, fold_labels
from cgsweep.training.labels import Labels, RowIndices


def make_planner(spec: SweepSpec, dataset: Dataset, plan: Plan) -> Planner:
    """Return the planner of a sweep, with a task for each of its folds."""
    first, *others = map(Backbone.model_validate, (plan.backbone, *plan.other_backbones))
    task = make_task(spec, dataset, first, plan.objective, others)
    folds = fold_labels(dataset, plan.folds)
    tasks = [replace(task, labels=labels, objective=plan.objective) for labels in folds]
    return Planner(METHODS.load(spec.method), task, tasks, spec.folds or FINETUNE_FOLDS)


def make_task(
    spec: SweepSpec,
    dataset: Dataset,
    backbone: Backbone,
    objective: str,
    other_backbones: Sequence[Backbone] = (),
) -> Task:
    has_text_tower = any(each.has_text_tower for each in (backbone, *other_backbones))
    words = {**dataset.defaults.prompt_names, **spec.class_names}

    def prompts(names: Sequence[str], templates: Sequence[str]) -> Prompts:
        wanted = prompts_for(names, templates, words) if has_text_tower else ()
        return tuple(map(tuple, wanted))

    labels = replace(Labels.of(dataset), by_grid_metric=objective.partition("/")[2] in GRID_METRICS)
    return Task(
        inputs=dataset.inputs,
        labels=labels,
        test_rows=RowIndices(dataset.rows(Split.ID_TEST, Split.OOD_TEST)),
        backbone=backbone,
        # With folds, the whole task has no unseen cell to validate on.
        objective=objective if labels.can_score(objective) else SEEN_CELLS,
        other_backbones=tuple(other_backbones),
        frozen=spec.frozen or dataset.inputs.modality == "vector",
        classes=dataset.classes,
        domains=dataset.domains,
        class_prompts=prompts(dataset.classes, spec.prompts or dataset.defaults.prompts),
        domain_prompts=prompts(dataset.domains, ("{}.", "an image of this kind: {}.")),
    )


def make_sampler(
    spec: SweepSpec, space: Space, objective: str, task: Task
) -> Sampler | AutoSampler:
    """Return what proposes the sweep's settings."""
    if spec.method != "auto" or spec.sampler != "tpe":
        return Sampler(space, spec.sampler, spec.seed, objective)
    convolutional = {each.name: "batchnorm" in each.tags for each in task.backbones}
    return AutoSampler(space, spec.trials, spec.seed, objective, convolutional)
