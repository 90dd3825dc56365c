"""Connects Ray Tune's public extension points to the driver.

`Tuner.fit` blocks, so it runs in a thread of its own. Its hooks hand each event to the driver's
thread and wait for the answer, so the driver's code never runs in two threads.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cgsweep.sweep.execution.ray_internals import adjust_idle_actor_limit

if TYPE_CHECKING:
    from cgsweep.sweep.execution.ray_tune import RayExecutor

T = TypeVar("T")


class TuneThread:
    """Runs one Tuner. Its state is never restored: the database says what is left to do."""

    def __init__(self, trainable: Any, executor: "RayExecutor", scratch: Path):
        self.executor, self.closing = executor, False
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Any, Future[Any]]]
        self._calls = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(self),
                scheduler=_Scheduler(self),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch), stop=_Stopper(self), verbose=0),
        )
        self._thread = threading.Thread(target=self._fit, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self.closing = True
        while self._thread.is_alive():
            self.handle_event(timeout=0.02)

    def __reduce__(self) -> Any:
        # Tune pickles its hooks into snapshots that nothing reads.
        return object, ()

    def call_driver(self, function: Callable[[], T], fallback: T) -> T:
        """Run a function in the driver's thread, and return its result.

        Tune's hooks call this. They get `fallback` if the function raises or Tune is closing.
        """
        answer: Future[T] = Future()
        self._calls.put((function, fallback, answer))
        return answer.result()

    def handle_event(self, timeout: float = 0.3) -> None:
        """Answer one call from Tune, if one comes in time. The driver's thread calls this."""
        try:
            function, value, answer = self._calls.get(timeout=timeout)
        except queue.Empty:
            if not (self.closing or self._thread.is_alive()):
                raise self._error or RuntimeError("Ray Tune stopped by itself.") from None
            return
        try:
            value = value if self.closing else function()
        finally:
            answer.set_result(value)

    def _fit(self) -> None:
        try:
            self._tuner.fit()
        except BaseException as error:
            self._error = error


class _Searcher(Searcher):
    def __init__(self, thread: TuneThread):
        super().__init__()
        self._thread = thread

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        return self._thread.call_driver(
            lambda: self._thread.executor.next_config(trial_id), Searcher.FINISHED
        )

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: the scheduler has seen the same event."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    def __init__(self, thread: TuneThread):
        super().__init__()
        self._thread, self._idle = thread, 0

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Choose none, so that Tune gives a free actor to a trial that has no actor yet.

        A chosen trial would get the free actor even while its own is starting, and Tune would end
        that one. Trials that are shorter than an actor's start would then all run on one actor.
        """

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        continues, idle = self._thread.call_driver(
            lambda: self._thread.executor.on_report(trial.trial_id, result), (False, 0)
        )
        adjust_idle_actor_limit(tune_controller, trial, idle - self._idle)
        self._idle = idle
        return self.CONTINUE if continues else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self._thread.call_driver(
            lambda: self._thread.executor.on_worker_death(trial.trial_id, trial.get_error()), None
        )


class _Stopper(tune.Stopper):
    def __init__(self, thread: TuneThread):
        self._thread = thread

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._thread.closing
