"""Writes the selected model into the model store."""

from cgsweep.core.records import Metrics, Selection
from cgsweep.models.description import Description
from cgsweep.models.export import write_model
from cgsweep.models.tables import input_columns
from cgsweep.stages.model import ModelStage
from cgsweep.store.models import ModelStore
from cgsweep.sweep.run import SweepRun


def export_model(run: SweepRun, selection: Selection, model: ModelStage, test: Metrics) -> None:
    """Export the model, training it again if the cache has lost it. `test` goes on its card."""
    run.build_or_fail([model.encoder_stage, model], "Building the model")
    run.show("Saving the model")
    objective = run.task.objective
    score, recorded = run.result(model)["metrics"][objective], selection.model.metrics[objective]
    if score != recorded:
        run.note(
            f"The model had to be trained again, and its {objective} is now {score:.4f}. The "
            f"recorded scores, {recorded:.4f} among them, are the first model's."
        )
    description = Description(
        sweep=run.id,
        method=run.spec.method,
        dataset=run.spec.dataset,
        backbone=run.task.backbone.name,
        classes=run.task.classes,
        domains=run.task.domains,
        text_pairs=isinstance(run.task.inputs.read(0), tuple),
        params=run.trials[selection.trial].params,
        objective=run.plan.objective,
        model=selection.model,
        versions=run.plan.versions,
        pixel_mapping=getattr(run.task.inputs, "mapping", None),
        input_columns=input_columns(run.spec.data, run.task.inputs),
    )
    models = ModelStore(run.store, run.id)
    encoder, head = run.entry(model.encoder_stage).folder, run.entry(model).folder
    write_model(models.local_path(selection.number), description, test, encoder, head)
    models.upload(selection.number)
