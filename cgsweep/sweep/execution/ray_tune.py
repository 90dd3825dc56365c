"""The executor that runs each job as a Ray Tune trial.

`Tuner.fit` blocks, so it runs in a thread of its own. Its hooks hand each event to the driver's
thread and wait for the answer, so the driver's code never runs in two threads.
"""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cgsweep.cache.cache import Cache
from cgsweep.sweep.execution.ray_internals import adjust_idle_actor_limit, has_launched_actor
from cgsweep.sweep.execution.ray_worker import PluginImport, run_trial, trial_config
from cgsweep.sweep.execution.resources import TrialResources
from cgsweep.sweep.execution.worker import Job, JobResult, JobUpdate, describe_timeout
from cgsweep.system.plugin_files import active_plugins

MAX_WORKER_DEATHS = 3
"""A job fails once this many workers have died while running it."""
T = TypeVar("T")


@dataclass
class _Submitted:
    job: Job
    deaths: int = 0
    seconds: float = 0.0
    updated_at: float = math.inf
    """Infinite until the job starts: time spent queued does not count toward the timeout."""


@dataclass(eq=False)
class RayExecutor:
    """Runs one Tuner until it is closed. Its state is never restored: the database has it all."""

    cache: Cache
    resources: TrialResources
    raise_if_stopped: Callable[[], None]
    slots: Callable[[], int]
    """Gives the number of jobs that may run at once. It changes with the cluster."""
    shared: Sequence[object]
    """Large objects that many jobs refer to, which are sent to each worker once."""
    scratch: Path
    while_worker_starts: Callable[[], None]
    """Called once, in the seconds that the first worker spends on its imports."""

    def __post_init__(self) -> None:
        self.closing = False
        self.shared = (PluginImport(active_plugins()), *self.shared)
        self._queued: deque[_Submitted] = deque()
        self._running: dict[str, _Submitted] = {}
        self._calls = queue.SimpleQueue[tuple[Callable[[], Any], Any, Future[Any]]]()
        self._error: BaseException = RuntimeError("Ray Tune stopped by itself.")
        resources = {"cpu": self.resources.cpus, "gpu": self.resources.gpus}
        trainable = tune.with_parameters(run_trial, cache=self.cache, shared=self.shared)
        tune_config = tune.TuneConfig(
            search_alg=_Searcher(self),
            scheduler=_Scheduler(self),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        run_config = tune.RunConfig(storage_path=str(self.scratch), stop=_Stopper(self), verbose=0)
        trainable = tune.with_resources(trainable, resources)
        tuner = tune.Tuner(trainable, tune_config=tune_config, run_config=run_config)
        self._thread = threading.Thread(target=self._fit, args=[tuner], daemon=True)
        self._thread.start()

    def __reduce__(self) -> Any:
        # Tune pickles its hooks into snapshots that nothing reads.
        return object, ()

    def close(self) -> None:
        self.closing = True
        while self._thread.is_alive():
            self._answer_tune(timeout=0.02)

    def submit(self, job: Job) -> None:
        self._queued.append(_Submitted(job))

    def has_free_slot(self) -> bool:
        return len(self._queued) + len(self._running) < self.slots()

    def wait(self, until: Callable[[], bool]) -> None:
        while not until():
            self.raise_if_stopped()
            self._answer_tune(timeout=0.3)

    def call_in_driver(self, function: Callable[[], T], fallback: T) -> T:
        """Run a function in the driver's thread. Return `fallback` if it raises or Tune closes."""
        answer: Future[T] = Future()
        self._calls.put((function, fallback, answer))
        return answer.result()

    def next_config(self, trial_id: str) -> dict[str, Any] | None:
        """Return the configuration of a new Tune trial, or None if there is nothing to start."""
        slots = self.slots()
        if not self._queued or len(self._running) >= slots:
            return None
        job = self._running.setdefault(trial_id, self._queued.popleft()).job
        cpus = self.resources.cpus * slots if job.alone else self.resources.cpus
        return trial_config(job.work, max(1, int(cpus)), self.shared)

    def on_report(self, trial_id: str, report: dict[str, Any]) -> tuple[bool, int]:
        """Return whether the trial continues, and how many actors are then idle."""
        submitted = self._running.get(trial_id)
        if submitted and (result := self._result_of(submitted, report)):
            del self._running[trial_id]
            submitted.job.on_result(result)
        return trial_id in self._running, max(0, self.slots() - len(self._running))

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
        """Return the job's result if this report ends it, and otherwise pass the update on."""
        if "result" in report:
            return JobResult.model_validate_json(report["result"])
        update = JobUpdate.model_validate_json(report["update"])
        submitted.seconds, submitted.updated_at = update.seconds, time.monotonic()
        submitted.job.on_update(update)
        return None

    def _answer_tune(self, timeout: float) -> None:
        try:
            function, value, answer = self._calls.get(timeout=timeout)
        except queue.Empty:
            if not (self.closing or self._thread.is_alive()):
                raise self._error from None
            return
        try:
            value = value if self.closing else function()
        finally:
            answer.set_result(value)

    def _fit(self, tuner: tune.Tuner) -> None:
        try:
            tuner.fit()
        except BaseException as error:
            self._error = error


class _Searcher(Searcher):
    def __init__(self, executor: RayExecutor):
        super().__init__()
        self._executor = executor

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        return self._executor.call_in_driver(
            lambda: self._executor.next_config(trial_id), Searcher.FINISHED
        )

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: the scheduler has seen the same event."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    def __init__(self, executor: RayExecutor):
        super().__init__()
        self._executor, self._idle, self._launched = executor, 0, False

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Choose none, so that Tune gives a free actor to a trial that has no actor yet.

        A chosen trial would get the free actor even while its own is starting, and Tune would end
        that one. Trials that are shorter than an actor's start would then all run on one actor.
        """
        if not self._launched and has_launched_actor(tune_controller):
            self._launched = True
            self._executor.call_in_driver(self._executor.while_worker_starts, None)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        continues, idle = self._executor.call_in_driver(
            lambda: self._executor.on_report(trial.trial_id, result), (False, 0)
        )
        adjust_idle_actor_limit(tune_controller, trial, idle - self._idle)
        self._idle = idle
        return self.CONTINUE if continues else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self._executor.call_in_driver(
            lambda: self._executor.on_worker_death(trial.trial_id, trial.get_error()), None
        )


class _Stopper(tune.Stopper):
    def __init__(self, executor: RayExecutor):
        self._executor = executor

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._executor.closing
