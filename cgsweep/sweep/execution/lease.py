"""A driver's hold on its sweeps: a thread renews the lease and listens for a request to stop."""

import time
from contextlib import AbstractContextManager

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import State
from cgsweep.store.queue import LEASE_SECONDS, Queue
from cgsweep.store.writer import LeaseLostError, SweepWriter
from cgsweep.system.threads import repeating

POLL_SECONDS = 0.3


class Halted(CgsweepError):
    """Ends the sweep in a given state."""

    def __init__(self, state: State, reason: str | None = None):
        super().__init__(reason or state)
        self.state, self.reason = state, reason


class Lease:
    def __init__(self, queue: Queue, token: str):
        self.queue, self.token = queue, token
        self.interrupted = False
        """Ends all of the lease's sweeps. A signal handler may set it."""
        self.writer: SweepWriter | None = None
        """Of the sweep that is running now."""
        self._heard: tuple[SweepWriter, CgsweepError] | None = None
        self._renewed_at = 0.0

    def kept(self) -> AbstractContextManager[None]:
        return repeating(self._keep, POLL_SECONDS)

    def await_turn(self) -> str | None:
        """The sweep to run now, or None when the lease has no more."""
        while not self.interrupted and (turn := self.queue.next_turn(self.token)):
            sweep_id, started = turn
            if started:
                return sweep_id
            time.sleep(POLL_SECONDS)
        return None

    def check(self) -> None:
        """Raises if the running sweep must stop."""
        if (heard := self._heard) and heard[0] is self.writer:
            raise heard[1]
        if self.interrupted:
            raise Halted("interrupted")

    def _keep(self) -> None:
        if time.time() - self._renewed_at > LEASE_SECONDS / 6:
            self.queue.renew(self.token)
            self._renewed_at = time.time()
        if (writer := self.writer) is None:
            return
        try:
            if stop := writer.stop_request():
                self._heard = writer, Halted(stop)
        except LeaseLostError as error:
            self._heard = writer, error
