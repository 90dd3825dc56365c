"""Replaces drivers that died, as long as their sweeps get further."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Self

from sqlalchemy import Connection, Row, delete, insert, select, update

from cgsweep.core.errors import CgsweepError, UnavailableError, describe
from cgsweep.core.records import ACTIVE
from cgsweep.service.served import ServedWorkspace
from cgsweep.store.store import DRIVER_GONE, driver_of, with_drivers
from cgsweep.store.tables import relaunches, sweeps
from cgsweep.store.writer import safe_text

_PAUSE_SECONDS = 2
_log = logging.getLogger(__name__)


class Relauncher:
    def __init__(self, workspace: ServedWorkspace, count: Callable[[], None]):
        self._workspace, self._count = workspace, count
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def look(self) -> None:
        database = self._workspace.store.database
        with database.read() as connection:
            if not _orphans(connection):
                return
        with database.write() as connection:
            leases = [self._worth_a_driver(connection, rows) for rows in _orphans(connection)]
        for ids in filter(None, leases):
            _log.warning("The driver of %s has died. Starting another.", ids[0])
            try:
                self._workspace.relaunch(ids)
            except (CgsweepError, OSError) as error:
                with database.write() as connection:
                    _give_up(
                        connection, ids, f"The service cannot start another. {describe(error)}"
                    )
            else:
                self._count()

    def _worth_a_driver(self, connection: Connection, rows: list[Row[Any]]) -> list[str]:
        """The death counts against the sweep whose turn it was, not those that waited."""
        first, own = rows[0], relaunches.c.sweep == rows[0].id
        before = connection.execute(select(relaunches).where(own)).first()
        stuck = before is not None and before.trials_done == first.trials_done
        attempts = before.attempts if before and stuck else 0
        connection.execute(delete(relaunches).where(own))
        if attempts < self._workspace.limits.max_relaunches:
            values = {"attempts": attempts + 1, "trials_done": first.trials_done}
            connection.execute(insert(relaunches).values(sweep=first.id, **values))
            return [row.id for row in rows]
        _give_up(
            connection,
            [first.id],
            f"The service started it again {attempts} time{'s' * (attempts != 1)} and has given "
            f"up. Check the memory and the log, then run `cgsweep resume {first.id}`.",
        )
        return [row.id for row in rows[1:]]

    def _keep(self) -> None:
        failing = False
        while True:
            try:
                self.look()
                failing = False
            except Exception as error:  # The next look may work, so the thread must stay.
                if not failing:
                    unexpected = not isinstance(error, UnavailableError)
                    _log.error("Cannot relaunch drivers: %s", error, exc_info=unexpected)
                failing = True
            if self._over.wait(_PAUSE_SECONDS):
                return


def _give_up(connection: Connection, ids: list[str], reason: str) -> None:
    error = safe_text(f"{DRIVER_GONE} {reason}")
    _log.error("%s: %s", ids[0], error)
    change = update(sweeps).where(sweeps.c.id.in_(ids))
    connection.execute(change.values(state="interrupted", driver=None, error=error))


def _orphans(connection: Connection) -> list[list[Row[Any]]]:
    """The sweeps of each dead driver, in their order, less those that were asked to stop."""
    query = with_drivers().where(sweeps.c.state.in_(ACTIVE), sweeps.c.stop.is_(None))
    by_lease = defaultdict(list)
    for row in connection.execute(query.order_by(sweeps.c.queued_at, sweeps.c.id)).all():
        if driver_of(row) is None:
            by_lease[row.driver].append(row)
    return list(by_lease.values())
