"""Commands that use a sweep's model, or keep MLflow's copy of it."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from cgsweep.cli import output
from cgsweep.cli.connection import workspace
from cgsweep.cli.options import Json, SweepId
from cgsweep.core.errors import NotFoundError

app = typer.Typer()


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="ID|DIR", help="A sweep or an exported model.")],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Images or folders of them; texts or .txt files, one a line; .npy files.",
        ),
    ],
    as_json: Json = False,
) -> None:
    """Classify inputs with a sweep's best model."""
    with redirect_stdout(sys.stderr):
        is_folder = os.path.isdir(model)  # noqa: PTH112
        classifier = None
        if os.sep not in model and not (is_folder and Path(model, "model.json").exists()):
            try:
                classifier = workspace().model(model)
            except NotFoundError:
                if not is_folder:
                    raise
        from cgsweep.models.arguments import expand
        from cgsweep.models.classifier import load_model

        classifier = classifier or load_model(model)
        found = classifier.predict(expand(inputs, classifier.modality))
    if as_json:
        output.print_json(found)
        return
    rows = ([each.input, each.label, f"{each.probability:.3f}"] for each in found)
    output.show(output.table(["input", "label", "probability"], rows))


@app.command()
def export(
    id: SweepId,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Write a sweep's best model as safetensors and JSON, with a model card."""
    written = workspace().export(id, folder)
    if as_json:
        output.print_json({"id": id, "folder": str(written)})
    else:
        output.say(f"Wrote {written}. Use it with: cgsweep predict {folder} INPUT...")


@app.command()
def sync(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: all sweeps.")] = None,
    as_json: Json = False,
) -> None:
    """Bring MLflow up to date with the workspace, or fill an empty one."""
    with redirect_stdout(sys.stderr):
        synced = workspace().sync(id)
    if as_json:
        output.print_json(synced)
    else:
        output.say(f"MLflow is up to date with {len(synced)} sweep{'s' * (len(synced) != 1)}.")
