"""Filtered and sorted pages of sweeps, comparisons and trials, and counts by state."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, Connection, func, select

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.records import Comparison, Phase, State, Sweep, trial_name
from cgsweep.store.rows import STANDS_IN, SWEEP_ROWS, active_rows, live_driver, sweep_row
from cgsweep.store.store import Store, to_record
from cgsweep.store.tables import sweeps, trials
from cgsweep.store.trial_states import ReportedState, ReportedTrial, reported_state
from cgsweep.store.turns import holders

MAX_PAGE = 1000
_LARGEST = 2**31 - 1
_Name = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]
_Sort = Annotated[str, Field(pattern=r"^-?[a-z0-9_/]{1,60}$")]
_SWEEP_KEYS = {name: sweeps.c.spec[name].as_string() for name in ("method", "dataset")} | {
    name: sweeps.c[name]
    for name in ("id", "created_at", "finished_at", "best_value", "trials_done")
}
_TRIAL_KEYS = {name: trials.c[name] for name in ("number", "seconds", "started_at", "finished_at")}


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    limit: int = Field(MAX_PAGE, ge=1, le=MAX_PAGE)
    offset: int = Field(0, ge=0, le=_LARGEST)

    def slice(self, items: Sequence[Any]) -> Sequence[Any]:
        return items[self.offset : self.offset + self.limit]


class SweepQuery(Paging):
    sort: _Sort = "-created_at"
    """id, method, dataset, best_value, trials_done, created_at or finished_at; - reverses."""
    state: list[State] = Field([], max_length=50)
    method: list[_Name] = Field([], max_length=50)
    dataset: list[_Name] = Field([], max_length=50)
    comparison: _Name = ""
    """Only the sweeps of this comparison."""


class ComparisonQuery(Paging):
    sort: str = Field("-created_at", pattern=r"^-?(id|created_at|sweeps_done)$")
    state: list[State] = Field([], max_length=50)


class TrialQuery(Paging):
    sort: _Sort = "number"
    """number, objective, a metric such as id_val/accuracy, seconds, started_at or finished_at."""
    state: list[ReportedState] = Field([], max_length=50)
    phase: list[Phase] = Field([], max_length=50)
    first: int = Field(0, ge=0, le=_LARGEST)
    """Only the trials from this number on."""


@dataclass(frozen=True)
class Listing:
    """Runs the queries. Each returns one page, and the total number of matches."""

    store: Store

    def sweeps(self, query: SweepQuery, ids: Sequence[str] = ()) -> tuple[list[Sweep], int]:
        """Return a page of sweeps. `ids` are the sweeps of the query's comparison, if any."""
        where = _filters(
            (_SWEEP_KEYS["method"], query.method),
            (_SWEEP_KEYS["dataset"], query.dataset),
        )
        where.append(sweeps.c.id.in_(ids) if query.comparison else ~STANDS_IN)
        order = _order(query.sort, _SWEEP_KEYS), sweeps.c.id
        rows = self.store.database.fetch(select(sweeps.c.id).where(*where).order_by(*order))
        matching = [row.id for row in rows]
        if query.state:
            states = self._states()
            matching = [each for each in matching if states.get(each) in query.state]
        shown = query.slice(matching)
        found = {sweep.id: sweep for sweep in self.store.sweeps(shown)}
        return [found[each] for each in shown if each in found], len(matching)

    def comparisons(self, query: ComparisonQuery) -> tuple[Sequence[Comparison], int]:
        found = [c for c in self.store.comparisons() if not query.state or c.state in query.state]
        found.sort(key=attrgetter(query.sort.removeprefix("-")), reverse=query.sort.startswith("-"))
        return query.slice(found), len(found)

    def trials(
        self, query: TrialQuery, ids: Sequence[str]
    ) -> tuple[list[tuple[str, ReportedTrial]], int]:
        """Return a page of the trials of these sweeps, each with its sweep's id."""
        if not ids:
            return [], 0
        state = self._trial_state()
        where = _filters((trials.c.sweep, ids), (state, query.state), (trials.c.phase, query.phase))
        where.append(trials.c.number >= query.first)
        name, keys = query.sort.removeprefix("-"), dict[str, Any](_TRIAL_KEYS)
        with self.store.database.read() as connection:
            objective = sweep_row(connection, ids[0]).objective
            keys["objective"] = trials.c.metrics[objective].as_float()
            if "/" in name:
                keys[name] = trials.c.metrics[name].as_float()
            order = _order(query.sort, keys), trials.c.sweep, trials.c.number
            matching = select(trials, state).where(*where).order_by(*order)
            rows = connection.execute(matching.offset(query.offset).limit(query.limit)).all()
            total = connection.execute(select(func.count()).where(*where)).scalar_one()
            names = _trial_names(connection, {row.sweep for row in rows})
        records = (
            to_record(ReportedTrial, row, state=row.reported, name=names[row.sweep, row.number])
            for row in rows
        )
        return [(row.sweep, trial) for row, trial in zip(rows, records, strict=True)], total

    def sweep_counts(self) -> Counter[str]:
        return Counter(self._states().values())

    def trial_counts(self) -> Counter[str]:
        states = select(self._trial_state()).subquery()
        query = select(states.c.reported, func.count()).group_by(states.c.reported)
        return Counter(dict(self.store.database.fetch(query)))

    def _trial_state(self) -> ColumnElement[str]:
        with self.store.database.read() as connection:
            rows = connection.execute(SWEEP_ROWS.where(sweeps.c.state == "running"))
            running = [row.id for row in rows if self.store.state(row) == "running"]
        return reported_state(running).label("reported")

    def live_drivers(self) -> int:
        with self.store.database.read() as connection:
            return sum(row.leases for row in holders(connection) if live_driver(row))

    def _states(self) -> dict[str, str]:
        """Return each sweep's state. SQL cannot compute it, as it depends on live processes."""
        with self.store.database.read() as connection:
            stored = connection.execute(select(sweeps.c.id, sweeps.c.state).where(~STANDS_IN)).all()
            active = {row.id: self.store.state(row) for row in active_rows(connection)}
        return {row.id: active.get(row.id, row.state) for row in stored}


def _trial_names(connection: Connection, ids: Collection[str]) -> dict[tuple[str, int], str]:
    """Return the name of every trial of these sweeps, by its sweep and its number."""
    sweep, number, phase = trials.c.sweep, trials.c.number, trials.c.phase
    ordinal = func.row_number().over(partition_by=(sweep, phase), order_by=number).label("ordinal")
    rows = connection.execute(select(sweep, number, phase, ordinal).where(sweep.in_(ids)))
    return {(row.sweep, row.number): trial_name(row.phase, row.ordinal) for row in rows}


def _filters(*pairs: tuple[Any, Sequence[str]]) -> list[ColumnElement[bool]]:
    """Require each column to have one of its values. With no values, anything matches."""
    return [column.in_(values) for column, values in pairs if values]


def _order(sort: str, keys: dict[str, Any]) -> ColumnElement[Any]:
    name = sort.removeprefix("-")
    if name not in keys:
        raise InputError(unknown("sort key", name, keys))
    return (keys[name].desc() if sort.startswith("-") else keys[name].asc()).nulls_last()
