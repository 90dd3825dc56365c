"""Reading the database. `queue.py` changes a sweep's state, and `writer.py` records its work."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Connection, Row, Select, Table, Text, cast, select

from cgsweep.core.errors import ConflictError, NotFoundError, nearest
from cgsweep.core.records import (
    ACTIVE,
    Best,
    Comparison,
    Metrics,
    Objective,
    Plan,
    Point,
    Selection,
    Spread,
    State,
    Sweep,
    TestEvaluation,
    Trial,
    selections_tested,
)
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.core.spec import SweepSpec
from cgsweep.store import tables
from cgsweep.store.arrays import Arrays, unpack
from cgsweep.store.database import Database
from cgsweep.system.processes import Process

TEST_ROWS = "test_rows"
"""The attachment with the test rows' `labels`, `domains` and `ood`."""
DRIVER_GONE = "The driver stopped without a word: it was killed, or its machine went down."
_URGENCY: tuple[State, ...] = ("running", "queued", "interrupted", "cancelled", "failed")
given_up: set[str] = set()
"""Leases that this process has ended. On a full disk, the database may not have heard of it."""


@dataclass(frozen=True)
class Identity:
    """What tells a sweep from others of its name on a shared MLflow server."""

    sweep_uid: str
    workspace_uid: str
    model_name: str | None


@cache
def with_drivers() -> Select[Any]:
    """Sweeps, less their large plans, each with its driver if it has one."""
    sweeps, drivers = tables.sweeps, tables.drivers
    columns = [column for column in sweeps.c if column.name != "plan"]
    joined = sweeps.outerjoin(drivers, sweeps.c.driver == drivers.c.token)
    return select(*columns, drivers).select_from(joined)


def driver_of(row: Row[Any]) -> Process | None:
    """The process that holds the row's lease, unless it has died or let the lease run out."""
    if row.token is None or row.token in given_up or row.expires_at < time.time():
        return None
    process = Process(row.host, row.pid, row.born)
    return None if process.dead else process


def state_of(row: Row[Any]) -> State:
    if row.state in ACTIVE and driver_of(row) is None:
        return "cancelled" if row.stop == "cancelled" else "interrupted"
    return row.state


def will_go_on(status: Sweep | Comparison) -> bool:
    """Under a service, which replaces a dead driver or else says that it has given up."""
    orphaned = status.state == "interrupted" and (status.error or "").endswith(DRIVER_GONE)
    return status.state in ACTIVE or orphaned


def sweep_row(connection: Connection, sweep_id: str) -> Row[Any]:
    row = None
    if sweep_id.isascii() and sweep_id.isprintable():
        row = connection.execute(with_drivers().where(tables.sweeps.c.id == sweep_id)).first()
    if row is not None:
        return row
    if sweep_id in connection.scalars(select(tables.comparisons.c.id)).all():
        raise NotFoundError(
            f"{sweep_id} is a comparison. Name one of its sweeps, which "
            f"`cgsweep status {sweep_id}` lists."
        )
    guess = nearest(sweep_id, connection.scalars(select(tables.sweeps.c.id)))
    hint = f"Did you mean {guess!r}?" if guess else "`cgsweep list` shows the workspace's sweeps."
    raise NotFoundError(f"There is no sweep {sweep_id[:100]!r}. {hint}")


class Store:
    def __init__(self, settings: Settings):
        self.settings = settings
        self.database = Database(settings)

    def sweep(self, sweep_id: str) -> Sweep:
        with self.database.read() as connection:
            row = sweep_row(connection, sweep_id)
            if state_of(row) != row.state:
                # The driver may have written its last word, and left, since the row was read.
                row = sweep_row(connection, sweep_id)
            return _sweep(row)

    def sweeps(self, ids: Sequence[str] | None = None) -> list[Sweep]:
        """Newest first."""
        query = _listing()
        with self.database.read() as connection:
            rows = connection.execute(
                query if ids is None else query.where(tables.sweeps.c.id.in_(ids))
            ).all()
            settled = (r if state_of(r) == r.state else sweep_row(connection, r.id) for r in rows)
            return [_sweep(row) for row in settled]

    def plan(self, sweep_id: str) -> Plan:
        with self.database.read() as connection:
            sweep_row(connection, sweep_id)
            query = select(tables.sweeps.c.plan).where(tables.sweeps.c.id == sweep_id)
            return Plan.model_validate(connection.scalar(query))

    def identity(self, sweep_id: str) -> Identity:
        with self.database.read() as connection:
            row = sweep_row(connection, sweep_id)
            workspace = connection.execute(select(tables.workspace.c.uid)).scalar_one()
            return Identity(row.uid, workspace, row.model_name)

    def trials(self, sweep_id: str, first: int = 0) -> list[Trial]:
        rows = self._rows(tables.trials, sweep_id, tables.trials.c.number >= first)
        return [record_of(Trial, row) for row in rows]

    def curves(
        self, sweep_id: str, first: int = 0, training: bool = False
    ) -> dict[int, list[tuple[Point, float]]]:
        """Return each trial's validated points, with the time at which each was recorded.

        With `training`, also return the points that hold only the training loss.
        """
        curves = defaultdict(list)
        for row in self._rows(tables.points, sweep_id, tables.points.c.trial >= first):
            if (point := record_of(Point, row)).scores or training:
                curves[row.trial].append((point, row.at))
        return dict(curves)

    def selections(self, sweep_id: str) -> list[Selection]:
        return [record_of(Selection, row) for row in self._rows(tables.selections, sweep_id)]

    def test_evaluations(self, sweep_id: str) -> list[TestEvaluation]:
        return [
            TestEvaluation(
                selection=row.selection,
                trial=None if row.trial == tables.SELECTED_MODEL else row.trial,
                metrics=row.metrics,
                at=row.at,
            )
            for row in self._rows(tables.looks, sweep_id, without="predictions")
        ]

    def predictions(self, sweep_id: str, look: TestEvaluation) -> Arrays:
        """`predicted` and `probability`, one for each test row."""
        looks = tables.looks
        trial = tables.SELECTED_MODEL if look.trial is None else look.trial
        wanted = (looks.c.selection == look.selection) & (looks.c.trial == trial)
        return unpack(self._rows(looks, sweep_id, wanted)[0].predictions)

    def attachment(self, sweep_id: str, name: str) -> Arrays | None:
        rows = self._rows(tables.attachments, sweep_id, tables.attachments.c.name == name)
        return unpack(rows[0].arrays) if rows else None

    def settled(self, sweep_id: str) -> Selection | None:
        """The latest selection whose model is exported and tested. Its own look comes last."""
        tested = {look.selection for look in self.test_evaluations(sweep_id) if look.trial is None}
        return next((s for s in reversed(self.selections(sweep_id)) if s.number in tested), None)

    def best(self, sweep_id: str) -> Best:
        sweep, selection = self.sweep(sweep_id), self.settled(sweep_id)
        if selection is None:
            fix = "Wait for it" if sweep.state in ACTIVE else f"Run `cgsweep resume {sweep_id}`"
            raise ConflictError(
                f"{sweep_id} has no best model: it failed. {sweep.error}"
                if sweep.state == "failed"
                else f"{sweep_id} is {sweep.state} and has not selected a model yet. {fix}, or "
                f"see `cgsweep trials {sweep_id}`."
            )
        trials, all_looks = self.trials(sweep_id), self.test_evaluations(sweep_id)
        winner = trials[selection.trial]
        looks = {look.trial: look for look in all_looks if look.selection == selection.number}
        own = looks.pop(None)
        repeats = [trial for trial in trials if trial.confirms == winner.number]
        fresh = [trial.metrics for trial in repeats if trial.number in looks]
        return Best(
            id=sweep_id,
            trial=winner.number,
            params=winner.params,
            objective=Objective(name=sweep.objective, value=winner.metrics[sweep.objective]),
            validation=_spreads(fresh or [selection.model.metrics]),
            test=_spreads([look.metrics for look in looks.values()] or [own.metrics]),
            failed_seeds=sum(trial.state == "failed" for trial in repeats),
            model=selection.model.but(metrics=selection.model.metrics | own.metrics),
            blends=selection.blends,
            test_looks=selections_tested(all_looks),
            model_uri=f"models:/{self.identity(sweep_id).model_name or sweep_id}@best",
            tracking_uri=without_passwords(self.settings.tracking_uri)
            if self.settings.mirrored
            else None,
            model_path=str(
                self.settings.models(sweep_id, self.identity(sweep_id).sweep_uid)
                / str(selection.number)
            ),
        )

    def comparison(self, comparison_id: str) -> Comparison | None:
        return next(iter(self.comparisons(comparison_id)), None)

    def comparisons(self, only: str | None = None) -> list[Comparison]:
        table = tables.comparisons
        query = select(table).order_by(table.c.created_at.desc())
        if only is not None and not (only.isascii() and only.isprintable()):
            return []
        with self.database.read() as connection:
            rows = connection.execute(query if only is None else query.where(table.c.id == only))
            found = rows.all()
        return [self._comparison(row) for row in found]

    def _comparison(self, row: Row[Any]) -> Comparison:
        ids = tuple(dict.fromkeys(member["sweep"] for member in row.members))
        sweeps = self.sweeps(ids)
        states = [sweep.state for sweep in sweeps]
        state: State = next((state for state in _URGENCY if state in states), "finished")
        errors = (f"{s.id}: {s.error}" for s in reversed(sweeps) if s.error and s.state == state)
        return Comparison(
            id=row.id,
            state="running" if state == "queued" and set(states) != {"queued"} else state,
            sweeps=ids,
            table=row.paper_table,
            members=row.members,
            sweeps_done=states.count("finished"),
            error=next(errors, None),
            created_at=row.created_at,
        )

    def _rows(self, table: Table, sweep_id: str, *where: Any, without: str = "") -> Sequence[Any]:
        query = select(*(column for column in table.c if column.name != without))
        query = query.where(table.c.sweep == sweep_id, *where).order_by(*table.primary_key)
        with self.database.read() as connection:
            sweep_row(connection, sweep_id)
            return connection.execute(query).all()


def record_of(kind: Any, row: Row[Any]) -> Any:
    fields = kind.model_fields
    return kind.model_validate({k: v for k, v in zip(row._fields, row, strict=True) if k in fields})


@cache
def _listing() -> Select[Any]:
    """With each spec as text, by which `_parsed` knows it."""
    sweeps = tables.sweeps
    others = (column for column in with_drivers().selected_columns if column.name != "spec")
    query = with_drivers().with_only_columns(*others, cast(sweeps.c.spec, Text).label("spec"))
    return query.order_by(sweeps.c.created_at.desc(), sweeps.c.id)


@lru_cache(4096)
def _parsed(spec: str) -> SweepSpec:
    """Validating the same specs again was half of the time of a list that clients poll."""
    return SweepSpec.model_validate(json.loads(spec))


def _sweep(row: Row[Any]) -> Sweep:
    state, driver = state_of(row), driver_of(row)
    spec = _parsed(row.spec) if isinstance(row.spec, str) else SweepSpec.model_validate(row.spec)
    return Sweep(
        id=row.id,
        method=spec.method,
        dataset=spec.dataset,
        state=state,
        error=DRIVER_GONE if state != row.state and row.stop is None else row.error,
        driver_pid=driver.pid if driver and driver.local and state in ACTIVE else None,
        objective=row.objective,
        best_value=row.best_value,
        trials_done=row.trials_done,
        trials_total=row.trials_total,
        activity=row.activity if state in ACTIVE else None,
        notes=row.notes,
        created_at=row.created_at,
        finished_at=row.finished_at,
        spec=spec,
    )


def _spreads(runs: Iterable[Metrics]) -> dict[str, Spread]:
    values = defaultdict(list)
    for metrics in runs:
        for name, value in metrics.items():
            values[name].append(value)
    return {
        name: Spread(
            mean=statistics.fmean(each),
            sd=statistics.stdev(each) if len(each) > 1 else None,
            n=len(each),
        )
        for name, each in values.items()
    }
