"""Whose turn it is, and the leases that wait for theirs with a waiter."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, func, select, update

from cgsweep.store.clock import NOW
from cgsweep.store.database import Database
from cgsweep.store.rows import live_driver
from cgsweep.store.tables import drivers, sweeps
from cgsweep.system.processes import Process, this_host

LEASE_SECONDS = 60
HAS_SWEEPS = exists().where(sweeps.c.driver == drivers.c.token)
_LEASED_SWEEPS = select(
    sweeps.c.id, sweeps.c.state, sweeps.c.queued_at, drivers, NOW.label("now")
).join_from(drivers, sweeps, sweeps.c.driver == drivers.c.token)
_IN_ORDER = _LEASED_SWEEPS.order_by(sweeps.c.queued_at, sweeps.c.id).limit(1)


def first_sweep(connection: Connection, token: str) -> Row[Any] | None:
    """Return the next sweep of a lease, with the lease's own columns."""
    return connection.execute(_IN_ORDER.where(drivers.c.token == token)).first()


def has_turn(connection: Connection, own: Row[Any], cluster_drivers: int = 1) -> bool:
    """Return whether a lease may run `own`, its next sweep. Embedded ones run one at a time."""
    ahead = _LEASED_SWEEPS.where(
        drivers.c.token != own.token,
        drivers.c.embedded == own.embedded,
        (sweeps.c.state == "running") | (sweeps.c.queued_at < own.queued_at),
    )
    places, tokens = 1 if own.embedded else cluster_drivers, set()
    with connection.execute(ahead) as rows:
        for row in filter(live_driver, rows):
            tokens.add(row.token)
            if len(tokens) == places:
                return False
    return True


def holders(connection: Connection) -> Sequence[Any]:
    """Return each process that has sweeps which should go on, with its number of `leases`.

    The rows suit `live_driver`. Leases that have been removed make one row without a token.
    """
    process = [drivers.c.host, drivers.c.pid, drivers.c.born]
    query = select(
        *process,
        func.min(drivers.c.token).label("token"),
        func.min(drivers.c.expires_at).label("expires_at"),
        func.count(drivers.c.token.distinct()).label("leases"),
        NOW.label("now"),
    ).outerjoin_from(sweeps, drivers, sweeps.c.driver == drivers.c.token)
    going_on = sweeps.c.driver.is_not(None) & sweeps.c.stop.is_(None)
    return connection.execute(query.where(going_on).group_by(*process)).all()


def end_of_queue(connection: Connection) -> float:
    """Return a value of `queued_at` after that of every queued sweep, even if the clock is set."""
    last = select(func.max(sweeps.c.queued_at)).where(sweeps.c.driver.is_not(None))
    now, latest = connection.execute(select(NOW, last.scalar_subquery())).one()
    return float(max(now, (latest or 0) + 1e-3))


@dataclass(frozen=True)
class Turns:
    database: Database
    cluster_drivers: int
    """How many drivers may run on the cluster at once."""

    def park(self, token: str, environment: str, start_waiter: Callable[[], Process]) -> bool:
        """Hand a lease to this environment's waiter, or return False if it is its turn."""
        parked = select(drivers, NOW.label("now")).where(
            drivers.c.waiter == environment, drivers.c.host == this_host()
        )
        # In one transaction, so that no second waiter starts and the first cannot just end.
        with self.database.write() as connection:
            own = first_sweep(connection, token)
            if own is None or has_turn(connection, own, self.cluster_drivers):
                return False
            with connection.execute(parked) as rows:
                holder = next(filter(None, map(live_driver, rows)), None)
            values = asdict(holder or start_waiter()) | {"waiter": environment}
            connection.execute(update(drivers).where(drivers.c.token == token).values(values))
            return True

    def keep(self, waiter: Process) -> bool:
        """Renew a waiter's leases, end the empty ones, and return whether it still has any."""
        with self.database.write() as connection:
            connection.execute(delete(drivers).where(*_held_by(waiter), ~HAS_SWEEPS))
            renewed = update(drivers).where(*_held_by(waiter))
            return bool(connection.execute(renewed.values(expires_at=NOW + LEASE_SECONDS)).rowcount)

    def next_leases(self, waiter: Process) -> list[tuple[Row[Any], bool]]:
        """Return a waiter's next sweep here and on the cluster, and whether each may start."""
        held = _IN_ORDER.where(*_held_by(waiter))
        with self.database.read() as connection:
            firsts = [
                row
                for embedded in (True, False)
                for row in connection.execute(held.where(drivers.c.embedded == embedded))
            ]
            return [(row, has_turn(connection, row, self.cluster_drivers)) for row in firsts]

    def take_back(self, lease: Row[Any], waiter: Process) -> None:
        """Return a lease to its waiter, because its driver could not be started."""
        values = asdict(waiter) | {"waiter": lease.waiter}
        self.database.execute(update(drivers).where(drivers.c.token == lease.token).values(values))


def _held_by(process: Process) -> list[Any]:
    same_start = drivers.c.born.between(process.born - 2, process.born + 2)  # As in `Process.dead`.
    return [drivers.c.host == process.host, drivers.c.pid == process.pid, same_start]
