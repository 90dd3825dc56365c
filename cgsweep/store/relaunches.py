"""Counts how often the service has replaced a sweep's dead driver."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from cgsweep.store.database import Database
from cgsweep.store.rows import DRIVER_DIED, active_rows, is_orphaned, live_driver
from cgsweep.store.tables import relaunches, sweeps
from cgsweep.store.turns import holders
from cgsweep.store.writer import safe_text


def plan_relaunches(database: Database, limit: int) -> tuple[list[list[str]], list[str]]:
    """Return the sweeps to relaunch, grouped by dead driver, and those that reached the limit."""
    with database.read() as connection:
        if all(live_driver(row) for row in holders(connection)):
            return [], []
    groups, abandoned = [], []
    with database.write() as connection:
        by_driver = defaultdict(list)
        for row in filter(is_orphaned, active_rows(connection)):
            by_driver[row.driver].append(row)
        for rows in by_driver.values():
            # The death counts against the sweep whose turn it was, not those that waited.
            if rows[0].waiter is None and not _count_attempt(connection, rows[0], limit):
                abandoned.append(rows.pop(0).id)
            if rows:
                groups.append([row.id for row in rows])
    return groups, abandoned


def abandon(connection: Connection, ids: Sequence[str], reason: str) -> None:
    """Record that the sweeps are interrupted and will not be relaunched."""
    values = {"state": "interrupted", "driver": None, "error": safe_text(f"{DRIVER_DIED} {reason}")}
    connection.execute(update(sweeps).where(sweeps.c.id.in_(ids)).values(values))


def _count_attempt(connection: Connection, row: Row[Any], limit: int) -> bool:
    """Count a relaunch, or abandon the sweep and return False. Each new trial resets the count."""
    own = relaunches.c.sweep == row.id
    no_progress = relaunches.c.trials_done == row.trials_done
    attempts = connection.scalar(select(relaunches.c.attempts).where(own, no_progress)) or 0
    connection.execute(delete(relaunches).where(own))
    if attempts >= limit:
        reason = (
            f"The service has reached its limit of relaunches ({attempts}). Check the memory and "
            f"the log, then run `cgsweep resume {row.id}`."
        )
        abandon(connection, [row.id], reason)
        return False
    values = {"sweep": row.id, "attempts": attempts + 1, "trials_done": row.trials_done}
    connection.execute(insert(relaunches).values(values))
    return True
