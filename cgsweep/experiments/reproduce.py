"""`cgsweep reproduce`: the sweeps that fill a paper's table. The tables are in report/papers/."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Candidate
from cgsweep.core.spec import SweepSpec, with_underscores
from cgsweep.data.loading import find_source
from cgsweep.data.release import PublishedSource
from cgsweep.experiments.compare import own_parameters
from cgsweep.report.definitions import Definition, definition, merged
from cgsweep.sweep.launching.members import Draft
from cgsweep.sweep.loader import Loader

_Columns = dict[str, dict[str, SweepSpec]]
"""The specs of a table, by column and row."""
_NARROWING = {"datasets": "data set", "backbones": "backbone", "methods": "method"}


class Missing(Frozen):
    """A data set that the table needs and the data root lacks."""

    dataset: str
    """The data set's name."""
    problem: str
    """What is wrong, and how to get the data set."""


class OutlineColumn(Frozen):
    """The work behind one column of a table, with the counts of `Outline`."""

    title: str
    """The column's title."""
    dataset: str
    """The column's data set."""
    rows: tuple[str, ...]
    """The rows that have a value in this column."""
    scenarios: int
    """The number of held-out groups that each row is averaged over."""
    sweeps: int
    """The number of sweeps."""
    runs: int
    """The largest number of search trials and fresh seeds together."""


class Outline(Frozen):
    """What a dry run of `reproduce` shows."""

    table: str
    """The table's name."""
    title: str
    """The table's title."""
    columns: tuple[OutlineColumn, ...]
    """The columns that would run."""
    sweeps: int
    """The number of sweeps."""
    runs: int
    """The largest number of search trials and fresh seeds together."""
    missing: tuple[Missing, ...]
    """The data sets that must be downloaded first."""
    departures: tuple[str, ...]
    """How the runs differ from the paper's."""


def draft(table: str, options: Mapping[str, Any], loader: Loader) -> Draft:
    """Return the table with one sweep for each row and column. No data is read."""
    columns = _columns(definition(table), options, loader.base)
    if missing := _missing(columns, loader):
        others = ", ".join(each.dataset for each in missing[1:])
        raise InputError(
            missing[0].problem
            + (f"\nAlso missing: {others}." if others else "")
            + "\nTo run the table on some data sets only, name them with --dataset."
        )
    cells = (
        Candidate(spec=spec.but(holdout=_first(rows).holdout), row=row, column=title)
        for title, rows in columns.items()
        for row, spec in rows.items()
    )
    return Draft(cells=tuple(cells), table=table)


def outline(table: str, options: Mapping[str, Any], loader: Loader) -> Outline:
    """Count the table's sweeps and runs. This needs no data and fetches no weights."""
    paper = definition(table)
    columns = _columns(paper, options, loader.base)
    missing = _missing(columns, loader)
    counted = []
    for title, rows in columns.items():
        first = _first(rows)
        if any(each.dataset == first.dataset for each in missing):
            scenarios = paper.columns[title].scenarios if first.holdout == ("each",) else 1
        else:
            scenarios = len(loader.scenarios(first))
        counted.append(
            OutlineColumn(
                title=title,
                dataset=first.dataset,
                rows=tuple(rows),
                scenarios=scenarios,
                sweeps=scenarios * len(rows),
                runs=scenarios * sum(spec.trials + spec.seeds for spec in rows.values()),
            )
        )
    own = (each for title in columns for each in paper.columns[title].departures)
    return Outline(
        table=table,
        title=paper.title,
        columns=tuple(counted),
        sweeps=sum(column.sweeps for column in counted),
        runs=sum(column.runs for column in counted),
        missing=tuple(missing),
        departures=tuple(dict.fromkeys([*paper.departures, *own])),
    )


def _columns(paper: Definition, options: Mapping[str, Any], base: Path) -> _Columns:
    given = with_underscores(options)
    cells = _narrowed(paper, {key: given.pop(key, None) for key in _NARROWING})
    if keys := {"method", "dataset"} & given.keys():
        key = min(keys)
        raise InputError(f"A table has its own {key}s. To run only some, list them as `{key}s`.")
    backbones = dict.fromkeys(paper.options(*cell)["backbone"] for cell in cells)
    if given.get("backbone") and len(backbones) > 1:
        raise InputError(
            f"This table uses {' and '.join(backbones)}. Say which one to replace, as in "
            f"--backbone {next(iter(backbones))}."
        )

    # Validated alone, so that a fault in it is not taken for one in the table.
    own = SweepSpec.parse(given | {"method": "any", "dataset": "any"})
    given = {key: getattr(own, key) for key, value in given.items() if value is not None}

    from cgsweep.backbones.resolve import full_name
    from cgsweep.methods._base import METHODS
    from cgsweep.methods._spaces import user_dimensions

    if own.backbone:
        full_name(own.backbone, base)
    methods = {row: METHODS.load(paper.rows[row]["method"]) for _, row in cells}
    columns: _Columns = {}
    for title, row in cells:
        theirs = paper.options(title, row)
        if clashes := theirs.get("set", {}).keys() & {*own.set, *own.space}:
            name = min(clashes)
            raise InputError(f"The table's row {row!r} has its own {name}. Leave {name} out.")
        changes = given | own_parameters(own, methods[row], methods.values())
        if theirs.get("holdout") == "none":
            changes.pop("holdout", None)
        spec = SweepSpec.parse(merged(theirs, changes))
        user_dimensions(methods[row], spec)
        columns.setdefault(title, {})[row] = spec
    return columns


def _first(rows: Mapping[str, SweepSpec]) -> SweepSpec:
    """Return the spec of a column's first row, for the options that all of its rows share."""
    return next(iter(rows.values()))


def _narrowed(paper: Definition, wanted: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the (column, row) pairs that the user wants. A method may be named by its row."""

    def names(key: str, cell: tuple[str, str]) -> set[str]:
        return {paper.options(*cell)[key[:-1]], *([cell[1]] if key == "methods" else [])}

    cells = [
        (title, row)
        for title, column in paper.columns.items()
        for row in paper.rows
        if row not in column.without
    ]
    for key, given in wanted.items():
        if not given:
            continue
        chosen = {str(each) for each in (given if isinstance(given, list | tuple) else [given])}
        offered = {name for cell in cells for name in names(key, cell)}
        if absent := chosen - offered:
            message = f"In this part of the table: {unknown(_NARROWING[key], min(absent), offered)}"
            if key == "backbones":
                message += " To replace the paper's with another, use --use-backbone."
            raise InputError(message)
        cells = [cell for cell in cells if names(key, cell) & chosen]
    return cells


def _missing(columns: _Columns, loader: Loader) -> list[Missing]:
    missing = []
    for name, spec in {spec.dataset: spec for spec in map(_first, columns.values())}.items():
        root = loader.data_root(spec)
        source = find_source(loader.request(spec, root, loader.base))
        try:
            if isinstance(source, PublishedSource):
                source.release.locate(root)
        except InputError as error:
            missing.append(Missing(dataset=name, problem=str(error)))
    return missing
