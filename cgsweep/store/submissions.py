"""Stores the service's idempotency keys."""

import time
from typing import Any

from sqlalchemy import Row, delete, insert, select

from cgsweep.store.database import Database
from cgsweep.store.tables import submissions


def find_submission(database: Database, key: str) -> Row[Any] | None:
    """Return the `digest`, `name` and `created_at` that were recorded for a key."""
    with database.read() as connection:
        return connection.execute(select(submissions).where(submissions.c.key == key)).first()


def record_submission(database: Database, key: str, digest: str, name: str) -> None:
    """Record that the request with this key and digest started the sweep or comparison `name`."""
    values = {"key": key, "digest": digest, "name": name, "created_at": time.time()}
    with database.write() as connection:
        connection.execute(delete(submissions).where(submissions.c.key == key))
        connection.execute(insert(submissions).values(values))
