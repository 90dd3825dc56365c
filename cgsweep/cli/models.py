"""Commands that predict with a sweep's model, export it and copy it to MLflow."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from cgsweep import connect
from cgsweep.cli import output
from cgsweep.cli.options import Json, SweepId
from cgsweep.core.errors import NotFoundError
from cgsweep.report.formatting import plural

app = typer.Typer()


@app.command()
def predict(
    model: Annotated[str, typer.Argument(metavar="ID|DIR", help="A sweep or an exported model.")],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Images or folders of them; texts, or .txt files with one per line; .npy files.",
        ),
    ],
    as_json: Json = False,
) -> None:
    """Classify inputs with a sweep's best model."""
    with redirect_stdout(sys.stderr):
        is_folder = os.path.isdir(model)  # noqa: PTH112
        classifier = None
        # A bare name is a sweep's id, unless it is also the folder of an exported model.
        if os.sep not in model and not (is_folder and Path(model, "model.json").exists()):
            try:
                classifier = connect().model(model)
            except NotFoundError:
                if not is_folder:
                    raise
        from cgsweep.models.arguments import expand
        from cgsweep.models.classifier import load_model

        classifier = classifier or load_model(model)
        predictions = classifier.predict(expand(inputs, classifier.modality))
    rows = ([each.input, each.label, f"{each.probability:.3f}"] for each in predictions)
    output.result(predictions, as_json, output.table(["input", "label", "probability"], rows))


@app.command()
def export(
    id: SweepId,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Write a sweep's best model as safetensors and JSON, with a model card."""
    written = connect().export(id, folder)
    message = f"Wrote {written}. Use it with: cgsweep predict {folder} INPUT..."
    output.result({"id": id, "folder": str(written)}, as_json, message)


@app.command()
def sync(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: all sweeps.")] = None,
    as_json: Json = False,
) -> None:
    """Bring MLflow up to date with the workspace, or fill an empty one."""
    with redirect_stdout(sys.stderr):
        synced = connect().sync(id)
    output.result(synced, as_json, f"MLflow is up to date with {plural(len(synced), 'sweep')}.")
