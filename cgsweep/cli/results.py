"""Commands that use a sweep's results: its report, its model and its copy in MLflow."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from cgsweep import connect
from cgsweep.cli import output
from cgsweep.cli.options import Json, SweepId
from cgsweep.core.errors import InputError, NotFoundError
from cgsweep.system.formatting import plural

app = Typer()

_SUFFIXES = {
    ".txt": "table",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".html": "html",
    ".htm": "html",
    ".json": "json",
}
_FORMAT_HELP = "table, markdown, latex, csv, json or html. Default: by --out's suffix, or table."
_INPUT_HELP = "Images or folders of them; texts, or .txt files with one per line; .npy files."


@app.command()
def report(
    ids: Annotated[list[str], Argument(metavar="ID...", help="Sweeps and comparisons.")],
    format: Annotated[str | None, Option(metavar="NAME", help=_FORMAT_HELP)] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write it here.")] = None,
    as_json: Json = False,
) -> None:
    """Report scores over fresh seeds, with intervals and a verdict. HTML adds plots."""
    if format is None and out is not None and not (format := _SUFFIXES.get(out.suffix.lower())):
        endings = ", ".join(_SUFFIXES)
        raise InputError(f"Cannot tell the format of {out}. End it in {endings}, or give --format.")
    format = format or ("json" if as_json else "table")
    with output.printing_to_stderr():
        text = connect().report(*ids, format=format)
    if out is not None:
        _write(out, text, format)
        output.result({"format": format, "file": str(out)}, as_json, f"Wrote {out}.")
    elif as_json and format != "json":
        output.print_json({"format": format, "report": text})
    else:
        print(text, end="")


def _write(file: Path, report: str, format: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Without a byte order mark, Excel misreads names that are not ASCII.
        needs_mark = format == "csv" and not report.isascii()
        file.write_text(report, encoding="utf-8-sig" if needs_mark else "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Check the path.") from None


@app.command()
def predict(
    model: Annotated[str, Argument(metavar="ID|DIR", help="A sweep or an exported model.")],
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help=_INPUT_HELP)],
    as_json: Json = False,
) -> None:
    """Classify inputs with a sweep's best model."""
    with output.printing_to_stderr():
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
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Write a sweep's best model as safetensors and JSON, with a model card."""
    written = connect().export(id, folder)
    message = f"Wrote {written}. Use it with: cgsweep predict {folder} INPUT..."
    output.result({"id": id, "folder": str(written)}, as_json, message)


@app.command()
def sync(
    id: Annotated[str | None, Argument(metavar="[ID]", help="Default: all sweeps.")] = None,
    as_json: Json = False,
) -> None:
    """Bring MLflow up to date with the workspace, or fill an empty one."""
    with output.printing_to_stderr():
        synced = connect().sync(id)
    output.result(synced, as_json, f"MLflow is up to date with {plural(len(synced), 'sweep')}.")
