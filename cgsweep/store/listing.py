"""Pages of sweeps and trials, filtered and sorted in SQL, and their counts by state."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, func, select

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.records import Sweep, Trial
from cgsweep.store.rows import active_rows, live_driver, sweep_row
from cgsweep.store.store import Store, to_record
from cgsweep.store.tables import sweeps, trials

_SPEC_KEYS = {name: sweeps.c.spec[name].as_string() for name in ("method", "dataset")}
_SWEEP_KEYS = _SPEC_KEYS | {
    name: sweeps.c[name]
    for name in ("id", "created_at", "finished_at", "best_value", "trials_done")
}
_TRIAL_KEYS = {name: trials.c[name] for name in ("number", "seconds", "started_at", "finished_at")}


@dataclass(frozen=True)
class Page:
    sort: str
    """The sort key. A leading `-` puts the largest first."""
    offset: int = 0
    limit: int = 1000


@dataclass(frozen=True)
class Listing:
    store: Store

    def sweeps(
        self,
        page: Page,
        states: Collection[str] = (),
        methods: Collection[str] = (),
        datasets: Collection[str] = (),
        ids: Collection[str] = (),
    ) -> tuple[list[Sweep], int]:
        """Return a page of the matching sweeps, and the total number that match."""
        query = select(sweeps.c.id).order_by(_order(page.sort, _SWEEP_KEYS), sweeps.c.id)
        filters = [
            (_SPEC_KEYS["method"], methods),
            (_SPEC_KEYS["dataset"], datasets),
            (sweeps.c.id, ids),
        ]
        query = query.where(*(column.in_(wanted) for column, wanted in filters if wanted))
        with self.store.database.read() as connection:
            matching = connection.scalars(query).all()
        if states:
            known = self._states()
            matching = [each for each in matching if known.get(each) in states]
        shown = matching[page.offset : page.offset + page.limit]
        found = {sweep.id: sweep for sweep in self.store.sweeps(shown)}
        return [found[each] for each in shown if each in found], len(matching)

    def trials(
        self,
        ids: Sequence[str],
        page: Page,
        states: Collection[str] = (),
        phases: Collection[str] = (),
        first: int = 0,
    ) -> tuple[list[tuple[str, Trial]], int]:
        """Return a page of the matching trials with their sweeps' ids, and the total number."""
        filters = [(trials.c.sweep, ids), (trials.c.state, states), (trials.c.phase, phases)]
        where = [trials.c.number >= first]
        where += [column.in_(wanted) for column, wanted in filters if wanted]
        name, keys = page.sort.removeprefix("-"), dict[str, Any](_TRIAL_KEYS)
        with self.store.database.read() as connection:
            objective = sweep_row(connection, ids[0]).objective
            keys["objective"] = trials.c.metrics[objective].as_float()
            if "/" in name:
                keys[name] = trials.c.metrics[name].as_float()
            order = _order(page.sort, keys), trials.c.sweep, trials.c.number
            query = select(trials).where(*where).order_by(*order)
            rows = connection.execute(query.offset(page.offset).limit(page.limit)).all()
            total = connection.execute(select(func.count()).where(*where)).scalar_one()
        return [(row.sweep, to_record(Trial, row)) for row in rows], total

    def sweep_counts(self) -> Counter[str]:
        return Counter(self._states().values())

    def trial_counts(self) -> Counter[str]:
        query = select(trials.c.state, func.count()).group_by(trials.c.state)
        with self.store.database.read() as connection:
            return Counter({row[0]: row[1] for row in connection.execute(query)})

    def live_drivers(self) -> int:
        with self.store.database.read() as connection:
            return len({row.token for row in active_rows(connection) if live_driver(row)})

    def _states(self) -> dict[str, str]:
        """Return each sweep's state. SQL cannot compute it, as it depends on live processes."""
        with self.store.database.read() as connection:
            stored = connection.execute(select(sweeps.c.id, sweeps.c.state)).all()
            active = {row.id: self.store.state(row) for row in active_rows(connection)}
        return {row.id: row.state for row in stored} | active


def _order(sort: str, keys: dict[str, Any]) -> ColumnElement[Any]:
    name = sort.removeprefix("-")
    if name not in keys:
        raise InputError(unknown("sort key", name, keys))
    return (keys[name].desc() if sort.startswith("-") else keys[name].asc()).nulls_last()
