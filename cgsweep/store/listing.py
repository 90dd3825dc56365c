"""Pages of sweeps and trials: filtered and sorted before any record is built."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, func, select

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.records import ACTIVE, Sweep, Trial
from cgsweep.store.store import Store, driver_of, record_of, state_of, sweep_row, with_drivers
from cgsweep.store.tables import sweeps, trials

_OF_SPEC = {name: sweeps.c.spec[name].as_string() for name in ("method", "dataset")}
_SWEEP_KEYS = _OF_SPEC | {
    name: sweeps.c[name]
    for name in ("id", "created_at", "finished_at", "best_value", "trials_done")
}
_TRIAL_KEYS = {name: trials.c[name] for name in ("number", "seconds", "started_at", "finished_at")}


@dataclass(frozen=True)
class Window:
    sort: str
    """A key, with - before it for the largest first."""
    offset: int = 0
    limit: int = 1000


@dataclass(frozen=True)
class Listing:
    store: Store

    def sweeps(
        self,
        window: Window,
        states: Collection[str] = (),
        methods: Collection[str] = (),
        datasets: Collection[str] = (),
        ids: Sequence[str] | None = None,
    ) -> tuple[list[Sweep], int]:
        """The page, and how many match in all."""
        query = select(sweeps.c.id).order_by(_order(window.sort, _SWEEP_KEYS), sweeps.c.id)
        for name, wanted in (("method", methods), ("dataset", datasets)):
            query = query.where(_OF_SPEC[name].in_(wanted)) if wanted else query
        query = query if ids is None else query.where(sweeps.c.id.in_(ids))
        with self.store.database.read() as connection:
            matching = connection.scalars(query).all()
        if states:
            known = self._states()
            matching = [each for each in matching if known.get(each) in states]
        page = matching[window.offset : window.offset + window.limit]
        found = {sweep.id: sweep for sweep in self.store.sweeps(page)}
        return [found[each] for each in page if each in found], len(matching)

    def trials(
        self,
        ids: Sequence[str],
        window: Window,
        states: Collection[str] = (),
        phases: Collection[str] = (),
        first: int = 0,
    ) -> tuple[list[tuple[str, Trial]], int]:
        """The page, each trial with its sweep's id, and how many match in all."""
        where = [trials.c.sweep.in_(ids), trials.c.number >= first]
        where += [trials.c.state.in_(states)] if states else []
        where += [trials.c.phase.in_(phases)] if phases else []
        name, keys = window.sort.removeprefix("-"), dict[str, Any](_TRIAL_KEYS)
        with self.store.database.read() as connection:
            objective = sweep_row(connection, ids[0]).objective
            keys["objective"] = trials.c.metrics[objective].as_float()
            if "/" in name:
                keys[name] = trials.c.metrics[name].as_float()
            order = _order(window.sort, keys), trials.c.sweep, trials.c.number
            query = select(trials).where(*where).order_by(*order)
            rows = connection.execute(query.offset(window.offset).limit(window.limit)).all()
            total = connection.execute(select(func.count()).where(*where)).scalar_one()
        return [(row.sweep, record_of(Trial, row)) for row in rows], total

    def sweep_counts(self) -> Counter[str]:
        return Counter(self._states().values())

    def trial_counts(self) -> Counter[str]:
        query = select(trials.c.state, func.count()).group_by(trials.c.state)
        with self.store.database.read() as connection:
            return Counter({row[0]: row[1] for row in connection.execute(query)})

    def live_drivers(self) -> int:
        with self.store.database.read() as connection:
            rows = connection.execute(with_drivers().where(sweeps.c.state.in_(ACTIVE))).all()
        return len({row.token for row in rows if driver_of(row)})

    def _states(self) -> dict[str, str]:
        """SQL cannot filter by them: whether a driver lives is not in the database."""
        with self.store.database.read() as connection:
            stored = connection.execute(select(sweeps.c.id, sweeps.c.state)).all()
            active = connection.execute(with_drivers().where(sweeps.c.state.in_(ACTIVE))).all()
        return {row.id: row.state for row in stored} | {row.id: state_of(row) for row in active}


def _order(sort: str, keys: dict[str, Any]) -> ColumnElement[Any]:
    name = sort.removeprefix("-")
    if name not in keys:
        raise InputError(unknown("sort key", name, keys))
    return (keys[name].desc() if sort.startswith("-") else keys[name].asc()).nulls_last()
