"""One driver's work on one sweep: what its phases share."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from cgsweep.cache.cache import Cache, CacheEntry
from cgsweep.core.records import Activity, Phase, Plan, Trial
from cgsweep.core.space import Params
from cgsweep.core.spec import SweepSpec
from cgsweep.methods._base import Method
from cgsweep.stages.evaluate import Scores
from cgsweep.stages.features import Pretrained
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.task import Task
from cgsweep.stages.train import starting_probe
from cgsweep.store.store import Store
from cgsweep.store.writer import SweepWriter
from cgsweep.sweep.execution.jobs import Flow, Job, Outcome, Update
from cgsweep.sweep.execution.lease import Halted

DISK_FULL = (
    "The disk is full. Free some space, if need be with `cgsweep cache prune --all`; resume."
)
_SHOW_SECONDS = 1.0


@dataclass
class Run:
    id: str
    spec: SweepSpec
    plan: Plan
    total: int
    """Search trials, which a resume may have raised above the spec's."""
    method: type[Method]
    task: Task
    store: Store
    writer: SweepWriter
    cache: Cache
    log: logging.Logger
    check: Callable[[], None]
    """Raises when the sweep must stop."""
    notes: list[str]
    trials: list[Trial]
    running: dict[int, Trial] = field(default_factory=dict)
    _activity: Activity | None = None
    _held: Activity | None = None
    _shown_at: float = 0.0

    def model(self, params: Params, seed: int) -> ModelStage:
        return self.method.parse(params, "parameter").plan(self.task, seed)

    def score(self, trial: Trial) -> float:
        return trial.metrics[self.plan.objective]

    def entry(self, stage: Stage) -> CacheEntry:
        """Of a stage that a job has just built. The driver itself builds nothing."""
        if found := self.cache.find(stage.key):
            return found
        raise Halted("interrupted", "A result vanished from the cache. Resume to build it again.")

    def result(self, stage: Stage) -> dict[str, Any]:
        return self.entry(stage).result

    def record(self, phase: Phase, params: Params, seed: int, confirms: int | None = None) -> Trial:
        trial = Trial(
            number=len(self.trials),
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

    def end(self, trial: Trial) -> None:
        self.writer.end_trial(trial, self.score(trial) if trial.state == "complete" else None)
        self.trials[trial.number] = trial
        self.running.pop(trial.number, None)

    def ranked(self) -> list[Trial]:
        """The complete search trials, best first. The earlier one wins a tie."""
        complete = (t for t in self.trials if t.phase == "search" and t.state == "complete")
        return sorted(complete, key=lambda trial: -self.score(trial))

    def seconds_saved(self) -> float:
        """What it took to build the stages of this sweep that are older than it."""
        began, seen, saved = self.store.sweep(self.id).created_at, set(), 0.0
        for trial in self.trials:
            model = self.model(trial.params, trial.seed)
            screened = starting_probe(model) if trial.phase == "screen" else None
            for stage in (screened or model).lineage():
                # The launch itself copies the pretrained weights, before the sweep exists.
                if stage.key not in seen and not isinstance(stage, Pretrained):
                    seen.add(stage.key)
                    # A fine-tune's weights may be gone. Its scores know what it took.
                    entry = self.cache.find(
                        Scores(model=stage).key if stage is model else stage.key
                    )
                    if entry and entry.created_at < began:
                        saved += entry.result.get("seconds", entry.seconds)
        return saved

    def note(self, text: str) -> None:
        self.log.info(text)
        self.notes.append(text)

    def show(self, what: str | None = None, done: int = 0, total: int = 0) -> None:
        """Tells readers what is going on; within one activity, at most once a second."""
        fresh = what is not None and (self._activity is None or self._activity.what != what)
        if what is not None:
            self._activity = Activity(what=what, done=done, total=total)
        if fresh or time.monotonic() - self._shown_at > _SHOW_SECONDS:
            self._shown_at = time.monotonic()
            self.writer.show(self._held or self._activity, list(self.running.values()))

    def hold(self, reason: str | None) -> None:
        """Shows why nothing moves, in place of the activity, until it is called with None."""
        held = Activity(what=reason) if reason else None
        if held != self._held:
            self._held, self._shown_at = held, 0.0
            self.show()

    def wait(self) -> Flow[None]:
        while self.running:
            yield None

    def prepare(self, shared: Sequence[Stage]) -> Flow[None]:
        """Builds what all trials need, a large stage in parts on all free workers."""
        what = "Preparing the inputs"
        shared = list({stage.key: stage for stage in shared}.values())
        missing = [stage for stage in shared if not self.cache.find(stage.key)]
        for stage in missing if self.spec.executor == "ray" else ():
            if parts := stage.parts():
                yield from self.require(shared[: shared.index(stage)], what)
                yield from self._spread(parts, what)
                yield from self.require([stage], what)
                for part in parts:
                    self.cache.remove(part.key)
        yield from self.require(missing, what)

    def _spread(self, parts: Sequence[Stage], what: str) -> Flow[None]:
        """A part that fails is left to its stage, whose build then reports the error."""
        outcomes: list[Outcome] = []
        for part in parts:
            self.show(what, len(outcomes), len(parts))
            yield Job((part,), lambda _: False, outcomes.append)
        while len(outcomes) < len(parts):
            self.show(what, len(outcomes), len(parts))
            yield None
        for outcome in outcomes:
            self.inspect(outcome)

    def build(
        self, stages: Sequence[Stage], what: str, timeout: float | None = None
    ) -> Flow[Outcome]:
        """Builds stages that belong to no trial."""
        missing = tuple(stage for stage in stages if not self.cache.find(stage.key))
        if not missing:
            return Outcome(seconds=0)
        outcomes: list[Outcome] = []

        def listen(update: Update) -> bool:
            if now := update.activity:
                self.show(now.what if now.what[:1].isupper() else what, now.done, now.total)
            return False

        self.show(what)
        yield Job(missing, listen, outcomes.append, timeout, alone=not self.running)
        while not outcomes:
            yield None
        self.inspect(outcomes[0])
        self.log.info("%s took %.1f s.", what, outcomes[0].seconds)
        return outcomes[0]

    def require(self, stages: Sequence[Stage], what: str) -> Flow[None]:
        if error := (yield from self.build(stages, what)).error:
            raise Halted("failed", f"{what} failed. {error}")

    def inspect(self, outcome: Outcome) -> None:
        """A full disk or a lost storage is no fault of the job, which a resume runs again."""
        if outcome.disk_full:
            raise Halted("interrupted", DISK_FULL)
        if outcome.unavailable:
            raise Halted("interrupted", outcome.error)
        if outcome.traceback:
            self.log.error(outcome.traceback.rstrip())
