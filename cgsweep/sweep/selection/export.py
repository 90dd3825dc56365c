"""Writes the selected model into the model store, and with `refit` its twin on all rows."""

from dataclasses import replace

from cgsweep.core.records import Assessment, Metrics, Selection
from cgsweep.data.dataset import Dataset, Split
from cgsweep.models.description import Description
from cgsweep.models.export import write_model
from cgsweep.models.tables import input_columns
from cgsweep.stages.blend import ModelSoup
from cgsweep.stages.calibrate import calibrated
from cgsweep.stages.model import ModelStage
from cgsweep.store.models import ModelStore
from cgsweep.store.store import refit_name
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.selection.contenders import Contender
from cgsweep.sweep.selection.export_check import check_export
from cgsweep.training.labels import Examples

_NEAR_COPIES = "Near-copies may cross the splits, which would inflate the scores."


def export_model(
    run: SweepRun, selection: Selection, assessment: Assessment, model: ModelStage, test: Metrics
) -> None:
    """Export the model, training it again if the cache has lost it. `test` goes on its card."""
    run.build_or_fail([model.encoder_stage, model], "Building the model")
    objective = run.task.objective
    score, recorded = run.result(model)["metrics"][objective], selection.model.metrics[objective]
    if score != recorded:
        run.note(
            f"The model had to be trained again, and its {objective} is now {score:.1%}. The "
            f"recorded scores, {recorded:.1%} among them, are the first model's."
        )
    _write(run, selection.number, model, _describe(run, selection, assessment, model), test)


def export_refit(
    run: SweepRun, selection: Selection, assessment: Assessment, selected: Contender, data: Dataset
) -> None:
    """Train the selected model on every labelled row, and export it with no scores."""
    labels = replace(run.task.labels, train=Examples.of(data, *Split))
    model = calibrated(selected.on_task(replace(run.task, labels=labels)), assessment.temperature)
    run.build_or_fail([model.encoder_stage, model], "Training the winner on all rows")
    unscored = selection.model.but(metrics={})
    if isinstance(selected.model, ModelSoup):  # Of its fine-tunes, only the winner is repeated.
        unscored = unscored.but(kind="trial", trials=[selection.trial])
    description = _describe(run, selection, assessment, model)
    description = description.but(refit=True, estimate=None, model=unscored)
    _write(run, refit_name(selection.number), model, description, {})


def _describe(
    run: SweepRun, selection: Selection, assessment: Assessment, model: ModelStage
) -> Description:
    return Description(
        sweep=run.id,
        method=assessment.method,
        dataset=run.spec.dataset,
        backbone=model.features.pretrained.backbone.name,
        classes=run.task.classes,
        domains=run.task.domains,
        text_pairs=isinstance(run.task.inputs.read(0), tuple),
        params=run.trials[selection.trial].params,
        objective=run.plan.objective,
        model=selection.model,
        versions=run.plan.versions,
        pixel_mapping=getattr(run.task.inputs, "mapping", None),
        input_columns=input_columns(run.spec.data, run.task.inputs),
        notes=(*run.caveats, *([_NEAR_COPIES] if assessment.near_copies else [])),
        estimate=assessment.estimate,
        temperature=assessment.temperature,
    )


def _write(
    run: SweepRun, name: int | str, model: ModelStage, description: Description, test: Metrics
) -> None:
    check_export(run, model, description)
    run.show("Saving the model")
    models = ModelStore(run.store, run.id)
    encoder, head = run.entry(model.encoder_stage), run.entry(model)
    if models.local_path(name).exists() and not models.is_whole(name):
        run.note("The stored model was damaged, and was written again.")
    write_model(models.local_path(name), description, test, encoder, head)
    models.upload(name)
