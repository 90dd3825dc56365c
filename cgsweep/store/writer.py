"""A driver's writes. Each checks, in its own transaction, that the driver still has the lease."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Table, case, delete, insert, select, update
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from cgsweep.core.errors import CgsweepError, UnavailableError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Activity, Point, Selection, State, TestEvaluation, Trial
from cgsweep.core.settings import without_passwords
from cgsweep.store import tables
from cgsweep.store.arrays import Arrays, pack
from cgsweep.store.database import Database
from cgsweep.store.queue import Stop
from cgsweep.store.tables import sweeps, trials

# A server that restarts breaks the open transaction, so every write is safe to repeat.
_retried = retry(
    retry=retry_if_exception_type(UnavailableError), stop=stop_after_attempt(2), reraise=True
)


class LeaseLostError(CgsweepError):
    def __init__(self) -> None:
        super().__init__("Another driver has taken this sweep over.")


@dataclass(frozen=True)
class SweepWriter:
    database: Database
    sweep_id: str
    token: str

    def stop_request(self) -> Stop | None:
        """Return the state in which the sweep was asked to stop, if it was."""
        with self.database.read() as connection:
            return self._check_lease(connection)

    @_retried
    def begin_trial(self, trial: Trial) -> None:
        with self._transaction() as connection:
            self._put(connection, trials, _columns(trial))

    @_retried
    def end_trial(self, trial: Trial, value: float | None) -> None:
        """Record a trial's result. `value` is the objective of a complete search trial."""
        running = update(trials).where(self._trial(trial.number), trials.c.state == "running")
        with self._transaction() as connection:
            updated = connection.execute(running.values(_columns(trial))).rowcount
            if not updated or trial.phase != "search":
                return
            changes: dict[str, Any] = {"trials_done": sweeps.c.trials_done + 1}
            if value is not None:
                best = sweeps.c.best_value
                changes["best_value"] = case((best >= value, best), else_=value)
            self._change(connection, changes)

    @_retried
    def add_points(self, trial: int, points: Sequence[Point]) -> None:
        """Add points to a trial's curve, skipping those that a resumed trial reports again."""
        table = tables.points
        known = select(table.c.step).where(table.c.sweep == self.sweep_id, table.c.trial == trial)
        with self._transaction() as connection:
            steps = set(connection.scalars(known))
            common = {"sweep": self.sweep_id, "trial": trial, "at": time.time()}
            if new := [common | point.model_dump() for point in points if point.step not in steps]:
                connection.execute(insert(table), new)

    @_retried
    def set_activity(self, activity: Activity | None, running: Sequence[Trial] = ()) -> None:
        """Record what the sweep is doing, and the progress of its running trials."""
        with self._transaction() as connection:
            self._change(connection, {"activity": activity and activity.model_dump()})
            for trial in running:
                values = {"progress": trial.progress, "seconds": trial.seconds}
                connection.execute(update(trials).where(self._trial(trial.number)).values(values))

    @_retried
    def add_selection(self, selection: Selection) -> None:
        with self._transaction() as connection:
            self._put(connection, tables.selections, _columns(selection))

    @_retried
    def add_test_evaluation(self, evaluation: TestEvaluation, predictions: Arrays) -> None:
        trial = tables.SELECTED_MODEL if evaluation.trial is None else evaluation.trial
        values = _columns(evaluation) | {"trial": trial, "predictions": pack(predictions)}
        with self._transaction() as connection:
            self._put(connection, tables.test_evaluations, values)

    @_retried
    def attach(self, name: str, arrays: Mapping[str, Any]) -> None:
        values = {"name": name, "arrays": pack(arrays)}
        with self._transaction() as connection:
            self._put(connection, tables.attachments, values)

    @_retried
    def close(self, state: State, error: str | None, notes: Sequence[str]) -> None:
        """Record the sweep's final state, and detach it from this driver."""
        changes = {"state": state, "error": safe_text(error), "notes": list(notes)}
        changes |= {"driver": None, "stop": None, "activity": None}
        with self._transaction() as connection:
            ended = None if state == "interrupted" else time.time()
            self._change(connection, changes | {"finished_at": ended})

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self.database.write() as connection:
            self._check_lease(connection)
            yield connection

    def _check_lease(self, connection: Connection) -> Stop | None:
        held = (sweeps.c.id == self.sweep_id) & (sweeps.c.driver == self.token)
        row = connection.execute(select(sweeps.c.stop).where(held)).first()
        if row is None:
            raise LeaseLostError
        return row.stop

    def _put(self, connection: Connection, table: Table, values: Mapping[str, Any]) -> None:
        """Insert a row, replacing any row with the same key."""
        values = {**values, "sweep": self.sweep_id}
        connection.execute(delete(table).where(*(k == values[k.name] for k in table.primary_key)))
        connection.execute(insert(table).values(values))

    def _change(self, connection: Connection, changes: Mapping[str, Any]) -> None:
        connection.execute(update(sweeps).where(sweeps.c.id == self.sweep_id).values(changes))

    def _trial(self, number: int) -> Any:
        return (trials.c.sweep == self.sweep_id) & (trials.c.number == number)


def safe_text(text: str | None) -> str | None:
    """Make a text safe to store: mask passwords, drop NULs and escape invalid UTF-8."""
    if text is None:
        return None
    return without_passwords(text).replace("\0", "").encode(errors="backslashreplace").decode()


def _columns(record: Frozen) -> dict[str, Any]:
    return {
        name: value.timestamp() if isinstance(value, datetime) else value
        for name, value in record.model_dump().items()
    }
