"""Stores new sweeps and comparisons under their names. The same name and spec are one sweep."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, delete, func, insert, select

from cgsweep.core.errors import ConflictError
from cgsweep.core.records import ACTIVE, Member, Plan
from cgsweep.core.spec import SweepSpec
from cgsweep.store.rows import current_state, sweep_row, update_sweep
from cgsweep.store.tables import comparisons, sweeps


@dataclass(frozen=True)
class NewSweep:
    id: str
    spec: SweepSpec
    plan: Plan | None
    request: Mapping[str, Any] | None = None
    """In place of a plan, what the driver needs to make one."""
    settled: bool = True
    """False if the data may still change the spec's holdout."""


@dataclass(frozen=True)
class NewComparison:
    """While it has no members, a sweep with the comparison's id stands in for them."""

    id: str
    table: str | None
    members: tuple[Member, ...]


def insert_sweep(connection: Connection, sweep: NewSweep) -> None:
    """Store a sweep, unless it is known. Raise ConflictError if something else has its name."""
    found = same_sweep(connection, sweep)
    if found is None:
        connection.execute(delete(sweeps).where(_has_name(sweeps, sweep.id)))  # A refused one.
        _insert(connection, sweep)
    elif current_state(sweep_row(connection, found.id)) not in ACTIVE:
        complete(connection, found, sweep)
    elif sweep.plan is None or found.plan is None:
        _check_same_origin(found, sweep)


def complete(connection: Connection, found: Row[Any], sweep: NewSweep) -> None:
    """Give a stored sweep the new launch's request, and its plan if it has none."""
    values = _planned(sweep) if found.plan is None else {"request": sweep.request}
    connection.execute(update_sweep(found.id, **values))


def insert_group(connection: Connection, group: NewComparison, new: Sequence[NewSweep]) -> None:
    """Store a comparison and its sweeps, as `insert_sweep` does."""
    members = [member.model_dump() for member in group.members]
    found = _named(connection, comparisons, group.id)
    if found and _delete_if_refused(connection, found):
        found = None
    own = _named(connection, sweeps, group.id)
    if own and not found:
        if not _is_refused(own):
            raise _taken(group.id, "by a sweep")
        connection.execute(delete(sweeps).where(sweeps.c.id == own.id))
    if found and not members and (own is None or own.request != new[0].request):
        raise _taken(group.id, "by a comparison")
    if found and found.members != members:
        raise _taken(group.id, "with other sweeps")
    if not found:
        values = {"paper_table": group.table, "members": members, "created_at": time.time()}
        connection.execute(insert(comparisons).values(id=group.id, **values))
    if members:
        for sweep in new:
            insert_sweep(connection, sweep)
    elif not found:
        _insert(connection, new[0])


def same_sweep(connection: Connection, sweep: NewSweep) -> Row[Any] | None:
    """Return the row of this same sweep, or None if its name is free. Raise if it is taken."""
    if _named(connection, comparisons, sweep.id):
        raise _taken(sweep.id, "by a comparison")
    found = _named(connection, sweeps, sweep.id)
    if found is None or _is_refused(found):
        return None
    before, now = SweepSpec.model_validate(found.spec).fields(), sweep.spec.fields()
    del now["stop_early"]  # A resume changes it, and the first release's sweeps lack it.
    unsettled = not sweep.settled or found.plan is None
    if unsettled and {before["holdout"], now["holdout"]} - {(), ("none",)} == {("default",)}:
        del now["holdout"]
    if differing := [field for field in now if before[field] != now[field]]:
        raise _taken(found.id, f"by a sweep that differs in {', '.join(differing)}")
    if (plan := sweep.plan) is None or found.plan is None:
        return found
    if plan.fingerprint != found.plan["fingerprint"]:
        raise _taken(sweep.id, "by a sweep on other data")
    if plan.backbone["weights"] != found.plan["backbone"]["weights"]:
        raise _taken(sweep.id, "by a sweep with other weights")
    if sorted(plan.plugins.values()) != sorted(found.plan.get("plugins", {}).values()):
        raise _taken(sweep.id, "by a sweep with another version of the plug-in")
    return found


def _check_same_origin(found: Row[Any], sweep: NewSweep) -> None:
    """Compare where two launches find their data and code, since no driver will compare those."""
    before = found.plan or found.request
    now = sweep.plan.model_dump() if sweep.plan else sweep.request or {}
    if sorted(now["plugins"].values()) != sorted(before.get("plugins", {}).values()):
        raise _taken(sweep.id, "by a sweep with another version of the plug-in")
    # A spec's own data root takes the place of the workspace's.
    for place in ("base",) if sweep.spec.data_root else ("base", "data_root"):
        if now[place] != before[place]:
            raise _taken(sweep.id, f"by an unfinished sweep whose paths start at {before[place]}")


def _insert(connection: Connection, sweep: NewSweep) -> None:
    now = time.time()
    connection.execute(
        insert(sweeps).values(
            id=sweep.id,
            uid=uuid.uuid4().hex,
            state="interrupted",
            trials_total=sweep.spec.trials,
            trials_done=0,
            created_at=now,
            queued_at=now,
            **_planned(sweep),
        )
    )


def _planned(sweep: NewSweep) -> dict[str, Any]:
    plan = sweep.plan
    return {
        "spec": sweep.spec.model_dump(mode="json"),
        "plan": plan and plan.model_dump(mode="json"),
        "objective": plan.objective if plan else "",
        "notes": plan.notes if plan else [],
        "request": sweep.request,
    }


def _is_refused(row: Any) -> bool:
    """Return whether the row is all that is left of a refused launch, so that its name is free."""
    return row.plan is None and row.refusal is not None


def _delete_if_refused(connection: Connection, comparison: Row[Any]) -> bool:
    own = sweeps.c.id.in_([member["sweep"] for member in comparison.members] or [comparison.id])
    with connection.execute(select(sweeps.c.plan, sweeps.c.refusal).where(own)) as rows:
        if not all(map(_is_refused, rows)):
            return False
    connection.execute(delete(comparisons).where(comparisons.c.id == comparison.id))
    connection.execute(delete(sweeps).where(own))
    return True


def _has_name(table: Table, name: str) -> Any:
    # Case is ignored, because an id names folders and some file systems ignore case.
    return func.lower(table.c.id) == name.lower()


def _named(connection: Connection, table: Table, name: str) -> Row[Any] | None:
    return connection.execute(select(table).where(_has_name(table, name))).first()


def _taken(name: str, how: str) -> ConflictError:
    return ConflictError(
        f"The name {name} is taken {how}. Choose another, or run `cgsweep resume {name}` or "
        f"`cgsweep delete {name}`."
    )
