"""Commands that list, check and download data sets."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.text import Text
from typer import Argument, Option, Typer

from cgsweep.cli import output
from cgsweep.cli.options import Json, with_spec_options
from cgsweep.cli.progress import show_progress
from cgsweep.core.settings import Settings, absolute
from cgsweep.system.formatting import plural

if TYPE_CHECKING:
    from cgsweep.data.checks.findings import Findings

app = Typer(help="List, check and download data sets.", no_args_is_help=True)

_PICTURE_HELP = "Draw the matrix, and some images as the model sees them: PNG, SVG or PDF."
_MAX_LISTED = 20
_MAX_ROWS, _MAX_COLUMNS = 400, 16


@app.command("list")
@with_spec_options("data_root", "plugin")
def list_sets(options: dict[str, Any], as_json: Json = False) -> None:
    """Show the named data sets, and which of them are on this machine."""
    from cgsweep.data.release import describe_sources

    with _plugins(options):
        entries = describe_sources(_data_root(options))
    columns = ("name", "status", "description")
    rows = ([entry[key] for key in columns] for entry in entries)
    output.result(entries, as_json, output.table(columns, rows))


@app.command()
@with_spec_options("data_root")
def download(
    dataset: Annotated[str, Argument(help="As `cgsweep data list` shows it.")],
    options: dict[str, Any],
    as_json: Json = False,
) -> None:
    """Download a named data set, or say how to get it by hand."""
    from cgsweep.data.download import download as fetch

    with show_progress() as progress:
        folder = fetch(dataset, _data_root(options), progress)
    output.result({"name": dataset, "folder": str(folder)}, as_json, f"{dataset} is in {folder}")


@app.command()
@with_spec_options("data_root", "holdout", "holdout_draw", "data", "skip_unreadable", "plugin")
def check(
    dataset: Annotated[str, Argument(help="A name, a folder of images, or a table.")],
    options: dict[str, Any],
    picture: Annotated[Path | None, Option(metavar="FILE", help=_PICTURE_HELP)] = None,
    as_json: Json = False,
) -> None:
    """Show a data set's cells and splits, and what is wrong with it."""
    from cgsweep.data.loading import check_dataset
    from cgsweep.data.source import Request
    from cgsweep.sweep.loader import Loader

    settings = Settings.from_environment()
    if picture is not None:
        from cgsweep.data.checks.picture import check_picture_name, draw_matrix

        check_picture_name(picture)
    with _plugins(options), show_progress() as progress:
        request = Request(
            dataset,
            _data_root(options),
            settings.file_index,
            holdout=tuple(options.get("holdout", ())),
            options=options.get("data", {}),
            zero_shot=Loader(settings, progress).zero_shot,
            progress=progress,
            draw=options.get("holdout_draw", 0),
        )
        findings = check_dataset(request)
    if as_json:
        output.print_json(findings.to_json() | _image_findings(findings))
    else:
        _show_summary(findings)
        _show_matrix(findings)
        _show_findings(findings)
    if findings.unreadable and not options.get("skip_unreadable"):
        output.notes("A launch stops at unreadable files, unless it is given --skip-unreadable.")
    if picture is not None:
        draw_matrix(findings, absolute(picture))
        sheet = " and a contact sheet" if findings.dataset.inputs.modality == "image" else ""
        output.say(f"Drew the matrix{sheet} in {picture}", stderr=True)


def _plugins(options: dict[str, Any]) -> AbstractContextManager[None]:
    from cgsweep.system.plugin_files import read_plugins
    from cgsweep.system.plugins import using_plugins

    return using_plugins(read_plugins(options.get("plugin", ())))


def _image_findings(findings: "Findings") -> dict[str, Any]:
    """Return the paths of the images that come out blank, and the mapping to pixels."""
    from cgsweep.data.inputs import EncodedImages
    from cgsweep.data.names import printable

    images = findings.dataset.inputs
    if not isinstance(images, EncodedImages) or images.blank is None:
        return {"blank": [], "pixel_mapping": None}
    blank = [printable(images.paths[row]) for row in images.blank.nonzero()[0].tolist()]
    return {"blank": blank, "pixel_mapping": images.mapping}


def _data_root(options: dict[str, Any]) -> Path:
    return Path(options.get("data_root") or Settings.from_environment().data_root)


def _show_summary(findings: "Findings") -> None:
    dataset = findings.dataset
    domains, classes = findings.grid.shape
    rows = findings.counts().sum()
    output.say(
        f"{dataset.name}: {rows:,} rows, {classes:,} classes, {plural(domains, 'domain')}", "bold"
    )
    sizes = (f"{split} {size:,}" for split, size in findings.split_sizes().items() if size)
    output.say(f"Splits: {', '.join(sizes)}")
    output.say(f"Default objective: {dataset.defaults.objective}")
    output.say(f"Fingerprint: {dataset.fingerprint[:16]}\n")


def _show_matrix(findings: "Findings") -> None:
    from cgsweep.data.checks.findings import Use

    marks = {
        Use.HELD_OUT: ("*", "yellow"),
        Use.VALIDATION_ONLY: ("v", "yellow"),
        Use.TEST_ONLY: ("t", "magenta"),
    }
    matrix = findings.matrix()
    if len(matrix.row_names) > _MAX_ROWS or len(matrix.column_names) > _MAX_COLUMNS:
        output.say("The matrix is too large for a terminal. See it with --picture or --json.")
        return

    def cell(count: int, use: Use, unreachable: bool) -> Text:
        mark, style = marks.get(use, ("", "" if count else "dim"))
        return Text(f"{count:,}{mark}!", "red") if unreachable else Text(f"{count:,}{mark}", style)

    lines = zip(matrix.row_names, matrix.counts, matrix.uses, matrix.unreachable, strict=True)
    rows = ([name, *map(cell, *figures)] for name, *figures in lines)
    output.show(output.table([matrix.axes[0], *matrix.column_names], rows))
    legend = [f"{mark} {use.words}" for use, (mark, _) in marks.items() if use in matrix.uses]
    if matrix.unreachable.any():
        legend.append("! outside the affine hull")
    if legend:
        output.say("   ".join(legend), "dim")


def _show_findings(findings: "Findings") -> None:
    from cgsweep.data.checks.findings import FEWEST_TO_SCORE
    from cgsweep.data.dataset import spell

    names = findings.grid.names
    if len(findings.unseen) and not len(findings.unreachable):
        output.say("\nEvery unseen cell is in the affine hull of the training cells.", "green")
    _show_list("Unseen cells outside the affine hull", map(spell, names(findings.unreachable)))
    _show_list("Fewest cells to collect to reach them all", map(spell, names(findings.to_collect)))
    _show_list("Unreadable files", (f"{path}: {reason}" for path, reason in findings.unreadable))
    _show_list("Images that come out blank", _image_findings(findings)["blank"])
    _show_list("Ignored paths", findings.ignored)
    _show_list(
        "Copies in more than one of train, val and test",
        (" = ".join(map(findings.describe_row, rows[:4])) for rows in findings.duplicates),
    )
    _show_list(
        f"Groups too small to score, with under {FEWEST_TO_SCORE} rows in a split",
        (f"{spell(cell)}: {val} val, {test} test" for cell, val, test in findings.small_groups),
    )
    output.notes(*findings.dataset.notes, *findings.naming_warnings())


def _show_list(title: str, lines: Iterable[str]) -> None:
    listed = list(lines)
    if not listed:
        return
    output.say(f"\n{title} ({len(listed):,})", "bold")
    for line in listed[:_MAX_LISTED]:
        output.say(f"  {line}")
    if len(listed) > _MAX_LISTED:
        output.say(f"  and {len(listed) - _MAX_LISTED:,} more, which --json lists", "dim")
