"""Server-sent events. They come from polling the database, which any machine may have written."""

from collections.abc import AsyncIterator

import anyio
from fastapi.sse import ServerSentEvent

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import Sweep
from cgsweep.core.settings import without_passwords
from cgsweep.service.config import MAX_STREAMS
from cgsweep.service.context import Context, Service
from cgsweep.service.errors import BusyError
from cgsweep.store.store import will_go_on
from cgsweep.workspace import Status, Workspace

_POLL_SECONDS = 0.5


async def open_stream(service: Service) -> AsyncIterator[None]:
    if service.streams >= MAX_STREAMS:
        raise BusyError(
            f"{MAX_STREAMS} event streams are open, the limit. Poll the status instead."
        )
    service.streams += 1
    try:
        yield
    finally:
        service.streams -= 1


async def changes(service: Context, id: str) -> AsyncIterator[ServerSentEvent]:
    """A stream starts with all that has happened, so a client that reconnects misses nothing."""
    follower = _Follower(service.workspace, id)
    while not service.closing:
        try:
            events = await anyio.to_thread.run_sync(follower.news)
        except CgsweepError as error:
            yield ServerSentEvent(event="error", data={"message": without_passwords(str(error))})
            return
        for event in events:
            yield event
            if event.event == "end":
                return
        await anyio.sleep(_POLL_SECONDS)


class _Follower:
    def __init__(self, workspace: Workspace, id: str):
        self._workspace, self._id = workspace, id
        self._status: Status | None = None
        self._first_open = 0
        self._told: set[int] = set()

    def news(self) -> list[ServerSentEvent]:
        # The status is read first: once it has ended, the trials are all there.
        status, events = self._workspace.status(self._id), []
        if isinstance(status, Sweep):
            for trial in self._workspace.trials(self._id, self._first_open):
                if trial.state != "running" and trial.number not in self._told:
                    self._told.add(trial.number)
                    events.append(ServerSentEvent(event="trial", data=trial))
            while self._first_open in self._told:
                self._first_open += 1
        if status != self._status:
            self._status = status
            events.append(ServerSentEvent(event="status", data=status))
        if not will_go_on(status):
            events.append(ServerSentEvent(event="end", data=status))
        return events
