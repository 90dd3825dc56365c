"""What a reader adds to a sweep that has no driver: a look at test rows, or missing answers."""

import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import insert, select

from cgsweep.store.attachments import TEST_ROWS_SHOWN, pack
from cgsweep.store.database import Database
from cgsweep.store.rows import sweep_row
from cgsweep.store.tables import attachments
from cgsweep.store.writer import SweepLog


def attach_once(database: Database, sweep_id: str, name: str, arrays: Mapping[str, Any]) -> None:
    """Store named arrays, unless the sweep has some of that name."""
    same = (attachments.c.sweep == sweep_id) & (attachments.c.name == name)
    values = {"sweep": sweep_id, "name": name, "arrays": pack(arrays)}
    with database.write() as connection:
        sweep_row(connection, sweep_id)
        if connection.scalar(select(attachments.c.name).where(same)) is None:
            connection.execute(insert(attachments).values(values))


def record_look(database: Database, sweep_id: str, selection: int, split: str) -> None:
    """Record that a selection's test rows are shown. Only the first time counts; all are logged."""
    attach_once(database, sweep_id, f"{TEST_ROWS_SHOWN}{selection}", {"at": time.time()})
    SweepLog(database, sweep_id).info("The model's answers on the rows of %s were shown.", split)
