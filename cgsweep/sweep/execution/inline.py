"""The executor that runs one job at a time in the driver's own process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cgsweep.cache.cache import Cache
from cgsweep.core.errors import CgsweepError
from cgsweep.sweep.execution.lease import SweepStopped
from cgsweep.sweep.execution.resources import TrialResources
from cgsweep.sweep.execution.worker import Job, JobResult, JobUpdate, build_stages, describe_timeout


class _StopJob(BaseException):
    """Carries an error of the driver past the handler of the job's own errors."""

    def __init__(self, error: Exception):
        self.error = error


@dataclass(frozen=True)
class InlineExecutor:
    cache: Cache
    resources: TrialResources
    raise_if_stopped: Callable[[], None]

    def submit(self, job: Job) -> None:
        result = self._run(job)
        if result.fault in (None, "job"):
            job.on_result(result)
        if result.fault:
            raise SweepStopped(
                "interrupted",
                f"{result.error} This process cannot use its GPU any more. Resume the sweep from "
                "a new one.",
            )

    def has_free_slot(self) -> bool:
        return True

    def spare_slots(self) -> int:
        return 0

    def wait(self, until: Callable[[], bool]) -> None:
        assert until(), "every job has ended by the time `submit` returns"

    def _run(self, job: Job) -> JobResult:
        def send(update: JobUpdate) -> None:
            try:
                self.raise_if_stopped()
                job.on_update(update)
            except Exception as error:
                raise _StopJob(error) from None

        gpu, threads = bool(self.resources.gpus), max(1, int(self.resources.cpus))
        try:
            with _alarm(job.work.timeout) as reset_timeout:
                return build_stages(job.work, self.cache, gpu, threads, send, reset_timeout)
        except _StopJob as stop:
            raise stop.error from None


@contextmanager
def _alarm(timeout: float | None) -> Iterator[Callable[[], None]]:
    """Yield a function that restarts the timeout. Only the main thread can have an alarm."""
    if timeout is None or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return

    def on_alarm(*_: object) -> None:
        raise CgsweepError(describe_timeout(timeout))

    def restart() -> None:
        signal.setitimer(signal.ITIMER_REAL, min(timeout, 1e8) + 1)

    before = signal.signal(signal.SIGALRM, on_alarm)
    try:
        yield restart
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
