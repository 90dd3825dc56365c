"""What the phases of a running sweep share: its records, its status line and its executor."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from cgsweep.cache.cache import CacheEntry
from cgsweep.cache.shared import open_cache
from cgsweep.core.errors import DamagedError
from cgsweep.core.records import Activity, Phase, Plan, Trial, trial_name
from cgsweep.core.space import Params
from cgsweep.data.dataset import Caveat, Dataset
from cgsweep.stages.stage import Stage
from cgsweep.store.store import Store
from cgsweep.store.writer import SweepLog, SweepWriter
from cgsweep.sweep.execution.lease import Lease, SweepStopped
from cgsweep.sweep.execution.worker import Executor, Job, JobResult, JobUpdate, Load, Work
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.mlflow_sync import MlflowSync
from cgsweep.sweep.search.auto import CLEAR_GAIN, is_finetune
from cgsweep.sweep.tasks import make_planner

_SHOW_SECONDS = 1.0


class SweepRun:
    def __init__(
        self, store: Store, lease: Lease, id: str, start_executor: Callable[["SweepRun"], Executor]
    ):
        self.store, self.id = store, id
        self.writer = lease.writer = SweepWriter(store.database, id, lease.token)
        self.log, self.notes = SweepLog(store.database, id, lease.token), list[str]()
        self.mlflow = MlflowSync(store, self.writer, self.log)
        self.raise_if_stopped, self._start_executor = lease.raise_if_stopped, start_executor
        self.in_flight: set[int] = set()
        """The numbers of the trials that are queued or running."""
        self._prepared: set[str] = set()
        self._executor: Executor | None = None
        self._activity: Activity | None = None
        self._load, self._shown_at = Load(), 0.0

    @cached_property
    def plan(self) -> Plan:
        """A sweep has none while its driver checks the launch."""
        return self.store.plan(self.id)

    def load(self, loader: Loader) -> Dataset:
        """Load the sweep, and return its data. This object never keeps the test labels."""
        sweep = self.store.sweep(self.id)
        self.spec = spec = sweep.spec.but(trials=sweep.trials_total)  # A resume may add trials.
        self.log.info(
            f"Running {spec.method} on {spec.dataset}: {sweep.trials_done} of {spec.trials} "
            f"trials are done, and {self.plan.objective} selects."
        )
        self.writer.set_activity(Activity(what="Reading the data"))
        loader.progress = lambda *_: self.raise_if_stopped()
        dataset = loader.same_dataset(spec, self.plan)
        self.planner = make_planner(spec, dataset, self.plan)
        self.task = self.planner.task
        self.caveats = tuple(note for note in dataset.notes if isinstance(note, Caveat))
        self.trials, self.cache = self.store.trials(self.id), open_cache(self.store.settings)
        return dataset

    # Trials

    @property
    def fresh_seeds(self) -> range:
        return range(self.spec.seed + 1, self.spec.seed + 1 + self.spec.seeds)

    def score(self, trial: Trial) -> float:
        return trial.metrics[self.plan.objective]

    def ranked(self) -> list[Trial]:
        """Return the trials that compete, best first. The earlier one wins a tie."""
        complete = (trial for trial in self.trials if trial.competes)
        # One of auto's fine-tunes must gain clearly over its heads to be worth its cost.
        handicap = CLEAR_GAIN if self.spec.method == "auto" else 0
        return sorted(complete, key=lambda t: handicap * is_finetune(t) - self.score(t))

    def ranked_finetunes(self) -> list[Trial]:
        """Return the ranking without its frozen heads. The first `keep` keep their weights."""
        return [trial for trial in self.ranked() if trial.params.get("train_encoder", True)]

    def add_trial(
        self, phase: Phase, params: Params, seed: int, confirms: int | None = None
    ) -> Trial:
        trial = Trial(
            number=len(self.trials),
            name=trial_name(phase, 1 + sum(trial.phase == phase for trial in self.trials)),
            phase=phase,
            state="running",
            seed=seed,
            params=params,
            confirms=confirms,
            started_at=datetime.now(UTC),
        )
        self.writer.begin_trial(trial)
        self.trials.append(trial)
        return trial

    def end_trial(self, trial: Trial) -> Trial:
        trial = trial.but(finished_at=datetime.now(UTC))
        self.writer.end_trial(trial, self.score(trial) if trial.competes else None)
        self.trials[trial.number] = trial
        self.in_flight.discard(trial.number)
        return trial

    def update_trial(self, trial: Trial) -> None:
        """Record the progress, time and scores of a trial that pauses or goes on."""
        self.trials[trial.number] = trial
        self.writer.set_activity(self._shown_activity(), [trial])

    # What the user sees

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.log.info(text)
            self.notes.append(text)

    def show(self, what: str | None = None, done: int = 0, total: int = 0) -> None:
        """Record the activity and the trials' progress; within one activity, once a second."""
        changed = what is not None and (self._activity is None or self._activity.what != what)
        if what is not None:
            self._activity = Activity(what=what, done=done, total=total)
        if changed or time.monotonic() - self._shown_at > _SHOW_SECONDS:
            self._shown_at = time.monotonic()
            running = [self.trials[number] for number in self.in_flight]
            self.writer.set_activity(self._shown_activity(), running)

    def show_progress(self, confirms: int | None = None) -> None:
        """Show how many search trials have ended, or how many fresh seeds of trial `confirms`."""
        ended = [t for t in self.trials if t.phase != "screen" and t.state != "running"]
        done = sum(trial.confirms == confirms for trial in ended)
        if confirms is None:
            self.show("Searching", done, self.spec.trials)
        else:
            self.show("Repeating the winner on fresh seeds", done, self.spec.seeds)

    def show_load(self, load: Load) -> None:
        """Show how many GPUs are busy, or in place of the activity what the sweep waits for."""
        if load != self._load:
            self._load, self._shown_at = load, 0.0
            self.show()

    def _shown_activity(self) -> Activity | None:
        load = self._load
        if load.lacking:
            return Activity(what=f"Waiting for resources: {load.lacking}")
        return self._activity and self._activity.but(gpus=load.gpus, gpus_busy=load.gpus_busy)

    # Jobs

    def executor(self) -> Executor:
        self._executor = self._executor or self._start_executor(self)
        return self._executor

    def wait(self, until: Callable[[], bool]) -> None:
        if self._executor:
            self._executor.wait(until)

    def wait_for_free_slot(self) -> None:
        self.wait(lambda: self.executor().has_free_slot())
        self.raise_if_stopped()

    def spare_slots(self) -> int:
        return self._executor.spare_slots() if self._executor else 0

    def try_build(self, stages: Sequence[Stage], what: str) -> JobResult:
        """Have a worker build stages that belong to no trial, and return how that went."""
        missing = tuple(stage for stage in stages if not self.cache.find(stage.key))
        if not missing:
            return JobResult(seconds=0)

        def show_update(update: JobUpdate) -> None:
            if activity := update.activity:
                self.show(activity.what, activity.done, activity.total)

        executor, results = self.executor(), list[JobResult]()
        self.show(what)
        work = Work(missing, self.spec.trial_timeout, compile=self.spec.compile)
        executor.submit(Job(work, results.append, show_update, not self.in_flight))
        self.wait(lambda: bool(results))
        self.check_result(results[0])
        self.log.info("%s took %.1f s.", what, results[0].seconds)
        return results[0]

    def build_or_fail(self, stages: Sequence[Stage], what: str) -> None:
        """Have a worker build stages, and fail the sweep if it cannot."""
        if error := self.try_build(stages, what).error:
            raise SweepStopped("failed", f"{what} failed. {error}")

    def build_shared_stages(self, stage: Stage) -> None:
        """Build what all trials need before `stage`, a large stage in parts on all workers."""
        what, shared = "Preparing the inputs", [each for each in stage.lineage() if each.shared]
        new = [each for each in shared if each.key not in self._prepared]
        for each in new:
            if each.shortfall(self.cache):  # There may be more room than when it was built.
                self.cache.remove(each.key)
        for place, each in enumerate(shared):
            parts = each.parts_to_build(self.cache) if self.spec.executor == "ray" else []
            if parts and not self.cache.find(each.key):
                self.build_or_fail(shared[:place], what)
                self._build_parts(parts, what)
                self.build_or_fail([each], what)
                for part in () if each.keeps_parts else parts:
                    self.cache.remove(part.key)
        self.build_or_fail(shared, what)
        for each in new:
            self._prepared.add(each.key)
            if shortfall := each.shortfall(self.cache):
                self.note(shortfall)

    def check_result(self, result: JobResult) -> None:
        """Interrupt the sweep if a job met a full disk or lost the storage. Log other errors."""
        self.cache.damaged.update(result.damaged)
        if result.resumable:
            raise SweepStopped("interrupted", result.error)
        if result.traceback:
            self.log.error(result.traceback.rstrip())

    def entry(self, stage: Stage) -> CacheEntry:
        """Return the cache entry of a built stage; raise if it is missing."""
        if entry := self.cache.find(stage.key):
            return entry
        raise DamagedError(stage.key, stage.key_name)

    def result(self, stage: Stage) -> dict[str, Any]:
        return self.entry(stage).result

    def _build_parts(self, parts: Sequence[Stage], what: str) -> None:
        # If a part fails, the whole stage builds it again and reports the error.
        results: list[JobResult] = []

        def on_result(result: JobResult) -> None:
            self.check_result(result.but(resumable=False))
            results.append(result)
            self.show(what, len(results), len(parts))

        for part in parts:
            self.executor().submit(Job(Work((part,), self.spec.trial_timeout), on_result))
        self.show(what, 0, len(parts))
        self.wait(lambda: len(results) == len(parts))
