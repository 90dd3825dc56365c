"""Commands that judge results."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cgsweep.cli import output
from cgsweep.cli.connection import workspace
from cgsweep.cli.launching import follow
from cgsweep.cli.options import Detach, DryRun, Json
from cgsweep.cli.spec_options import with_spec_options
from cgsweep.core.errors import InputError

if TYPE_CHECKING:
    from cgsweep.experiments.reproduce import Outline

app = typer.Typer()

_SUFFIXES = {
    ".txt": "table",
    ".md": "markdown",
    ".tex": "latex",
    ".csv": "csv",
    ".html": "html",
    ".htm": "html",
    ".json": "json",
}


def _some(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="NAME", help=f"{help} (repeatable).")


@app.command()
def report(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Sweeps and comparisons.")],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="table|markdown|latex|csv|html", help="Default: by --out's suffix, or table."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write it here.")] = None,
    as_json: Json = False,
) -> None:
    """Judge sweeps: scores over fresh seeds, intervals, a verdict and, as HTML, plots."""
    if format is None and out is not None:
        format = _SUFFIXES.get(out.suffix.lower())
        if format is None:
            raise InputError(
                f"The format of {out} is not clear. End its name in {', '.join(_SUFFIXES)}, or "
                "give --format."
            )
    format = format or ("json" if as_json else "table")
    with redirect_stdout(sys.stderr):
        written = workspace().report(*ids, format=format)
    if out is not None:
        _write(out, written, format)
        where = {"format": format, "file": str(out)}
        output.print_json(where) if as_json else output.say(f"Wrote {out}.")
    elif as_json and format != "json":
        output.print_json({"format": format, "report": written})
    else:
        print(written, end="")


def _write(file: Path, report: str, format: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Without the mark, Excel misreads names that are not ASCII.
        marked = format == "csv" and not report.isascii()
        file.write_text(report, encoding="utf-8-sig" if marked else "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Check the path.") from None


@app.command()
@with_spec_options(without=("file", "dataset", "backbone", "recipe"))
def reproduce(
    table: Annotated[str | None, typer.Argument(help="Leave it out to list the tables.")] = None,
    *,
    datasets: Annotated[list[str] | None, _some("--dataset", "Only this data set")] = None,
    backbones: Annotated[list[str] | None, _some("--backbone", "Only this backbone")] = None,
    methods: Annotated[list[str] | None, _some("--method", "Only this method or row")] = None,
    use_backbone: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use this in place of the paper's backbone.")
    ] = None,
    options: dict[str, Any],
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a paper's table under its own protocol, and print our figures beside the published ones.

    The defaults are the paper's. Any option that changes them is named in the report.
    """
    if table is None:
        _list_tables(as_json)
        return
    own = {"datasets": datasets, "backbones": backbones, "methods": methods}
    given = options | {k: v for k, v in (own | {"backbone": use_backbone}).items() if v}
    here = workspace()
    if not dry_run:
        follow(
            here,
            lambda board: here.reproduce(
                table, given, detach=detach, progress=board.progress, watch=board
            ),
            as_json,
        )
        return
    with output.progress_bar() as progress, redirect_stdout(sys.stderr):
        outline = here.preview_reproduction(table, given, progress=progress)
    output.print_json(outline) if as_json else _show_outline(outline)


def _list_tables(as_json: bool) -> None:
    from cgsweep.report.definitions import definition, table_names

    titles = {name: definition(name).title for name in table_names()}
    if as_json:
        output.print_json([{"table": name, "title": title} for name, title in titles.items()])
    else:
        output.show(output.table(["table", "what it holds"], titles.items()))


def _show_outline(outline: "Outline") -> None:
    output.say(outline.title, "bold")
    missing = {each.dataset for each in outline.missing}
    rows = (
        [
            *(each.title, len(each.rows), each.scenarios, f"{each.sweeps:,}", f"{each.runs:,}"),
            "missing" if each.dataset in missing else "found",
        ]
        for each in outline.columns
    )
    output.show(output.table(["column", "rows", "scenarios", "sweeps", "runs", "data"], rows))
    output.say(f"In all: {outline.sweeps:,} sweeps and {outline.runs:,} runs.", "bold")
    output.say("\nDepartures from the paper:", "bold")
    for departure in outline.departures:
        output.say(f"- {departure}")
    for each in outline.missing:
        output.say(f"\n{each.problem}", "yellow")
