"""A driver's writes. Each checks, in its own transaction, that the driver still has the lease."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import wraps
from typing import Any, ParamSpec

from sqlalchemy import Connection, Table, case, delete, insert, select, update

from cgsweep.core.errors import CgsweepError, UnavailableError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Activity, Point, Selection, State, TestEvaluation, Trial
from cgsweep.core.settings import without_passwords
from cgsweep.store import tables
from cgsweep.store.arrays import Arrays, pack
from cgsweep.store.database import Database
from cgsweep.store.queue import Stop
from cgsweep.store.tables import sweeps, trials

P = ParamSpec("P")


class LeaseLostError(CgsweepError):
    def __init__(self) -> None:
        super().__init__("Another driver has taken this sweep over.")


def _retried(write: Callable[P, None]) -> Callable[P, None]:
    """A server that restarts breaks the transaction under way. Each write can be repeated."""

    @wraps(write)
    def twice(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            write(*args, **kwargs)
        except UnavailableError:
            write(*args, **kwargs)

    return twice


@dataclass(frozen=True)
class SweepWriter:
    database: Database
    sweep_id: str
    token: str

    def stop_request(self) -> Stop | None:
        with self.database.read() as connection:
            return self._check_lease(connection)

    @_retried
    def begin_trial(self, trial: Trial) -> None:
        with self._fenced() as connection:
            self._put(connection, trials, _columns(trial))

    @_retried
    def end_trial(self, trial: Trial, value: float | None) -> None:
        """`value` is the objective of a complete search trial."""
        with self._fenced() as connection:
            if (
                not connection.execute(
                    update(trials)
                    .where(self._trial(trial.number), trials.c.state == "running")
                    .values(_columns(trial))
                ).rowcount
                or trial.phase != "search"
            ):
                return
            changes: dict[str, Any] = {"trials_done": sweeps.c.trials_done + 1}
            if value is not None:
                best = sweeps.c.best_value
                changes["best_value"] = case((best >= value, best), else_=value)
            self._change(connection, changes)

    @_retried
    def add_points(self, trial: int, points: Sequence[Point]) -> None:
        """A resumed trial reports its earlier points again, and those stay as they were."""
        table = tables.points
        known = select(table.c.step).where(table.c.sweep == self.sweep_id, table.c.trial == trial)
        with self._fenced() as connection:
            steps = set(connection.scalars(known))
            common = {"sweep": self.sweep_id, "trial": trial, "at": time.time()}
            if new := [common | point.model_dump() for point in points if point.step not in steps]:
                connection.execute(insert(table), new)

    @_retried
    def show(self, activity: Activity | None, running: Sequence[Trial] = ()) -> None:
        """What the sweep is doing, and how far its running trials are."""
        with self._fenced() as connection:
            self._change(connection, {"activity": activity and activity.model_dump()})
            for trial in running:
                values = {"progress": trial.progress, "seconds": trial.seconds}
                connection.execute(update(trials).where(self._trial(trial.number)).values(values))

    @_retried
    def select(self, selection: Selection) -> None:
        with self._fenced() as connection:
            self._put(connection, tables.selections, _columns(selection))

    @_retried
    def add_test_evaluation(self, look: TestEvaluation, predictions: Arrays) -> None:
        trial = tables.SELECTED_MODEL if look.trial is None else look.trial
        values = _columns(look) | {"trial": trial, "predictions": pack(predictions)}
        with self._fenced() as connection:
            self._put(connection, tables.looks, values)

    @_retried
    def attach(self, name: str, arrays: Arrays) -> None:
        values = {"name": name, "arrays": pack(arrays)}
        with self._fenced() as connection:
            self._put(connection, tables.attachments, values)

    @_retried
    def close(self, state: State, error: str | None, notes: Sequence[str]) -> None:
        """Ends this driver's work on the sweep."""
        changes = {"state": state, "error": safe_text(error), "notes": list(notes)}
        changes |= {"driver": None, "stop": None, "activity": None}
        with self._fenced() as connection:
            ended = None if state == "interrupted" else time.time()
            self._change(connection, changes | {"finished_at": ended})

    @contextmanager
    def _fenced(self) -> Iterator[Connection]:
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
        """Replaces a row with the same key, so that a write can be tried again."""
        values = {**values, "sweep": self.sweep_id}
        connection.execute(delete(table).where(*(k == values[k.name] for k in table.primary_key)))
        connection.execute(insert(table).values(values))

    def _change(self, connection: Connection, changes: Mapping[str, Any]) -> None:
        connection.execute(update(sweeps).where(sweeps.c.id == self.sweep_id).values(changes))

    def _trial(self, number: int) -> Any:
        return (trials.c.sweep == self.sweep_id) & (trials.c.number == number)


def safe_text(text: str | None) -> str | None:
    """An error may quote a URL's password, or a file name that is not valid UTF-8."""
    if text is None:
        return None
    return without_passwords(text).replace("\0", "").encode(errors="backslashreplace").decode()


def _columns(record: Frozen) -> dict[str, Any]:
    return {
        name: value.timestamp() if isinstance(value, datetime) else value
        for name, value in record.model_dump().items()
    }
