"""The executor that runs each job as a Ray Tune trial.

`Tuner.fit` blocks, so it runs in a thread of its own. Its hooks hand each event to the driver's
thread and wait for the answer, so the driver's code never runs in two threads.
"""

import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from cgsweep.cache.cache import Cache
from cgsweep.sweep.execution.dispatch import Dispatcher, Report
from cgsweep.sweep.execution.ray_internals import (
    adjust_idle_actor_limit,
    has_launched_actor,
    treat_memory_kills_as_deaths,
)
from cgsweep.sweep.execution.ray_worker import (
    PluginImport,
    SharedObjects,
    run_trial,
    trial_config,
    trial_request,
)
from cgsweep.sweep.execution.worker import Job, Load
from cgsweep.system.plugin_files import active_plugins

_CHECK_SECONDS = 1.0
T = TypeVar("T")


@dataclass(eq=False)
class RayExecutor:
    """Runs one Tuner until it is closed. Its state is never restored: the database has it all."""

    cache: Cache
    dispatcher: Dispatcher
    raise_if_stopped: Callable[[], None]
    show_load: Callable[[Load], None]
    shared: Sequence[object]
    """Large objects that many jobs refer to, which are sent to each worker once."""
    scratch: Path
    while_worker_starts: Callable[[], None]
    """Called once, in the seconds that the first worker spends on its imports."""

    def __post_init__(self) -> None:
        self.closing = False
        self.idle_actors = Counter[tune.PlacementGroupFactory]()
        """The number of idle actors to keep. Only those that the next job can use are kept."""
        self.shared = (PluginImport(active_plugins()), *self.shared)
        self._request: tune.PlacementGroupFactory | None = None
        self._sought: dict[str, PlacementGroup] = {}
        self._checked_at = 0.0
        self._calls = queue.SimpleQueue[tuple[Callable[[], Any], Any, Future[Any]]]()
        self._error: BaseException = RuntimeError("Ray Tune stopped by itself.")
        shared = SharedObjects.put(self.shared)
        trainable = tune.with_parameters(run_trial, cache=self.cache, shared=shared)
        tune_config = tune.TuneConfig(
            search_alg=_Searcher(self),
            scheduler=_Scheduler(self),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        run_config = tune.RunConfig(storage_path=str(self.scratch), stop=_Stopper(self), verbose=0)
        trainable = tune.with_resources(trainable, trial_request)
        treat_memory_kills_as_deaths()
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
        self._seek(set())

    def submit(self, job: Job) -> None:
        self.dispatcher.submit(job)

    def has_free_slot(self) -> bool:
        return self.dispatcher.has_free_slot()

    def spare_slots(self) -> int:
        return self.dispatcher.spare_slots()

    def wait(self, until: Callable[[], bool]) -> None:
        while not until():
            self.raise_if_stopped()
            if time.monotonic() - self._checked_at > _CHECK_SECONDS:
                self.dispatcher.check_cluster()
                self._seek(self.dispatcher.capacity.sought())
                self.show_load(self.dispatcher.load())
                self._checked_at = time.monotonic()
            self._answer_tune(timeout=0.3)
        if not (load := self.dispatcher.load()).gpus_busy:  # The driver may now work by itself.
            self.show_load(load)

    def call_in_driver(self, function: Callable[[], T], fallback: T) -> T:
        """Run a function in the driver's thread. Return `fallback` if it raises or Tune closes."""
        answer: Future[T] = Future()
        self._calls.put((function, fallback, answer))
        return answer.result()

    def next_config(self, trial_id: str) -> dict[str, Any] | None:
        """Return the configuration of a new Tune trial, or None if there is nothing to start."""
        config = None
        if assigned := self.dispatcher.next_work(trial_id):
            config = trial_config(*assigned, self.shared)
            self._request = trial_request(config)
        self._count_idle_actors()
        return config

    def on_report(self, trial_id: str, report: str) -> bool:
        """Return whether the Tune trial goes on."""
        continues = self.dispatcher.on_report(trial_id, Report.model_validate_json(report))
        self._count_idle_actors()
        return continues

    def _count_idle_actors(self) -> None:
        if self._request:
            self.idle_actors = Counter({self._request: self.dispatcher.idle_actors()})

    def _seek(self, resources: set[str]) -> None:
        """Keep a request open for one unit of each of these resources, and for no other."""
        for name in self._sought.keys() - resources:
            remove_placement_group(self._sought.pop(name))
        for name in resources - self._sought.keys():
            self._sought[name] = placement_group([{name: 1}])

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
        self._executor, self._launched = executor, False
        self._idle = Counter[tune.PlacementGroupFactory]()

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Choose none, so that Tune gives a free actor to a trial that has no actor yet.

        A chosen trial would get the free actor even while its own is starting, and Tune would end
        that one. Trials that are shorter than an actor's start would then all run on one actor.
        """
        self._limit_idle_actors(tune_controller)
        if not self._launched and has_launched_actor(tune_controller):
            self._launched = True
            self._executor.call_in_driver(self._executor.while_worker_starts, None)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        continues = self._executor.call_in_driver(
            lambda: self._executor.on_report(trial.trial_id, result["report"]), False
        )
        self._limit_idle_actors(tune_controller)
        return self.CONTINUE if continues else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        on_death = self._executor.dispatcher.on_worker_death
        self._executor.call_in_driver(lambda: on_death(trial.trial_id, trial.get_error()), None)

    def _limit_idle_actors(self, tune_controller: Any) -> None:
        before, self._idle = self._idle, self._executor.idle_actors
        for request in before.keys() | self._idle.keys():
            adjust_idle_actor_limit(tune_controller, request, self._idle[request] - before[request])


class _Stopper(tune.Stopper):
    def __init__(self, executor: RayExecutor):
        self._executor = executor

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._executor.closing
