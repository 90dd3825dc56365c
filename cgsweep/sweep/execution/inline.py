"""The executor that runs one job at a time in the driver's own process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from cgsweep.cache.cache import Cache
from cgsweep.core.errors import CgsweepError
from cgsweep.sweep.execution.jobs import Flow, Job, Outcome, Update, build, hung
from cgsweep.sweep.execution.resources import TrialResources


class _Leave(BaseException):
    """Carries a pruning, or the driver's own error, past the handler of the trial's errors."""

    def __init__(self, seconds: float, error: Exception | None = None):
        self.seconds, self.error = seconds, error


@dataclass(frozen=True)
class InlineExecutor:
    cache: Cache
    resources: TrialResources
    check: Callable[[], None]
    """Raises when the sweep must stop."""

    def run(self, flow: Flow[None]) -> None:
        threads = torch.get_num_threads()
        try:
            for job in flow:
                assert job is not None, "nothing is running that the flow could wait for"
                job.finish(self._run(job))
        finally:
            torch.set_num_threads(threads)

    def _run(self, job: Job) -> Outcome:
        def send(update: Update) -> None:
            try:
                self.check()
                pruned = job.listen(update)
            except Exception as error:
                raise _Leave(update.seconds, error) from None
            if pruned:
                raise _Leave(update.seconds)

        device = torch.device("cuda" if self.resources.gpus else "cpu")
        threads = max(1, int(self.resources.cpus))
        try:
            with _alarm(job.timeout) as alive:
                return build(job.stages, self.cache, device, threads, send, alive)
        except _Leave as leave:
            if leave.error is not None:
                raise leave.error from None
            return Outcome(seconds=leave.seconds, pruned=True)


@contextmanager
def _alarm(timeout: float | None) -> Iterator[Callable[[], None]]:
    """Yields a function that puts the alarm off. Only the main thread can have one."""
    if timeout is None or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return

    def ring(*_: object) -> None:
        raise CgsweepError(hung(timeout))

    def put_off() -> None:
        signal.setitimer(signal.ITIMER_REAL, min(timeout, 1e8) + 1)

    before = signal.signal(signal.SIGALRM, ring)
    try:
        yield put_off
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
