"""Commands that use a sweep's results: its report, its model and its copy in MLflow."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from cgsweep import connect
from cgsweep.cli import output, views
from cgsweep.cli.options import Json, SweepId, with_spec_options
from cgsweep.cli.progress import show_progress
from cgsweep.core.errors import InputError, NotFoundError
from cgsweep.core.metrics import TEST_SPLITS
from cgsweep.system.formatting import plural, shortened

if TYPE_CHECKING:
    import pandas as pd

    from cgsweep.models.classifier import Classifier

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
_INPUT_HELP = "Images or folders of them; texts or .txt files of them; .npy files; or one table."
_MODEL_HELP = "A sweep, a comparison or an exported model."
_OUT_HELP = "Write the predictions as .csv, .tsv, .jsonl or .parquet."
_THUMBNAILS_HELP = "In HTML, show the images or texts of the worst mistakes. Default: yes."
_SPLIT_HELP = "val or test, also with id_ or ood_ in front. Test rows are a recorded look."
_ERRORS_OUT_HELP = "A .html page with thumbnails; or every row, as .csv, .tsv, .jsonl or .parquet."
_MOST_SKIPPED_SHOWN = 100
_MOST_CHARACTERS_SHOWN = 60


@app.command()
def report(
    ids: Annotated[list[str], Argument(metavar="ID...", help="Sweeps and comparisons.")],
    format: Annotated[str | None, Option(metavar="NAME", help=_FORMAT_HELP)] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write it here.")] = None,
    thumbnails: Annotated[bool, Option(help=_THUMBNAILS_HELP, show_default=False)] = True,
    as_json: Json = False,
) -> None:
    """Report scores over fresh seeds, with intervals and a verdict. HTML adds plots."""
    if format is None and out is not None and not (format := _SUFFIXES.get(out.suffix.lower())):
        endings = ", ".join(_SUFFIXES)
        raise InputError(f"Cannot tell the format of {out}. End it in {endings}, or give --format.")
    format = format or ("json" if as_json else "table")
    with output.printing_to_stderr():
        text = connect().report(*ids, format=format, thumbnails=thumbnails)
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
def errors(
    id: SweepId,
    split: Annotated[str, Option(metavar="NAME", help=_SPLIT_HELP)] = "val",
    out: Annotated[Path | None, Option(metavar="FILE", help=_ERRORS_OUT_HELP)] = None,
    as_json: Json = False,
) -> None:
    """Show what a sweep's best model gets wrong: its worst cells, and where their errors go."""
    from cgsweep.cli.mistakes import show_errors

    as_page = out is not None and _SUFFIXES.get(out.suffix.lower()) == "html"
    if out is not None and not as_page:
        from cgsweep.models.output import check_output, write_table

        check_output(out, ())
    workspace = connect()
    chosen = views.model_sweep(workspace, id)
    with show_progress() as progress:
        found = workspace.errors(chosen, split, images=as_page, progress=progress)
    if split in TEST_SPLITS:
        output.notes("This look at the test rows is recorded, and reports will mention it.")
    if out is None:
        output.result(found, as_json, show_errors)
        return
    if as_page:
        from cgsweep.report.html.page import render_errors

        _write(out, render_errors(found), "html")
    else:
        write_table(_as_columns(workspace.predictions(chosen, split)), out)
    output.result({"id": chosen, "file": str(out)}, as_json, f"Wrote {out}.")


def _as_columns(frame: "pd.DataFrame") -> dict[str, list[Any]]:
    return {str(name): values for name, values in frame.to_dict("list").items()}


@app.command()
@with_spec_options("data")
def predict(
    model: Annotated[str, Argument(metavar="ID|DIR", help=_MODEL_HELP)],
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help=_INPUT_HELP)],
    options: dict[str, Any],
    out: Annotated[Path | None, Option(metavar="FILE", help=_OUT_HELP)] = None,
    as_json: Json = False,
) -> None:
    """Classify inputs with a sweep's best model. A table's rows keep their other columns."""
    from cgsweep.models.output import check_output, write_table
    from cgsweep.models.predictions import predict_arguments

    if out is not None:
        check_output(out, inputs)
    with output.printing_to_stderr():
        classifier = _load(model)
        found = predict_arguments(classifier, inputs, options.get("data", {}))
    _show_training_notes(classifier.notes)
    output.notes(*found.notes, *(f"Skipped {x}." for x in found.skipped[:_MOST_SKIPPED_SHOWN]))
    if len(found.skipped) > _MOST_SKIPPED_SHOWN:
        output.notes(f"Skipped {len(found.skipped) - _MOST_SKIPPED_SHOWN:,} more.")
    if out is not None:
        write_table(found.as_columns(), out)
        output.say(f"Wrote {plural(len(found.predictions), 'row')} to {out}.", stderr=as_json)
    if as_json:
        output.print_json(found.to_json())
    elif out is None:
        columns = found.as_columns()
        most = None if found.table is None else _MOST_CHARACTERS_SHOWN
        *given, labels, probabilities = columns.values()
        shown = [[_cell(value, most) for value in column] for column in (*given, labels)]
        shown.append(["" if value is None else f"{value:.3f}" for value in probabilities])
        output.show(output.table(list(columns), zip(*shown, strict=True)))


def _show_training_notes(notes: tuple[str, ...]) -> None:
    output.notes(*(f"In training: {note}" for note in notes))


def _cell(value: object, most: int | None) -> str:
    text = "" if value is None else str(value)
    return text if most is None else shortened(text, most)


def _load(model: str) -> "Classifier":
    is_folder = os.path.isdir(model)  # noqa: PTH112
    # A bare name is an id, unless it is also the folder of an exported model.
    if os.sep not in model and not (is_folder and Path(model, "model.json").exists()):
        try:
            workspace = connect()
            return workspace.model(views.model_sweep(workspace, model))
        except NotFoundError:
            if not is_folder:
                raise
    from cgsweep.models.classifier import load_model

    return load_model(model)


@app.command()
def export(
    id: SweepId,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: Json = False,
) -> None:
    """Write a sweep's best model as safetensors and JSON, with a model card."""
    from cgsweep.models.description import Description

    workspace = connect()
    chosen = views.model_sweep(workspace, id)
    written = workspace.export(chosen, folder)
    _show_training_notes(Description.read(written).notes)
    message = f"Wrote {written}. Use it with: cgsweep predict {folder} INPUT..."
    output.result({"id": chosen, "folder": str(written)}, as_json, message)


@app.command()
def sync(
    id: Annotated[str | None, Argument(metavar="[ID]", help="Default: all sweeps.")] = None,
    as_json: Json = False,
) -> None:
    """Bring MLflow up to date with the workspace, or fill an empty one."""
    with output.printing_to_stderr():
        synced = connect().sync(id)
    output.result(synced, as_json, f"MLflow is up to date with {plural(len(synced), 'sweep')}.")
