"""Runs a request's slow work in a thread, which stops at its next step once nobody waits for it."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter
from anyio.to_thread import run_sync
from fastapi import Request

from cgsweep.core.errors import UnavailableError
from cgsweep.service.config import MAX_WAITING_FOR_THREAD
from cgsweep.service.errors import BusyError
from cgsweep.system.progress import Progress

Result = TypeVar("Result")


async def while_wanted(
    request: Request, work: Callable[[Progress], Result], threads: CapacityLimiter, what: str
) -> Result:
    """Call `work` with a progress function that raises once the client has left.

    `what` names such requests, in the plural.
    """
    if threads.statistics().tasks_waiting >= MAX_WAITING_FOR_THREAD:
        raise BusyError(f"Too many {what} are waiting. Try again when one has ended.")

    async def until_client_leaves() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    def stop_if_abandoned(*_: object) -> None:
        if client_left.done() or request.app.state.context.closing:
            raise UnavailableError("The request was stopped, as in a restart. Send it again.")

    def start() -> Result:
        stop_if_abandoned()  # Its client may have left while it waited for a thread.
        return work(stop_if_abandoned)

    client_left = asyncio.create_task(until_client_leaves())
    try:
        return await run_sync(start, limiter=threads)
    finally:
        client_left.cancel()
