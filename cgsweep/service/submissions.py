"""Idempotency keys: a request that is sent again gets the sweep that it started before."""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import delete, insert, select

from cgsweep.core.errors import ConflictError, NotFoundError
from cgsweep.service.served import ServedWorkspace
from cgsweep.store.tables import submissions
from cgsweep.system.digests import digest_json
from cgsweep.workspace import Status

Body = Mapping[str, Any]


class Submissions:
    def __init__(self, workspace: ServedWorkspace):
        self._workspace, self._database = workspace, workspace.store.database
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._finding_turn = threading.Lock()

    def once(
        self,
        key: str | None,
        kind: str,
        body: Body,
        words: tuple[str, ...],
        start: Callable[[Body], Status],
    ) -> tuple[Status, bool]:
        """The status, and whether it is of an earlier request. A refused one uses up no key."""
        if key is None:
            return start(body), False
        digest = digest_json([kind, body])
        with self._finding_turn:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn:
            if (earlier := self._earlier(key, digest)) is not None:
                return earlier, True
            # The name follows from the key, and the same name and spec are the same sweep. So a
            # service that dies before it has stored the key still starts no second one.
            name = _name(key, words)
            status = start(body if body.get("name") is not None else {**body, "name": name})
            with self._database.write() as connection:
                connection.execute(delete(submissions).where(submissions.c.key == key))
                values = {"digest": digest, "name": status.id, "created_at": time.time()}
                connection.execute(insert(submissions).values(key=key, **values))
            return status, False

    def _earlier(self, key: str, digest: str) -> Status | None:
        with self._database.read() as connection:
            row = connection.execute(select(submissions).where(submissions.c.key == key)).first()
        status = None
        if row is not None:
            with suppress(NotFoundError):
                status = self._workspace.status(row.name)
        # A key goes with its sweep, also when another has taken the name since.
        if row is None or status is None or status.created_at.timestamp() > row.created_at:
            return None
        if row.digest != digest:
            raise ConflictError(
                f"This Idempotency-Key came with another request, which started {row.name}. "
                "Send a new key with each new request."
            )
        return status


def _name(key: str, words: tuple[str, ...]) -> str:
    stem = "-".join(re.findall("[a-z0-9]+", " ".join(words).lower()))[:45].strip("-")
    return f"{stem or 'sweep'}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
