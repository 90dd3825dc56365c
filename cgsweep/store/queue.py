"""Sweeps entering and leaving the queue, and the leases under which drivers run them.

A lease is taken in the transaction that queues a sweep, so a queued or running sweep always names
a driver. If that driver is gone, readers see the sweep as interrupted without any write.
"""

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, delete, func, insert, select, update

from cgsweep.core.errors import ConflictError, UnavailableError
from cgsweep.core.records import ACTIVE, Member, Plan
from cgsweep.core.spec import SweepSpec
from cgsweep.store import tables
from cgsweep.store.clock import NOW
from cgsweep.store.database import Database
from cgsweep.store.rows import (
    Stop,
    active_rows,
    current_state,
    live_driver,
    released_leases,
    sweep_row,
    update_sweep,
)
from cgsweep.store.tables import comparisons, drivers, sweeps
from cgsweep.store.writer import replacing_row
from cgsweep.system.processes import Process

LEASE_SECONDS = 60


@dataclass(frozen=True)
class NewSweep:
    id: str
    spec: SweepSpec
    plan: Plan


@dataclass(frozen=True)
class NewComparison:
    id: str
    table: str | None
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Queue:
    database: Database

    def submit(
        self, new_sweeps: Sequence[NewSweep], group: NewComparison | None, embedded: bool
    ) -> str | None:
        """Store new sweeps, and queue those that have not finished.

        Return the token of a lease that this process now holds, or None if there is nothing to run.
        """
        with self.database.write() as connection:
            if group is not None:
                _insert_group(connection, group)
            for sweep in new_sweeps:
                _insert_sweep(connection, sweep)
            return _claim(connection, [each.id for each in new_sweeps], None, embedded)

    def resubmit(
        self, ids: Sequence[str], trials: int | None, embedded: bool, lost: Sequence[str] = ()
    ) -> str | None:
        """Queue stored sweeps again, and return a token as `submit` does.

        `trials` is the new total. The `lost` sweeps have finished, but their models are gone.
        """
        reopened = sweeps.c.id.in_(lost) & (sweeps.c.state == "finished")
        with self.database.write() as connection:
            connection.execute(update(sweeps).where(reopened).values(state="interrupted"))
            return _claim(connection, ids, trials, embedded)

    def check_name(self, name: str, spec: SweepSpec) -> None:
        """Raise ConflictError if the name is taken. Call this before the slow reading of data."""
        with self.database.read() as connection:
            _is_known(connection, name, spec, None)

    def ask_to_stop(self, ids: Sequence[str], stop: Stop) -> None:
        """Ask running sweeps to stop, and stop waiting ones at once."""
        with self.database.write() as connection:
            for row in [sweep_row(connection, each) for each in ids]:
                if current_state(row) == "running":
                    connection.execute(update_sweep(row.id, stop=stop))
                elif current_state(row) in ("queued", "interrupted"):
                    connection.execute(update_sweep(row.id, state=stop, driver=None, error=None))

    def stopping(self, ids: Sequence[str]) -> bool:
        """Return whether any of the sweeps was asked to stop and is still running."""
        with self.database.read() as connection:
            rows = [sweep_row(connection, each) for each in ids]
        return any(row.stop and current_state(row) in ACTIVE for row in rows)

    def remove(self, ids: Sequence[str], group_id: str | None = None, dry: bool = False) -> None:
        """Delete stopped sweeps and their comparison. With `dry`, only check that it is allowed."""
        with self.database.write() as connection:
            for each in ids:
                if (state := current_state(sweep_row(connection, each))) in ACTIVE:
                    raise ConflictError(f"{each} is {state}. Run `cgsweep cancel {each}` first.")
            others = select(comparisons).where(comparisons.c.id != group_id)
            for other in connection.execute(others):
                if shared := {member["sweep"] for member in other.members} & set(ids):
                    raise ConflictError(
                        f"{min(shared)} is part of the comparison {other.id}. Delete that instead."
                    )
            if not dry:
                connection.execute(delete(comparisons).where(comparisons.c.id == group_id))
                connection.execute(delete(sweeps).where(sweeps.c.id.in_(ids)))

    def remove_note(self, sweep_id: str, note: str) -> None:
        with self.database.write() as connection:
            notes = [x for x in sweep_row(connection, sweep_id).notes if x != note]
            connection.execute(update_sweep(sweep_id, notes=notes))

    def set_model_name(self, sweep_id: str, name: str) -> None:
        self.database.execute(update_sweep(sweep_id, model_name=name))

    def set_mlflow_run(self, sweep_id: str, run_id: str) -> None:
        self.database.execute(update_sweep(sweep_id, mlflow_run=run_id))

    def record_submission(self, key: str, digest: str, name: str) -> None:
        """Record that the request with this idempotency key and digest started `name`."""
        values = {"key": key, "digest": digest, "name": name, "created_at": time.time()}
        self.database.execute(*replacing_row(tables.submissions, values))

    def renew(self, token: str, holder: Process | None = None) -> None:
        """Extend a lease. With `holder`, also hand it to that process."""
        values = {"expires_at": NOW + LEASE_SECONDS} | (asdict(holder) if holder else {})
        self.database.execute(update(drivers).where(drivers.c.token == token).values(values))

    def release(self, token: str, error: str | None = None) -> None:
        """End a lease. Its remaining sweeps become interrupted, or failed if there is an error."""
        released_leases.add(token)
        state = func.coalesce(sweeps.c.stop, "failed" if error else "interrupted")
        values = {"state": state, "driver": None, "stop": None, "error": error}
        self.database.execute(
            update(sweeps).where(sweeps.c.driver == token).values(values),
            delete(drivers).where(drivers.c.token == token),
        )

    def take_abandoned(self) -> list[str]:
        """Forget the drivers that died on this machine, and return their tokens."""
        with self.database.write() as connection:
            rows = connection.execute(select(drivers)).all()
            dead = [row.token for row in rows if Process(row.host, row.pid, row.born).dead]
            connection.execute(delete(drivers).where(drivers.c.token.in_(dead)))
        return dead

    def sharing_cluster(self, token: str) -> list[int | None]:
        """Return the `max_concurrent` of every other sweep that is running on the cluster."""
        try:
            with self.database.read() as connection:
                others = [row for row in active_rows(connection) if row.driver != token]
        except UnavailableError:  # The server is restarting, and the caller asks every second.
            return []
        running = [row for row in others if current_state(row) == "running"]
        return [json.loads(row.spec)["max_concurrent"] for row in running if not row.embedded]

    def next_turn(self, token: str) -> tuple[str, bool] | None:
        """Return the lease's next sweep and whether it may start now, or None if none is left."""
        with self.database.write() as connection:
            rows = active_rows(connection)
            own = next((row for row in rows if row.driver == token), None)
            if own is None:
                return None
            if own.embedded and any(
                row.state == "running" or (row.queued_at, row.id) < (own.queued_at, own.id)
                for row in rows
                if row.driver != token and row.embedded and live_driver(row)
            ):
                return own.id, False
            connection.execute(update_sweep(own.id, state="running"))
            return own.id, True


def _claim(
    connection: Connection, ids: Sequence[str], trials: int | None, embedded: bool
) -> str | None:
    """Queue the sweeps that have work left under one new lease, and return its token."""
    token, now, claimed = uuid.uuid4().hex, connection.scalar(select(NOW)), 0
    for row in [sweep_row(connection, each) for each in ids]:
        total, state = trials or row.trials_total, current_state(row)
        if total != row.trials_total:
            _check_total(connection, row.id, total, state)
        # A search that may stop early runs in full once its number of trials is given.
        spec = json.loads(row.spec)
        insists = trials is not None and spec.get("stop_early", False) is not False
        has_more = total != row.trials_total or (insists and row.trials_done < total)
        if state in ACTIVE or (state == "finished" and not has_more):
            continue
        if insists:
            connection.execute(update_sweep(row.id, spec=spec | {"stop_early": False}))
        claimed += 1
        cleared = dict.fromkeys(("stop", "error", "activity", "finished_at"))
        queued = update_sweep(row.id, state="queued", driver=token, trials_total=total, **cleared)
        connection.execute(queued.values(queued_at=now + claimed * 1e-5))
    if not claimed:
        return None
    lease = {"token": token, "expires_at": now + LEASE_SECONDS, "embedded": embedded}
    connection.execute(insert(drivers).values(lease | asdict(Process.of())))
    return token


def _check_total(connection: Connection, sweep_id: str, total: int, state: str) -> None:
    if state in ACTIVE:
        raise ConflictError(f"{sweep_id} is {state}. Extend it when it has ended, or cancel it.")
    trials = tables.trials
    begun = connection.execute(
        select(func.count()).where(trials.c.sweep == sweep_id, trials.c.phase == "search")
    ).scalar_one()
    if total < begun:
        raise ConflictError(
            f"{sweep_id} has {begun} trials already, and --trials is the new total. "
            f"For {total} more, ask for {begun + total}."
        )


def _insert_sweep(connection: Connection, sweep: NewSweep) -> None:
    if _is_known(connection, sweep.id, sweep.spec, sweep.plan):
        return
    now = time.time()
    connection.execute(
        insert(sweeps).values(
            id=sweep.id,
            uid=uuid.uuid4().hex,
            spec=sweep.spec.model_dump(mode="json"),
            plan=sweep.plan.model_dump(mode="json"),
            objective=sweep.plan.objective,
            notes=sweep.plan.notes,
            state="interrupted",
            trials_total=sweep.spec.trials,
            trials_done=0,
            created_at=now,
            queued_at=now,
        )
    )


def _insert_group(connection: Connection, group: NewComparison) -> None:
    members = [member.model_dump() for member in group.members]
    found = _named(connection, comparisons, group.id)
    if _named(connection, sweeps, group.id) or (found and found.members != members):
        raise _taken(group.id, "with other sweeps" if found else "by a sweep")
    if not found:
        values = {"paper_table": group.table, "members": members, "created_at": time.time()}
        connection.execute(insert(comparisons).values(id=group.id, **values))


def _is_known(connection: Connection, name: str, spec: SweepSpec, plan: Plan | None) -> bool:
    """Return whether this same sweep is stored. Raise if something else has its name."""
    if _named(connection, comparisons, name):
        raise _taken(name, "by a comparison")
    found = _named(connection, sweeps, name)
    if found is None:
        return False
    before, now = SweepSpec.model_validate(found.spec).fields(), spec.fields()
    del now["stop_early"]  # A resume changes it, and the first release's sweeps lack it.
    if differing := [field for field in now if before[field] != now[field]]:
        raise _taken(found.id, f"by a sweep that differs in {', '.join(differing)}")
    if plan is not None and plan.fingerprint != found.plan["fingerprint"]:
        raise _taken(name, "by a sweep on other data")
    if plan is not None and plan.backbone["weights"] != found.plan["backbone"]["weights"]:
        raise _taken(name, "by a sweep with other weights")
    sources = sorted(found.plan.get("plugins", {}).values())
    if plan is not None and sorted(plan.plugins.values()) != sources:
        raise _taken(name, "by a sweep with another version of the plug-in")
    return True


def _named(connection: Connection, table: Table, name: str) -> Row[Any] | None:
    # Case is ignored, because an id names folders and some file systems ignore case.
    return connection.execute(select(table).where(func.lower(table.c.id) == name.lower())).first()


def _taken(name: str, how: str) -> ConflictError:
    return ConflictError(
        f"The name {name} is taken {how}. Choose another, or run `cgsweep resume {name}` or "
        f"`cgsweep delete {name}`."
    )
