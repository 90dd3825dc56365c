"""Commands that report results and reproduce the papers' tables."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cgsweep import connect
from cgsweep.cli import output
from cgsweep.cli.options import Detach, DryRun, Json
from cgsweep.cli.progress import show_progress
from cgsweep.cli.spec_options import with_spec_options
from cgsweep.cli.sweeps import run_and_watch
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


def _filter(flag: str, help: str) -> Any:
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
    """Report scores over fresh seeds, with intervals and a verdict. HTML adds plots."""
    if format is None and out is not None:
        format = _SUFFIXES.get(out.suffix.lower())
        if format is None:
            raise InputError(
                f"The format of {out} is unknown. End its name in {', '.join(_SUFFIXES)}, or "
                "give --format."
            )
    format = format or ("json" if as_json else "table")
    with redirect_stdout(sys.stderr):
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
@with_spec_options(without=("file", "dataset", "backbone", "recipe"))
def reproduce(
    table: Annotated[str | None, typer.Argument(help="Leave it out to list the tables.")] = None,
    *,
    datasets: Annotated[list[str] | None, _filter("--dataset", "Only this data set")] = None,
    backbones: Annotated[list[str] | None, _filter("--backbone", "Only this backbone")] = None,
    methods: Annotated[list[str] | None, _filter("--method", "Only this method or row")] = None,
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
    extra = {"datasets": datasets, "backbones": backbones, "methods": methods}
    options |= {k: v for k, v in (extra | {"backbone": use_backbone}).items() if v}
    workspace = connect()
    if not dry_run:
        start = partial(workspace.reproduce, table, options, detach=detach)
        run_and_watch(workspace, start, as_json)
        return
    with show_progress() as progress:
        outline = workspace.preview_reproduction(table, options, progress=progress)
    if as_json:
        output.print_json(outline)
    else:
        _show_outline(outline)


def _list_tables(as_json: bool) -> None:
    from cgsweep.report.definitions import definition, table_names

    titles = {name: definition(name).title for name in table_names()}
    tables = [{"table": name, "title": title} for name, title in titles.items()]
    output.result(tables, as_json, output.table(["table", "title"], titles.items()))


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
