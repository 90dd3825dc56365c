"""Idempotency keys: a request that is sent again gets the sweep that it started before."""

import hashlib
import re
import threading
from weakref import WeakValueDictionary

from cgsweep.base_workspace import Status
from cgsweep.core.errors import ConflictError, NotFoundError
from cgsweep.store.queue import Queue
from cgsweep.workspace import Workspace


class IdempotencyKeys:
    """Remembers which sweep or comparison each key started."""

    def __init__(self, workspace: Workspace):
        self._workspace, self._queue = workspace, Queue(workspace.store.database)
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._locks_lock = threading.Lock()

    def lock(self, key: str) -> threading.Lock:
        """Return the lock that makes requests with the same key take turns."""
        with self._locks_lock:
            return self._locks.setdefault(key, threading.Lock())

    def find(self, key: str, digest: str) -> Status | None:
        """Return what the key started, if that still exists. `digest` identifies the request."""
        row = self._workspace.store.submission(key)
        if row is None:
            return None
        try:
            status = self._workspace.status(row.name)
        except NotFoundError:
            return None
        if status.created_at.timestamp() > row.created_at:  # Another sweep has reused the name.
            return None
        if row.digest != digest:
            raise ConflictError(
                f"This Idempotency-Key came with another request, which started {row.name}. "
                "Send a new key with each new request."
            )
        return status

    def record(self, key: str, digest: str, status: Status) -> None:
        self._queue.record_submission(key, digest, status.id)


def name_for_key(key: str, title: str) -> str:
    """Derive a sweep's name from its key.

    The same name and spec are the same sweep, so a service that dies before it has recorded the
    key still starts no second sweep.
    """
    stem = "-".join(re.findall("[a-z0-9]+", title.lower()))[:45].strip("-")
    return f"{stem or 'sweep'}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
