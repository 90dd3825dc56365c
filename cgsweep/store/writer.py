"""A driver's writes: its results, which need the sweep's lease, and its log."""

import logging
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Executable, Table, case, delete, exists, insert, select, update
from sqlalchemy.exc import IntegrityError
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from cgsweep.core.errors import CgsweepError, UnavailableError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Activity, Point, Selection, State, TestEvaluation, Trial
from cgsweep.core.settings import without_passwords
from cgsweep.store import tables
from cgsweep.store.attachments import pack
from cgsweep.store.database import Database
from cgsweep.store.reserve import using_reserve
from cgsweep.store.resumes import restore_finished
from cgsweep.store.rows import Stop, update_sweep
from cgsweep.store.tables import sweeps, trials

# A server that restarts breaks the open transaction, so every write is safe to repeat.
_retried = retry(
    retry=retry_if_exception_type(UnavailableError), stop=stop_after_attempt(2), reraise=True
)
_LOG_FORMAT = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")


class LeaseLostError(CgsweepError):
    """Another driver has taken the sweep over."""


@dataclass(frozen=True)
class SweepWriter:
    """Each write checks, in its own transaction, that the driver still has the lease."""

    database: Database
    sweep_id: str
    token: str

    def stop_request(self) -> Stop | None:
        """Return the state in which the sweep was asked to stop, if it was."""
        with self.database.read() as connection:
            return self._check_lease(connection)

    def begin_trial(self, trial: Trial) -> None:
        self._put(trials, _columns(trial))

    def end_trial(self, trial: Trial, value: float | None) -> None:
        """Record a trial's result. `value` is its objective, if it competes."""
        # A trial that has ended already is not counted again.
        running = self._trial(trial.number) & (trials.c.state == "running")
        done = sweeps.c.trials_done + int(trial.phase == "search")
        counted = update_sweep(self.sweep_id, trials_done=done)
        counted = counted.where(exists().where(running))
        if value is not None:
            best = sweeps.c.best_value
            counted = counted.values(best_value=case((best >= value, best), else_=value))
        ended = update(trials).where(running).values(_columns(trial))
        self._write([counted, ended] if trial.is_candidate else [ended])

    @_retried
    def add_points(self, trial: int, points: Sequence[Point]) -> None:
        """Add points to a trial's curve, skipping those that a resumed trial reports again."""
        table = tables.points
        known = select(table.c.step).where(table.c.sweep == self.sweep_id, table.c.trial == trial)
        with self.database.write() as connection:
            self._check_lease(connection)
            steps = set(connection.scalars(known))
            common = {"sweep": self.sweep_id, "trial": trial, "at": time.time()}
            if new := [common | point.model_dump() for point in points if point.step not in steps]:
                connection.execute(insert(table), new)

    def set_activity(self, activity: Activity | None, running: Sequence[Trial] = ()) -> None:
        """Record what the sweep is doing, and the progress of its running trials."""
        statements = [update_sweep(self.sweep_id, activity=activity and activity.model_dump())]
        for trial in running:
            values = trial.model_dump(include={"progress", "seconds", "metrics", "usage"})
            statements.append(update(trials).where(self._trial(trial.number)).values(values))
        self._write(statements)

    def add_selection(self, selection: Selection) -> None:
        self._put(tables.selections, _columns(selection))

    def add_test_evaluation(self, evaluation: TestEvaluation, arrays: Mapping[str, Any]) -> None:
        trial = tables.SELECTED_MODEL if evaluation.trial is None else evaluation.trial
        values = _columns(evaluation) | {"trial": trial, "predictions": pack(arrays)}
        self._put(tables.test_evaluations, values)

    def attach(self, name: str, arrays: Mapping[str, Any]) -> None:
        self._put(tables.attachments, {"name": name, "arrays": pack(arrays)})

    @using_reserve
    @_retried
    def close(self, state: State, error: str | None, notes: Sequence[str]) -> None:
        """Record the sweep's final state, and detach it from this driver."""
        ended = None if state == "interrupted" else time.time()
        final = update_sweep(self.sweep_id, state=state, error=safe_text(error), notes=list(notes))
        with self.database.write() as connection:
            self._check_lease(connection)
            cleared = dict.fromkeys(("driver", "stop", "activity"))
            connection.execute(final.values(finished_at=ended, **cleared))
            if state != "finished":
                restore_finished(connection, self.sweep_id, failed=state == "failed")

    @_retried
    def _write(self, statements: Sequence[Executable]) -> None:
        with self.database.write() as connection:
            self._check_lease(connection)
            for statement in statements:
                connection.execute(statement)

    def _check_lease(self, connection: Connection) -> Stop | None:
        return check_lease(connection, self.sweep_id, self.token)

    def _put(self, table: Table, values: dict[str, Any]) -> None:
        self._write(replacing_row(table, values | {"sweep": self.sweep_id}))

    def _trial(self, number: int) -> Any:
        return (trials.c.sweep == self.sweep_id) & (trials.c.number == number)


class SweepLog(logging.Logger):
    """A sweep's log. It is kept in the database, which a driver on any machine can reach.

    A driver gives its lease's `token`. Its lines go to standard error once it has lost the lease.
    """

    def __init__(self, database: Database, sweep_id: str, token: str | None = None):
        super().__init__(sweep_id, logging.INFO)
        self._database, self._token = database, token

    def handle(self, record: logging.LogRecord) -> None:
        text = safe_text(_LOG_FORMAT.format(record))
        try:
            with self._database.write() as connection:
                if self._token is not None:
                    check_lease(connection, self.name, self._token)
                connection.execute(insert(tables.log_lines).values(sweep=self.name, text=text))
        except (UnavailableError, IntegrityError, LeaseLostError):
            print(text, file=sys.stderr)


def check_lease(connection: Connection, sweep_id: str, token: str) -> Stop | None:
    """Raise LeaseLostError unless the lease has the sweep. Return any request to stop it."""
    held = (sweeps.c.id == sweep_id) & (sweeps.c.driver == token)
    row = connection.execute(select(sweeps.c.stop).where(held)).first()
    if row is None:
        raise LeaseLostError("Another driver has taken this sweep over.")
    return row.stop


def replacing_row(table: Table, values: Mapping[str, Any]) -> list[Executable]:
    """Return the statements that insert a row in place of any with the same key."""
    same_key = [column == values[column.name] for column in table.primary_key]
    return [delete(table).where(*same_key), insert(table).values(values)]


def safe_text(text: str | None) -> str | None:
    """Make a text safe to store: mask passwords, drop NULs and escape invalid UTF-8."""
    if text is None:
        return None
    return without_passwords(text).replace("\0", "").encode(errors="backslashreplace").decode()


def _columns(record: Frozen) -> dict[str, Any]:
    return {
        name: value.timestamp() if isinstance(value, datetime) else value
        for name, value in record.model_dump(exclude={"name"}).items()  # It is derived on reading.
    }
