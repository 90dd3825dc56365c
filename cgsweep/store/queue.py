"""Sweeps entering and leaving the queue, and the leases under which drivers run them.

A lease is taken in the transaction that queues a sweep, so a queued or running sweep always names
a process: its launcher, a waiter or its driver. If that process is gone, readers see the sweep
as interrupted without any write.
"""

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from cgsweep.core.errors import ConflictError, UnavailableError
from cgsweep.core.records import ACTIVE, Refusal
from cgsweep.core.spec import SweepSpec
from cgsweep.store import tables
from cgsweep.store.clock import NOW
from cgsweep.store.database import Database
from cgsweep.store.names import (
    NewComparison,
    NewSweep,
    complete,
    insert_group,
    insert_sweep,
    same_sweep,
)
from cgsweep.store.reserve import using_reserve
from cgsweep.store.resumes import remember_finished, restore_finished
from cgsweep.store.rows import (
    SWEEP_ROWS,
    Stop,
    current_state,
    released_leases,
    sweep_row,
    update_sweep,
)
from cgsweep.store.tables import comparisons, drivers, sweeps
from cgsweep.store.turns import HAS_SWEEPS, LEASE_SECONDS, end_of_queue, first_sweep, has_turn
from cgsweep.store.writer import check_lease, replacing_row, safe_text
from cgsweep.system.processes import Process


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
            if group is None:
                insert_sweep(connection, *new_sweeps)
            else:
                insert_group(connection, group, new_sweeps)
            return _claim(connection, [each.id for each in new_sweeps], None, embedded)

    def resubmit(
        self, ids: Sequence[str], trials: int | None, embedded: bool, lost: Sequence[str] = ()
    ) -> str | None:
        """Queue stored sweeps again, and return a token as `submit` does.

        `trials` is the new total. The `lost` sweeps have finished, but their models are gone.
        """
        with self.database.write() as connection:
            return _claim(connection, ids, trials, embedded, lost)

    def check_name(self, name: str, spec: SweepSpec) -> None:
        """Raise ConflictError if the name is taken. Call this before the slow reading of data."""
        with self.database.read() as connection:
            same_sweep(connection, NewSweep(name, spec, None))

    def accept(
        self, token: str, first: str, checked: Sequence[NewSweep], group: NewComparison | None
    ) -> None:
        """Store the plans that a driver has made, for the sweeps that its lease still has.

        With `group`, the sweeps take the place of `first`, which stood in for them.
        """
        with self.database.write() as connection:
            if check_lease(connection, first, token):
                return  # It was asked to stop, which the driver is about to notice.
            if group is not None:
                place = sweep_row(connection, first).queued_at
                connection.execute(delete(sweeps).where(sweeps.c.id == first))
                members = [member.model_dump() for member in group.members]
                filled = update(comparisons).where(comparisons.c.id == group.id)
                connection.execute(filled.values(members=members))
                for sweep in checked:
                    insert_sweep(connection, sweep)
                _enqueue(connection, [each.id for each in checked], token, place)
                return
            held = set(connection.scalars(select(sweeps.c.id).where(sweeps.c.driver == token)))
            for sweep in checked:
                if sweep.id in held and (found := same_sweep(connection, sweep)):
                    complete(connection, found, sweep)

    def refuse(self, token: str, error: str, refusal: Refusal) -> None:
        """End the lease's unchecked sweeps, because their driver has refused the launch."""
        unchecked = (sweeps.c.driver == token) & sweeps.c.request.is_not(None)
        values = {"error": safe_text(error), "refusal": refusal, "finished_at": time.time()}
        cleared = dict.fromkeys(("driver", "stop", "activity"))
        with self.database.write() as connection:
            for each in connection.scalars(select(sweeps.c.id).where(unchecked)).all():
                connection.execute(update_sweep(each, state="failed", **values, **cleared))
                # A sweep from an earlier launch can still be resumed on its own data.
                kept = update_sweep(each, state="interrupted", request=None, finished_at=None)
                connection.execute(kept.where(sweeps.c.objective != ""))
                restore_finished(connection, each)

    def ask_to_stop(self, ids: Sequence[str], stop: Stop) -> None:
        """Ask running sweeps to stop, and stop waiting ones at once."""
        with self.database.write() as connection:
            for row in [sweep_row(connection, each) for each in ids]:
                if current_state(row) == "running":
                    connection.execute(update_sweep(row.id, stop=stop))
                elif current_state(row) in ("queued", "interrupted"):
                    connection.execute(update_sweep(row.id, state=stop, driver=None, error=None))
                    restore_finished(connection, row.id, failed=False)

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
        values: dict[str, Any] = {"expires_at": NOW + LEASE_SECONDS}
        values |= asdict(holder) | {"waiter": None} if holder else {}
        self.database.execute(update(drivers).where(drivers.c.token == token).values(values))

    @using_reserve
    def release(
        self, token: str, error: str | None = None, started: bool = True, outage: bool = False
    ) -> None:
        """End a lease. Its sweeps become interrupted, or failed for an error that is no `outage`.

        Finished sweeps stay so if there is an error, or if no driver was `started`.
        """
        released_leases.add(token)
        state = func.coalesce(sweeps.c.stop, "failed" if error and not outage else "interrupted")
        values = {"state": state, "driver": None, "stop": None, "error": error}
        own = sweeps.c.driver == token
        with self.database.write() as connection:
            ids = connection.scalars(select(sweeps.c.id).where(own)).all()
            connection.execute(update(sweeps).where(own).values(values))
            connection.execute(delete(drivers).where(drivers.c.token == token))
            for each in ids:
                restore_finished(connection, each, failed=bool(error) or not started)

    def take_abandoned(self) -> list[str]:
        """Forget the drivers that died on this machine, and return their tokens."""
        # A dead waiter's leases stay, to show that no driver had started on their sweeps.
        started = select(drivers).where(drivers.c.waiter.is_(None) | ~HAS_SWEEPS)
        with self.database.write() as connection:
            rows = connection.execute(started).all()
            dead = [row.token for row in rows if Process(row.host, row.pid, row.born).dead]
            connection.execute(delete(drivers).where(drivers.c.token.in_(dead)))
        return dead

    def sharing_cluster(self, token: str) -> list[int | None]:
        """Return the `max_concurrent` of every other sweep that is running on the cluster."""
        others = SWEEP_ROWS.where(sweeps.c.state == "running", sweeps.c.driver != token)
        try:
            running = [x for x in self.database.fetch(others) if current_state(x) == "running"]
        except UnavailableError:  # The server is restarting, and the caller asks every second.
            return []
        return [json.loads(row.spec)["max_concurrent"] for row in running if not row.embedded]

    def next_turn(self, token: str) -> tuple[str, bool] | None:
        """Return the lease's next sweep and whether it may start now, or None if none is left."""
        with self.database.write() as connection:
            own = first_sweep(connection, token)
            if own is None:
                return None
            # A running sweep keeps its turn, since one that was requeued ahead of it waits for it.
            if own.embedded and own.state != "running" and not has_turn(connection, own):
                return own.id, False
            connection.execute(update_sweep(own.id, state="running"))
            return own.id, True


def _claim(
    connection: Connection,
    ids: Sequence[str],
    trials: int | None,
    embedded: bool,
    lost: Sequence[str] = (),
) -> str | None:
    """Queue the sweeps that have work left under one new lease, and return its token."""
    token = uuid.uuid4().hex
    if not _enqueue(connection, ids, token, end_of_queue(connection), trials, lost):
        return None
    lease = {"token": token, "expires_at": NOW + LEASE_SECONDS, "embedded": embedded}
    connection.execute(insert(drivers).values(lease | asdict(Process.of())))
    return token


def _enqueue(
    connection: Connection,
    ids: Sequence[str],
    token: str,
    place: float,
    trials: int | None = None,
    lost: Sequence[str] = (),
) -> int:
    """Queue the sweeps that have work left from `place` on, and return their number."""
    claimed = 0
    for row in [sweep_row(connection, each) for each in ids]:
        total, state = trials or row.trials_total, current_state(row)
        if total != row.trials_total:
            _check_total(connection, row.id, total, state)
        if state in ACTIVE:
            continue
        # A search that may stop early runs in full once its number of trials is given.
        spec = json.loads(row.spec)
        insists = trials is not None and spec.get("stop_early", False) is not False
        has_more = total != row.trials_total or (insists and row.trials_done < total)
        if state == "finished":
            if not (has_more or row.unchecked or row.id in lost):
                connection.execute(update_sweep(row.id, error=None, refusal=None))
                continue
            remember_finished(connection, row, recheck=not (has_more or row.id in lost))
        if insists:
            connection.execute(update_sweep(row.id, spec=spec | {"stop_early": False}))
        # A sweep whose process died keeps its place.
        own_place = row.queued_at if row.state in ACTIVE else place + claimed * 1e-6
        cleared = dict.fromkeys(("stop", "error", "refusal", "activity", "finished_at"))
        queued = update_sweep(row.id, state="queued", driver=token, trials_total=total, **cleared)
        connection.execute(queued.values(queued_at=own_place))
        claimed += 1
    return claimed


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
