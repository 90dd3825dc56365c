"""Groups sweeps for a report. Methods are compared only if they ran on the same data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.core.records import Member
from cgsweep.report.definitions import Definition, PaperColumn, definition, table_names
from cgsweep.report.sweep_results import SweepResults
from cgsweep.store.store import Store


@dataclass
class MethodResults:
    """One method's sweeps, one for each scenario. It becomes a row of the report."""

    name: str
    """The name in the report, which is unique within the group."""
    row: str
    """The name in its own comparison."""
    source_id: str
    """The id of the comparison or sweep that it comes from."""
    scenarios: dict[str, SweepResults]

    @property
    def sweeps(self) -> list[SweepResults]:
        """The sweeps, in an order that is the same for every method of the group."""
        return sorted(self.scenarios.values(), key=lambda each: each.plan.fingerprint)

    @property
    def seeds(self) -> list[int | None]:
        """The seeds that all scenarios have, so that every average covers the same scenarios."""
        first, *others = self.sweeps
        return [seed for seed in first.metrics if all(seed in each.metrics for each in others)]

    def scores_by_seed(self) -> dict[str, tuple[float, ...]]:
        """Return each metric's value for each seed, averaged over the scenarios."""
        by_seed = [[each.metrics[seed] for each in self.sweeps] for seed in self.seeds]
        if not by_seed:
            return {}
        return {
            name: tuple(float(np.mean([run[name] for run in runs])) for runs in by_seed)
            for name in by_seed[0][0]
            if all(name in run for runs in by_seed for run in runs)
        }


@dataclass
class ResultGroup:
    """Methods that ran on the same data. It becomes a column of the report."""

    title: str
    methods: list[MethodResults]
    paper: Definition | None
    column_name: str
    """The name of this column in the paper's table."""

    @property
    def paper_column(self) -> PaperColumn | None:
        return self.paper.columns.get(self.column_name) if self.paper else None

    @property
    def sweeps(self) -> list[SweepResults]:
        return [sweep for method in self.methods for sweep in method.scenarios.values()]


def load_groups(store: Store, ids: Sequence[str]) -> list[ResultGroup]:
    """Read the given sweeps and comparisons, and group them by their data fingerprints."""
    if not ids:
        raise InputError("Name a sweep or a comparison to report on. `cgsweep list` shows them.")
    comparisons = {id: store.comparison(id) for id in ids}
    compared = {sweep for each in comparisons.values() if each for sweep in each.sweeps}
    results = {sweep.id: SweepResults(store, sweep) for sweep in store.sweeps(sorted(compared))}
    groups: dict[tuple[str | None, ...], ResultGroup] = {}
    for id, comparison in comparisons.items():
        if comparison is not None:
            members, table = comparison.members, comparison.table
        elif id in compared:
            continue
        else:
            results[id] = SweepResults(store, store.sweep(id))
            members, table = (Member(sweep=id, row=results[id].sweep.method),), None
        paper = definition(table) if table in table_names() else None
        rows: dict[tuple[str, str], dict[str, SweepResults]] = defaultdict(dict)
        for member in members:
            rows[member.column, member.row][member.scenario] = results[member.sweep]
        for (column, row), scenarios in rows.items():
            method = MethodResults(row, row, id, scenarios)
            key = (table, column, *(each.plan.fingerprint for each in method.sweeps))
            dataset = method.sweeps[0].sweep.dataset
            title = column or Path(dataset).name or dataset
            groups.setdefault(key, ResultGroup(title, [], paper, column)).methods.append(method)
    _make_names_unique(list(groups.values()))
    return list(groups.values())


def _make_names_unique(groups: Sequence[ResultGroup]) -> None:
    titles = Counter(group.title for group in groups)
    for group in groups:
        if titles[group.title] > 1:
            group.title += f", as in {group.methods[0].source_id}"
        names = Counter(method.name for method in group.methods)
        for method in group.methods:
            if names[method.name] > 1:
                method.name += f" ({method.source_id})"
