"""The lease under which a driver runs its sweeps. A thread renews it and polls for a stop."""

import math
import time
from contextlib import AbstractContextManager

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import State
from cgsweep.store.queue import Queue
from cgsweep.store.turns import LEASE_SECONDS
from cgsweep.store.writer import LeaseLostError, SweepWriter
from cgsweep.system.threads import repeating

POLL_SECONDS = 0.3


class SweepStopped(CgsweepError):
    """Raised to end the sweep in a given state."""

    def __init__(self, state: State, reason: str | None = None):
        super().__init__(reason or state)
        self.state, self.reason = state, reason


class Lease:
    def __init__(self, queue: Queue, token: str):
        self.queue, self.token = queue, token
        self.interrupted = False
        """Set, as by a signal handler, to interrupt all of the lease's sweeps."""
        self.writer: SweepWriter | None = None
        """The writer of the sweep that is running now."""
        self._stop: tuple[SweepWriter, CgsweepError] | None = None
        self._renewed_at = -math.inf

    def renewing(self) -> AbstractContextManager[None]:
        return repeating(self._poll, POLL_SECONDS)

    def next_sweep(self) -> str | None:
        """Wait until the lease's next sweep may run, and return its id. None if none is left."""
        while not self.interrupted and (turn := self.queue.next_turn(self.token)):
            sweep_id, started = turn
            if started:
                return sweep_id
            time.sleep(POLL_SECONDS)
        return None

    def raise_if_stopped(self) -> None:
        """Raise if the running sweep was cancelled, interrupted or taken over."""
        if (stop := self._stop) and stop[0] == self.writer:
            raise stop[1]
        if self.interrupted:
            raise SweepStopped("interrupted")

    def _poll(self) -> None:
        if time.monotonic() - self._renewed_at > LEASE_SECONDS / 6:
            self.queue.renew(self.token)
            self._renewed_at = time.monotonic()
        if (writer := self.writer) is None:
            return
        try:
            if stop := writer.stop_request():
                self._stop = writer, SweepStopped(stop)
        except LeaseLostError as error:
            self._stop = writer, error
