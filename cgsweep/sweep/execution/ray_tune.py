"""The executor that runs each job as a Ray Tune trial."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune

from cgsweep.cache.cache import Cache
from cgsweep.sweep.execution.jobs import Job, JobResult, JobUpdate
from cgsweep.sweep.execution.ray_hooks import TuneThread
from cgsweep.sweep.execution.ray_worker import run_trial, trial_config
from cgsweep.sweep.execution.resources import TrialResources
from cgsweep.sweep.execution.worker import describe_timeout

MAX_WORKER_DEATHS = 3
"""A job fails once this many workers have died while running it."""


@dataclass
class _Submitted:
    job: Job
    deaths: int = 0
    seconds: float = 0.0
    updated_at: float = math.inf
    """Infinite until the job starts: time spent queued does not count toward the timeout."""


class RayExecutor:
    """Runs jobs until it is closed.

    Args:
        cache: Where workers build.
        resources: What each job asks of Ray.
        raise_if_stopped: Raises when the sweep must stop.
        slots: Gives the number of jobs that may run at once. It changes with the cluster.
        shared: Large objects that many jobs refer to, which are sent to each worker once.
        scratch: A folder for Tune's logs.
    """

    def __init__(
        self,
        cache: Cache,
        resources: TrialResources,
        raise_if_stopped: Callable[[], None],
        slots: Callable[[], int],
        shared: Sequence[object],
        scratch: Path,
    ):
        self._resources, self._slots, self._shared = resources, slots, shared
        self._raise_if_stopped = raise_if_stopped
        self._queued: deque[_Submitted] = deque()
        self._running: dict[str, _Submitted] = {}
        trainable = tune.with_parameters(run_trial, cache=cache, shared=shared)
        trainable = tune.with_resources(trainable, {"cpu": resources.cpus, "gpu": resources.gpus})
        self._tune = TuneThread(trainable, self, scratch)

    def close(self) -> None:
        self._tune.close()

    def submit(self, job: Job) -> None:
        self._queued.append(_Submitted(job))

    def has_free_slot(self) -> bool:
        return len(self._queued) + len(self._running) < self._slots()

    def wait(self, until: Callable[[], bool]) -> None:
        while not until():
            self._raise_if_stopped()
            self._tune.handle_event()

    def next_config(self, trial_id: str) -> dict[str, Any] | None:
        """Return the configuration of a new Tune trial, or None if there is nothing to start."""
        slots = self._slots()
        if not self._queued or len(self._running) >= slots:
            return None
        job = self._running.setdefault(trial_id, self._queued.popleft()).job
        cpus = self._resources.cpus * slots if job.alone else self._resources.cpus
        return trial_config(job.work, max(1, int(cpus)), self._shared)

    def on_report(self, trial_id: str, report: dict[str, Any]) -> tuple[bool, int]:
        """Return whether the trial continues, and how many actors are then idle."""
        submitted = self._running.get(trial_id)
        if submitted and (result := self._result_of(submitted, report)):
            del self._running[trial_id]
            submitted.job.on_result(result)
        return trial_id in self._running, max(0, self._slots() - len(self._running))

    def on_worker_death(self, trial_id: str, cause: BaseException | None) -> None:
        if (submitted := self._running.pop(trial_id, None)) is None:
            return
        job, deaths = submitted.job, submitted.deaths + 1
        timeout = job.work.timeout
        if timeout is not None and time.monotonic() - submitted.updated_at > timeout + 1:
            reason = describe_timeout(timeout)
        elif deaths >= MAX_WORKER_DEATHS:
            reason = (
                f"The trial's worker died {deaths} times, most likely for lack of memory. "
                "Lower micro_batch or --image-size, or run fewer trials at once."
            )
        else:
            self._queued.appendleft(_Submitted(job, deaths, submitted.seconds))
            return
        job.on_result(JobResult(seconds=submitted.seconds, error=reason, traceback=str(cause)))

    def _result_of(self, submitted: _Submitted, report: dict[str, Any]) -> JobResult | None:
        """Return the job's result if this report ends it, by finishing or by being pruned."""
        if "result" in report:
            return JobResult.model_validate_json(report["result"])
        update = JobUpdate.model_validate_json(report["update"])
        submitted.seconds, submitted.updated_at = update.seconds, time.monotonic()
        if submitted.job.on_update(update):
            return JobResult(seconds=update.seconds, pruned=True, node=report.get("node_ip"))
        return None
