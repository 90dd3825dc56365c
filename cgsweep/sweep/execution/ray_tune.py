"""The executor that runs jobs as Ray Tune trials. Tune's own state is never restored from."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.execution.tune_controller import TuneController
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from cgsweep.cache.cache import Cache
from cgsweep.sweep.execution.jobs import Flow, Job, Outcome, Update, hung
from cgsweep.sweep.execution.ray_worker import pack, run_trial
from cgsweep.sweep.execution.resources import TrialResources

WORKER_DEATHS = 3
"""A job fails once this many workers have died under it."""
_reuse_actor = TuneController._maybe_reuse_cached_actor


def _reuse_unless_starting(controller: Any, trial: Any) -> bool:
    """Tune ends a trial's starting actor as soon as another is free. Trials that are shorter than
    an actor's start would then all run on the first one."""
    own = controller._trial_to_actor.get(trial)
    if own is not None and controller._actor_manager.is_actor_started(own):
        return trial in controller._resetting_trials
    return bool(_reuse_actor(controller, trial))


TuneController._maybe_reuse_cached_actor = _reuse_unless_starting


@dataclass(frozen=True)
class RayExecutor:
    cache: Cache
    resources: TrialResources
    check: Callable[[], None]
    slots: Callable[[], int]
    bulky: Sequence[object]
    scratch: Path

    def run(self, flow: Flow[None]) -> None:
        relay = _Relay(self, flow)
        trainable = tune.with_parameters(run_trial, cache=self.cache, bulky=self.bulky)
        resources = {"cpu": self.resources.cpus, "gpu": self.resources.gpus}
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(relay),
                scheduler=_Scheduler(relay),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(self.scratch), stop=_Stopper(relay), verbose=0
            ),
        ).fit()
        if relay.error is not None:
            raise relay.error


@dataclass
class _Attempt:
    job: Job
    deaths: int = 0
    seconds: float = 0.0
    heard_at: float = math.inf
    """Waiting for a worker is no silence of the job's."""


class _Relay:
    """Joins a flow to Tune's three hooks. An error is kept, and ends the run in good order."""

    def __init__(self, executor: RayExecutor, flow: Flow[None]):
        self.executor, self.flow = executor, flow
        self.running: dict[str, _Attempt] = {}
        self.again: deque[_Attempt] = deque()
        self.error: Exception | None = None

    def __reduce__(self) -> Any:
        # Tune pickles its hooks into snapshots that nothing reads.
        return object, ()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        with self.guarded():
            slots = self.executor.slots()
            if self.error is None and len(self.running) >= slots:
                return None
            if self.error is None:
                if self.again:
                    return self._start(trial_id, self.again.popleft(), slots)
                with suppress(StopIteration):
                    job = next(self.flow)
                    return None if job is None else self._start(trial_id, _Attempt(job), slots)
        return Searcher.FINISHED

    def hear(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether the trial goes on."""
        with self.guarded():
            if (attempt := self.running.get(trial_id)) is None or self.error is not None:
                return False
            if "outcome" in result:
                outcome = Outcome.model_validate_json(result["outcome"])
            else:
                update = Update.model_validate_json(result["update"])
                attempt.seconds, attempt.heard_at = update.seconds, time.monotonic()
                if not attempt.job.listen(update):
                    return True
                outcome = Outcome(seconds=update.seconds, pruned=True, node=result.get("node_ip"))
            self.running.pop(trial_id).job.finish(outcome)
        return False

    def died(self, trial_id: str, cause: BaseException | None) -> None:
        with self.guarded():
            if (attempt := self.running.pop(trial_id, None)) is None:
                return
            attempt.deaths += 1
            timeout, silent = attempt.job.timeout, time.monotonic() - attempt.heard_at
            if timeout is not None and silent > timeout + 1:
                reason = hung(timeout)
            elif attempt.deaths >= WORKER_DEATHS:
                reason = (
                    f"The trial's worker died {WORKER_DEATHS} times, most likely for lack of "
                    "memory. Lower micro_batch or --image-size, or run fewer trials at once."
                )
            else:
                self.again.append(attempt)
                return
            attempt.job.finish(Outcome(seconds=attempt.seconds, error=reason, traceback=str(cause)))

    def _start(self, trial_id: str, attempt: _Attempt, slots: int) -> dict[str, Any]:
        self.running[trial_id], attempt.heard_at = attempt, math.inf
        job, cpus = attempt.job, self.executor.resources.cpus
        return {
            "stages": pack(job.stages, self.executor.bulky),
            "threads": max(1, int(cpus * slots if job.alone else cpus)),
            "timeout": job.timeout,
        }


class _Searcher(Searcher):
    def __init__(self, relay: _Relay):
        super().__init__()
        self.relay = relay

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        return self.relay.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The scheduler has seen all that this would."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    def __init__(self, relay: _Relay):
        super().__init__()
        self.relay = relay
        self._idle = 0

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        goes_on = self.relay.hear(trial.trial_id, result)
        self._keep_idle_actors(tune_controller, trial)
        return self.CONTINUE if goes_on else self.STOP

    def _keep_idle_actors(self, tune_controller: Any, trial: Any) -> None:
        """Tune keeps one. Between phases it would end the others, and each costs 5 s to start."""
        with self.relay.guarded():
            idle = max(0, self.relay.executor.slots() - len(self.relay.running))
            key = trial.placement_group_factory
            tune_controller._actor_cache.increase_max(key, idle - self._idle)
            self._idle = idle

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        self.relay.died(trial.trial_id, trial.get_error())


class _Stopper(tune.Stopper):
    def __init__(self, relay: _Relay):
        self.relay = relay

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        with self.relay.guarded():
            self.relay.executor.check()
        return self.relay.error is not None
