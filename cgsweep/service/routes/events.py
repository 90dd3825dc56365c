"""Server-sent events. They come from polling the database, which any machine may have written."""

from collections.abc import AsyncIterator

import anyio
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import ServerSentEvent

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import ACTIVE, Sweep
from cgsweep.core.settings import without_passwords
from cgsweep.service.config import MAX_STREAMS
from cgsweep.service.context import Service, ServiceContext
from cgsweep.service.errors import BusyError

_POLL_SECONDS = 0.5


async def count_stream(service: Service) -> AsyncIterator[None]:
    """Count an event stream while it is open, and refuse one beyond the limit."""
    if service.open_streams >= MAX_STREAMS:
        raise BusyError(
            f"{MAX_STREAMS} event streams are open, the limit. Poll the status instead."
        )
    service.open_streams += 1
    try:
        yield
    finally:
        service.open_streams -= 1


async def stream_events(service: ServiceContext, id: str) -> AsyncIterator[ServerSentEvent]:
    """Yield all events from the beginning, so that a client that reconnects misses nothing."""
    previous, first_unsent = None, 0
    sent: set[int] = set()
    while not service.closing:
        try:
            # The status is read first: if it has ended, all the trials are already stored.
            status = await run_in_threadpool(service.workspace.status, id)
            trials = []
            if isinstance(status, Sweep):
                trials = await run_in_threadpool(service.workspace.trials, id, first_unsent)
        except CgsweepError as error:
            yield ServerSentEvent(event="error", data={"message": without_passwords(str(error))})
            return
        for trial in trials:
            if trial.state != "running" and trial.number not in sent:
                sent.add(trial.number)
                yield ServerSentEvent(event="trial", data=trial)
        while first_unsent in sent:
            first_unsent += 1
        if status != previous:
            yield ServerSentEvent(event="status", data=status)
        if status.state not in ACTIVE:
            yield ServerSentEvent(event="end", data=status)
            return
        previous = status
        await anyio.sleep(_POLL_SECONDS)
