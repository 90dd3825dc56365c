"""The papers' tables, which are YAML files in `papers/`: what to run, and what was published."""

from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.files import read_yaml
from cgsweep.core.frozen import Frozen
from cgsweep.report.summary import Published

_FOLDER = Path(__file__).parent / "papers"
Options = dict[str, Any]


class PaperColumn(Frozen):
    spec: Options
    """It names the data set and the backbone."""
    measures: tuple[str, ...]
    """The last one decides the verdict."""
    scenarios: int = 1
    """How many groups `holdout: each` drops in the published data."""
    without: tuple[str, ...] = ()
    """Rows that the paper did not run here."""
    published: dict[str, tuple[float | tuple[float, float] | None, ...]] = Field(
        default_factory=dict
    )
    """In percent, one for each measure: a mean, a mean and its standard error, or nothing."""
    departures: tuple[str, ...] = ()

    def figures(self, row: str) -> dict[str, Published]:
        found = {}
        for measure, given in zip(self.measures, self.published.get(row, ()), strict=False):
            if given is not None:
                mean, *error = (
                    round(x / 100, 6) for x in (given if isinstance(given, tuple) else [given])
                )
                found[measure] = Published(mean=mean, standard_error=error[0] if error else None)
        return found


class Definition(Frozen):
    title: str
    spec: Options
    rows: dict[str, Options]
    columns: dict[str, PaperColumn]
    departures: tuple[str, ...]

    def options(self, column: str, row: str) -> Options:
        """The spec of one cell."""
        return merged(self.spec, self.columns[column].spec, self.rows[row])


def table_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("[!_]*.yaml"))


@cache
def definition(name: str) -> Definition:
    if name not in table_names():
        raise InputError(unknown("table", name, table_names()))
    written = read_yaml(_FOLDER / f"{name}.yaml")
    if "include" in written:
        shared = read_yaml(_FOLDER / f"{written.pop('include')}.yaml")
        by_dataset = shared.pop("datasets")
        written = merged(shared, written)
        for title, column in written["columns"].items():
            written["columns"][title] = merged(by_dataset[column["spec"]["dataset"]], column)
    return Definition.model_validate(written)


def merged(*layers: Options) -> Options:
    """Later layers win. Mappings merge, one level deep, and departures add up."""
    found: Options = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(found.get(key), dict):
                value = found[key] | value
            found[key] = [*found.get(key, ()), *value] if key == "departures" else value
    return found
