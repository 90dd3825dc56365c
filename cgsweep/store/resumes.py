"""Keeps a finished sweep finished when its resume fails before it has added a trial, or its
recheck is stopped.
"""

import json
from typing import Any

from sqlalchemy import Connection, Row, func, select

from cgsweep.store.rows import update_sweep
from cgsweep.store.tables import sweeps, trials


def remember_finished(connection: Connection, row: Row[Any], recheck: bool) -> None:
    """Record what a resume is about to change. A `recheck` only compares the data with the plan."""
    before = {"trials_total": row.trials_total, "finished_at": row.finished_at}
    before |= {"spec": json.loads(row.spec), "notes": row.notes}
    before |= {"trials": _count_trials(connection, row.id), "recheck": recheck}
    connection.execute(update_sweep(row.id, before_resume=before))


def restore_finished(connection: Connection, sweep_id: str, failed: bool = True) -> None:
    """Undo the resume of a sweep that has just stopped, if it added nothing. Its error stays.

    Unless it `failed`, only a recheck is undone: an extension can be resumed.
    """
    before = connection.scalar(select(sweeps.c.before_resume).where(sweeps.c.id == sweep_id))
    if not (before and (before.pop("recheck", False) or failed)):
        return
    if before.pop("trials") == _count_trials(connection, sweep_id):
        cleared = dict.fromkeys(("before_resume", "request"))
        connection.execute(update_sweep(sweep_id, state="finished", **before, **cleared))


def _count_trials(connection: Connection, sweep_id: str) -> int:
    return connection.execute(select(func.count()).where(trials.c.sweep == sweep_id)).scalar_one()
