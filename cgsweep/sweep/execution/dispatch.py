"""Follows each job from the queue to its end on Ray, and runs it again after a fault."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from cgsweep.core.frozen import Frozen
from cgsweep.sweep.execution.capacity import Capacity
from cgsweep.sweep.execution.gpu_faults import MAX_FAILED_NODES, BadGpus, Fault, Place
from cgsweep.sweep.execution.lease import SweepStopped
from cgsweep.sweep.execution.resources import TrialResources
from cgsweep.sweep.execution.worker import Job, JobResult, JobUpdate, Load, Work, describe_timeout

MAX_WORKER_DEATHS = 3
"""A job fails once this many workers have died under it on nodes that are still up."""
MAX_LOSSES = 10
"""It also fails once it has lost this many workers in any way, with no progress in between."""
IDLE_SECONDS = 60
"""On a cluster, an idle actor is ended after this long, so that its node can go."""
START_SECONDS = 30
"""A job that has not started after this long is taken to wait for resources."""
REPLACEMENT_SECONDS = 600
"""How long an autoscaler gets to bring a good GPU, once all are bad."""


class Assignment(Frozen):
    """The terms on which a worker runs a job."""

    resources: TrialResources
    slots: int
    """The number of slots whose cores the job may use, as far as they are on its node."""
    bad_gpus: tuple[Place, ...]
    prefers_gpu: bool
    """Whether the job would have a GPU if the cluster offered any."""


class Report(Frozen):
    """A worker's message about its job."""

    place: Place
    updates: tuple[JobUpdate, ...] = ()
    result: JobResult | None = None
    holding: bool = False
    """Whether the worker has given the job up, and only keeps others off its GPU."""


@dataclass(eq=False)
class _Submitted:
    job: Job
    seconds: float = 0.0
    """The time of all attempts so far."""
    deaths: list[str] = field(default_factory=list)
    """The node of each worker that died under it."""
    losses: int = 0
    furthest_step: int = -1


@dataclass
class _Attempt:
    submitted: _Submitted
    gpus: float
    seconds_before: float
    sent_at: float
    place: Place | None = None
    updated_at: float = math.inf
    """Infinite until the job starts: time spent queued does not count toward the timeout."""


@dataclass
class Dispatcher:
    """Each attempt at a job is one Tune trial. This class makes no call to Ray."""

    capacity: Capacity
    log: logging.Logger
    idle_seconds: float = math.inf
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self.bad_gpus = BadGpus()
        self._queued: deque[_Submitted] = deque()
        self._attempts: dict[str, _Attempt] = {}
        self._idle_since: list[float] = []
        self._most_at_once, self._just_freed = 0, False
        self._announced: TrialResources | None = None
        self._had_gpus_at = self.clock()
        self.capacity.refresh()

    def submit(self, job: Job) -> None:
        self._queued.append(_Submitted(job))

    def has_free_slot(self) -> bool:
        return len(self._queued) + len(self._attempts) < self.capacity.slots

    def spare_slots(self) -> int:
        return max(0, self.capacity.share - len(self._queued) - len(self._attempts))

    def next_work(self, trial_id: str) -> tuple[Work, Assignment] | None:
        """Return what a new Tune trial should do, or None if there is nothing to start."""
        capacity, just_freed, self._just_freed = self.capacity, self._just_freed, False
        # Tune would give a free actor to the newest trial, ahead of those that wait for a node.
        limit = max(1, capacity.share) if just_freed else capacity.slots
        if not self._queued or len(self._attempts) >= limit or capacity.is_undecided:
            return None
        submitted, resources = self._queued.popleft(), capacity.resources
        if resources != self._announced:
            self._announced = resources
            self.log.info(f"Each trial gets {resources}.")
        attempt = _Attempt(submitted, resources.gpus, submitted.seconds, self.clock())
        self._attempts[trial_id] = attempt
        self._most_at_once = max(self._most_at_once, len(self._attempts))
        del self._idle_since[-1:]
        return submitted.job.work, Assignment(
            resources=resources,
            slots=capacity.slots if submitted.job.alone else 1,
            bad_gpus=tuple(self.bad_gpus.errors),
            prefers_gpu=capacity.spec.gpus_per_trial is None,
        )

    def on_report(self, trial_id: str, report: Report) -> bool:
        """Return whether the Tune trial goes on. One that holds a bad GPU does."""
        if attempt := self._attempts.get(trial_id):
            # A job that waited for a node may get a GPU that was set aside meanwhile.
            gives_way = report.holding or (
                attempt.place is None and report.place in self.bad_gpus.errors
            )
            attempt.place, attempt.updated_at = report.place, self.clock()
            for update in report.updates:
                self._pass_on(attempt, update)
            if report.result:
                self._on_result(self._attempts.pop(trial_id), report.place, report.result)
            # A job on CPUs moves to the GPUs that have come since.
            elif gives_way or attempt.gpus != self.capacity.resources.gpus:
                self._queued.appendleft(self._attempts.pop(trial_id).submitted)
            else:
                return True
        return report.holding and report.place in self.bad_gpus.errors

    def on_worker_death(self, trial_id: str, cause: BaseException | None) -> None:
        if (attempt := self._attempts.pop(trial_id, None)) is None:
            return
        self.capacity.refresh(self.bad_gpus.errors)
        place, submitted, hang = attempt.place, attempt.submitted, self._describe_hang(attempt)
        if hang and place and place.gpu and self._set_aside(place, submitted, "hang", hang):
            return
        if reason := hang or self._reason_to_give_up(attempt):
            result = JobResult(seconds=submitted.seconds, error=reason, traceback=str(cause))
            submitted.job.on_result(result)
            return
        if place:
            self.log.info(f"A worker on {place} was lost. Its job runs again.")
        self._queued.appendleft(submitted)

    def check_cluster(self) -> None:
        """Take in the nodes that came or left. Raise if only bad GPUs remain."""
        capacity, bad = self.capacity, self.bad_gpus
        capacity.refresh(bad.errors)
        if capacity.gpus or not capacity.bad_nodes:
            self._had_gpus_at = self.clock()
            return
        is_patient = self.clock() - self._had_gpus_at < REPLACEMENT_SECONDS
        if capacity.autoscaling and capacity.bad_nodes < MAX_FAILED_NODES and is_patient:
            return
        if not bad.retry_suspects():
            place, error = list(bad.errors.items())[-1]
            reason = f"No good GPU is left. The last to fail was {place}: {error.rstrip('.')}."
            raise SweepStopped("interrupted", f"{reason} Repair or replace the GPUs, and resume.")
        capacity.refresh(bad.errors)

    def idle_actors(self) -> int:
        """Return how many idle actors to keep."""
        now = self.clock()
        self._idle_since = [at for at in self._idle_since if now - at < self.idle_seconds]
        return max(0, min(len(self._idle_since), self.capacity.slots - len(self._attempts)))

    def load(self) -> Load:
        capacity, attempts = self.capacity, self._attempts.values()
        places = {attempt.place for attempt in attempts if attempt.place}
        busy = sum(x.gpu is not None and x not in self.bad_gpus.errors for x in places)
        is_late = any(self.clock() - attempt.sent_at > START_SECONDS for attempt in attempts)
        lacking = None
        if capacity.is_undecided:
            lacking = "any worker"
        elif not (places or capacity.share):
            lacking = f"a worker with {capacity.resources}"
        elif not places and is_late:
            lacking = "a worker that is busy or still starting"
        return Load(gpus=max(capacity.gpus, busy), gpus_busy=busy, lacking=lacking)

    def _pass_on(self, attempt: _Attempt, update: JobUpdate) -> None:
        submitted = attempt.submitted
        submitted.seconds = attempt.seconds_before + update.seconds
        if update.point and update.point.step > submitted.furthest_step:
            submitted.furthest_step, submitted.losses = update.point.step, 0
        submitted.job.on_update(update.but(seconds=submitted.seconds))

    def _on_result(self, attempt: _Attempt, place: Place, result: JobResult) -> None:
        submitted = attempt.submitted
        submitted.seconds = attempt.seconds_before + result.seconds
        if result.fault is None:
            self.bad_gpus.clear(place, submitted)
            self._idle_since.append(self.clock())
            self._just_freed = True
        elif self._set_aside(place, submitted, result.fault, result.error or ""):
            return
        submitted.job.on_result(result.but(seconds=submitted.seconds, node=place.address))

    def _set_aside(self, place: Place, submitted: _Submitted, fault: Fault, error: str) -> bool:
        """Queue a job again if its GPU may be at fault, and return whether it is queued."""
        if not self.bad_gpus.blame(place, submitted, fault, error):
            return False
        self.log.warning(f"{place} is set aside, and its job runs again. {error}")
        self._queued.appendleft(submitted)
        self.capacity.refresh(self.bad_gpus.errors)
        return True

    def _describe_hang(self, attempt: _Attempt) -> str | None:
        """Return the error of a worker that its timeout ended, and None for any other death."""
        timeout, quiet = attempt.submitted.job.work.timeout, self.clock() - attempt.updated_at
        is_up = attempt.place and any(x.id == attempt.place.node_id for x in self.capacity.nodes)
        return describe_timeout(timeout) if is_up and timeout and quiet > timeout else None

    def _reason_to_give_up(self, attempt: _Attempt) -> str | None:
        """Count a dead worker against its job, and say why the job must fail, if it must."""
        submitted, alive = attempt.submitted, {node.id for node in self.capacity.nodes}
        submitted.losses += 1
        if attempt.place:
            submitted.deaths.append(attempt.place.node_id)
        # Ray may report a worker's death before its node's, so earlier deaths are judged anew.
        if (deaths := sum(node in alive for node in submitted.deaths)) >= MAX_WORKER_DEATHS:
            return (
                f"The trial's worker died {deaths} times, most likely for lack of memory. "
                "Lower micro_batch or --image-size, or run fewer trials at once."
            )
        # Tune finds out that an idle actor has died only by giving it a job.
        if submitted.losses >= MAX_LOSSES + self._most_at_once:
            return (
                f"The trial lost {submitted.losses} workers in a row without making progress. "
                "The log has the last cause. Check whether the nodes run out of memory."
            )
        return None
