"""From ids to a report's rows and columns. Rows share a column only if they share their data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.core.records import Member, Metrics
from cgsweep.report.definitions import Definition, PaperColumn, definition, table_names
from cgsweep.report.evidence import Evidence
from cgsweep.store.store import Store


@dataclass
class Entry:
    """A row: one sweep for each scenario."""

    name: str
    row: str
    """Its name in its own comparison."""
    owner: str
    scenarios: dict[str, Evidence]

    @property
    def sweeps(self) -> list[Evidence]:
        """In an order that is the same for all entries of a column."""
        return sorted(self.scenarios.values(), key=lambda each: each.plan.fingerprint)

    @property
    def seeds(self) -> list[int | None]:
        """Those that every scenario has, since an average over fewer would be another measure."""
        first, *others = self.sweeps
        return [seed for seed in first.runs if all(seed in other.runs for other in others)]

    def by_seed(self) -> dict[str, tuple[float, ...]]:
        runs: list[list[Metrics]] = [[e.runs[s].metrics for e in self.sweeps] for s in self.seeds]
        names = [n for n in runs[0][0] if all(n in m for run in runs for m in run)] if runs else []
        return {
            name: tuple(float(np.mean([metrics[name] for metrics in run])) for run in runs)
            for name in names
        }


@dataclass
class Lineup:
    title: str
    entries: list[Entry]
    paper: Definition | None
    place: str
    """The paper's name for this column."""

    @property
    def column(self) -> PaperColumn | None:
        return self.paper.columns.get(self.place) if self.paper else None

    @property
    def sweeps(self) -> list[Evidence]:
        return [sweep for entry in self.entries for sweep in entry.scenarios.values()]


def line_up(store: Store, ids: Sequence[str]) -> list[Lineup]:
    if not ids:
        raise InputError("Name a sweep or a comparison to report on. `cgsweep list` shows them.")
    comparisons = {each: store.comparison(each) for each in ids}
    inside = {sweep for found in comparisons.values() if found for sweep in found.sweeps}
    known = {sweep.id: Evidence(store, sweep) for sweep in store.sweeps(sorted(inside))}
    lineups: dict[Any, Lineup] = {}
    for owner, comparison in comparisons.items():
        if comparison is not None:
            members, table = comparison.members, comparison.table
        elif owner in inside:
            continue
        else:
            known[owner] = Evidence(store, store.sweep(owner))
            members, table = (Member(sweep=owner, row=known[owner].sweep.method),), None
        paper = definition(table) if table in table_names() else None
        rows: dict[tuple[str, str], dict[str, Evidence]] = defaultdict(dict)
        for member in members:
            rows[member.column, member.row][member.scenario] = known[member.sweep]
        for (place, row), scenarios in rows.items():
            entry = Entry(row, row, owner, scenarios)
            key = (table, place, *(each.plan.fingerprint for each in entry.sweeps))
            dataset = entry.sweeps[0].sweep.dataset
            title = place or Path(dataset).name or dataset
            lineups.setdefault(key, Lineup(title, [], paper, place)).entries.append(entry)
    _tell_apart(list(lineups.values()))
    return list(lineups.values())


def _tell_apart(lineups: Sequence[Lineup]) -> None:
    titles = Counter(lineup.title for lineup in lineups)
    for lineup in lineups:
        if titles[lineup.title] > 1:
            lineup.title += f", as in {lineup.entries[0].owner}"
        names = Counter(entry.name for entry in lineup.entries)
        for entry in lineup.entries:
            if names[entry.name] > 1:
                entry.name += f" ({entry.owner})"
