"""Loads the papers' tables from `papers/`: the sweeps to run and the published scores."""

from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.files import read_yaml
from cgsweep.core.frozen import Frozen
from cgsweep.report.records import PublishedScore

_FOLDER = Path(__file__).parent / "papers"
Options = dict[str, Any]


class PaperColumn(Frozen):
    spec: Options
    """The options that name the data set and the backbone."""
    measures: tuple[str, ...]
    """The metrics to show. The last one decides the verdict."""
    scenarios: int = 1
    """How many groups `holdout: each` drops in the published data."""
    without: tuple[str, ...] = ()
    """Rows that the paper did not run here."""
    published: dict[str, tuple[float | tuple[float, float] | None, ...]] = Field(
        default_factory=dict
    )
    """By row and measure, in percent: a mean, a mean with its standard error, or None."""
    departures: tuple[str, ...] = ()

    def scores(self, row: str) -> dict[str, PublishedScore]:
        """Return a row's published scores as fractions."""
        scores = {}
        for measure, given in zip(self.measures, self.published.get(row, ()), strict=False):
            if isinstance(given, tuple):
                mean, error = (round(each / 100, 6) for each in given)
                scores[measure] = PublishedScore(mean=mean, standard_error=error)
            elif given is not None:
                scores[measure] = PublishedScore(mean=round(given / 100, 6))
        return scores


class Definition(Frozen):
    """A table of a paper."""

    title: str
    spec: Options
    rows: dict[str, Options]
    columns: dict[str, PaperColumn]
    departures: tuple[str, ...]

    def options(self, column: str, row: str) -> Options:
        """Return the sweep options of one cell of the table."""
        return merged(self.spec, self.columns[column].spec, self.rows[row])


def table_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("[!_]*.yaml"))


@cache
def definition(name: str) -> Definition:
    """Load a table by name, merged with the file that it includes."""
    if name not in table_names():
        raise InputError(unknown("table", name, table_names()))
    values = read_yaml(_FOLDER / f"{name}.yaml")
    if "include" in values:
        shared = read_yaml(_FOLDER / f"{values.pop('include')}.yaml")
        by_dataset = shared.pop("datasets")
        values = merged(shared, values)
        for title, column in values["columns"].items():
            values["columns"][title] = merged(by_dataset[column["spec"]["dataset"]], column)
    return Definition.model_validate(values)


def merged(*layers: Options) -> Options:
    """Merge options; later ones win. Mappings merge one level deep, and departures accumulate."""
    options: Options = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(options.get(key), dict):
                value = options[key] | value
            options[key] = [*options.get(key, ()), *value] if key == "departures" else value
    return options
