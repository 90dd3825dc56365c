"""Finds rows of the sweeps table, and works out each sweep's state from its driver's lease."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal

from sqlalchemy import Connection, Row, Select, Text, Update, cast, func, select, update

from cgsweep.core.errors import NotFoundError, nearest
from cgsweep.core.records import ACTIVE, State
from cgsweep.store.clock import NOW
from cgsweep.store.tables import comparisons, drivers, sweeps, trials
from cgsweep.system.processes import Process

Stop = Literal["cancelled", "interrupted"]
DRIVER_DIED = "The driver stopped unexpectedly: it was killed, or its machine went down."
released_leases: set[str] = set()
"""Tokens that this process has released. On a full disk, the database may still list them."""

STANDS_IN = sweeps.c.id.in_(select(comparisons.c.id))
"""Whether a row stands in for the sweeps of a comparison, which are not known yet."""
_LARGE_COLUMNS = ("plan", "spec", "request", "before_resume")

SWEEP_ROWS: Select[Any] = select(
    *(column for column in sweeps.c if column.name not in _LARGE_COLUMNS),
    sweeps.c.request.is_not(None).label("unchecked"),
    STANDS_IN.label("stands_in"),
    cast(sweeps.c.spec, Text).label("spec"),
    select(func.count())
    .where(trials.c.sweep == sweeps.c.id, trials.c.phase == "search", trials.c.state == "failed")
    .scalar_subquery()
    .label("trials_failed"),
    drivers,
    NOW.label("now"),
).outerjoin_from(sweeps, drivers, sweeps.c.driver == drivers.c.token)
"""Each sweep with its driver, if any. The large plan is left out, and the spec is unparsed JSON."""


def sweep_row(connection: Connection, sweep_id: str) -> Row[Any]:
    """Return a sweep's row, or raise NotFoundError with a suggestion."""
    query = SWEEP_ROWS.where(sweeps.c.id == sweep_id)
    if sweep_id.isascii() and sweep_id.isprintable() and (row := connection.execute(query).first()):
        return row
    if sweep_id in connection.scalars(select(comparisons.c.id)).all():
        raise not_a_sweep(sweep_id)
    guess = nearest(sweep_id, connection.scalars(select(sweeps.c.id)))
    hint = f"Did you mean {guess!r}?" if guess else "`cgsweep list` shows the workspace's sweeps."
    raise NotFoundError(f"There is no sweep {sweep_id[:100]!r}. {hint}")


def not_a_sweep(comparison_id: str) -> NotFoundError:
    return NotFoundError(
        f"{comparison_id} is a comparison. Name one of its sweeps, which "
        f"`cgsweep status {comparison_id}` lists."
    )


def update_sweep(sweep_id: str, **values: Any) -> Update:
    return update(sweeps).where(sweeps.c.id == sweep_id).values(values)


def active_rows(connection: Connection) -> Sequence[Row[Any]]:
    """Return the sweeps that are stored as queued or running, in queue order."""
    query = SWEEP_ROWS.where(sweeps.c.state.in_(ACTIVE))
    return connection.execute(query.order_by(sweeps.c.queued_at, sweeps.c.id)).all()


def live_driver(row: Row[Any]) -> Process | None:
    """Return the process that holds the sweep's lease, unless it has died or the lease expired."""
    if row.token is None or row.token in released_leases or row.expires_at < row.now:
        return None
    process = Process(row.host, row.pid, row.born)
    return None if _is_dead(process, row.now) else process


@lru_cache(64)
def _is_dead(process: Process, now: float) -> bool:
    """Look once for each query, since one process may hold the leases of a thousand rows."""
    return process.dead


def current_state(row: Row[Any]) -> State:
    """Return the stored state, corrected if the driver died before it could record its end."""
    if row.state in ACTIVE and live_driver(row) is None:
        return row.stop or "interrupted"
    return row.state


def is_orphaned(row: Row[Any]) -> bool:
    """Return whether the sweep's driver died although nobody asked the sweep to stop."""
    return row.state in ACTIVE and row.stop is None and live_driver(row) is None
