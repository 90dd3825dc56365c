"""The search policy: from the trials so far to the next action.

A search of fine-tunes tries frozen heads, then a portfolio of fine-tunes, then the sampler's.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from cgsweep.core.records import Phase, Point, Trial
from cgsweep.core.space import HEAD_ONLY, Params
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.search.auto import AutoSampler
from cgsweep.sweep.search.finetuning import FINETUNE_NAMES, Strategy
from cgsweep.sweep.search.halving import Halving
from cgsweep.sweep.search.sampler import RANDOM_START, Sampler

MAX_ALIKE_FAILURES = 4
"""A sweep fails early when this many trials have failed for one reason and none has a score."""
MIN_WAVES = 4
"""TPE runs a large search in at least this many waves, however many workers there are."""
PACK_SIZE = 10
SCREENED_HEADS = 20
"""As many as a frozen sweep tries by default, so that fine-tuning never ends under it."""


@dataclass(frozen=True)
class AddTrial:
    """Record a new trial. A later action runs it."""

    phase: Phase
    params: Params


@dataclass(frozen=True)
class RunTrial:
    """Start a recorded search trial, or continue it from its checkpoint."""

    trial: Trial
    until: int | None = None
    """The rung at which it pauses."""


@dataclass(frozen=True)
class RunPack:
    """Run trials whose heads are cheaper to train together."""

    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class Prune:
    """End a paused trial, with the scores of the point at which it waits."""

    trial: Trial
    point: Point


@dataclass(frozen=True)
class Wait:
    """Wait for a running trial to end or pause."""


@dataclass(frozen=True)
class Finish:
    """End the search. At least one trial is complete."""

    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fail:
    """End the sweep as failed."""

    reason: str


Action = AddTrial | RunTrial | RunPack | Prune | Wait | Finish | Fail


@dataclass
class SearchPolicy:
    """Decides from the recorded trials alone, so a resumed sweep decides as an unbroken one."""

    spec: SweepSpec
    sampler: Sampler | AutoSampler
    head_sampler: Sampler | None = None
    """Proposes the frozen heads that compete with the fine-tunes."""
    strategy: Strategy | None = None
    """Starts and stops a search of fine-tunes."""
    halving: Halving | None = None
    known_failures: int = 0
    """The search trials that failed before a resume. Only a new failure ends the sweep again."""
    packed: Callable[[Params], bool] = lambda params: False
    """Tells whether a setting is run in a pack."""

    def next_action(self, trials: Sequence[Trial], in_flight: Collection[int] = ()) -> Action:
        """Return what a free worker should do. `in_flight` holds the submitted trials' numbers."""
        searched = [trial for trial in trials if trial.phase == "search"]
        if failure := self._early_failure(searched):
            return failure
        if screening := self._screen(trials, in_flight):
            return screening
        idle = [t for t in searched if t.state == "running" and t.number not in in_flight]
        paused = {t.number: point for t in idle if (point := self._paused_at(t, searched))}
        if waiting := tuple(trial for trial in idle if trial.number not in paused):
            if not self.packed(waiting[0].params):
                return self._run(waiting[0], searched)
            return self._fill_pack(searched) or RunPack(waiting)
        if self.halving and idle:
            if promoted := self.halving.promotion(idle, searched):
                return self._run(promoted, searched)
            if hopeless := self.halving.hopeless(idle, searched, self.spec.trials):
                return Prune(hopeless, paused[hopeless.number])

        # To the sampler and the rule for stopping, a paused trial is one that was pruned.
        known = [as_pruned(t, paused[t.number]) if t.number in paused else t for t in searched]
        action = self._extend(trials, known, len(in_flight))
        if isinstance(action, AddTrial):
            return action
        if in_flight:
            return Wait()
        if self.halving and (promoted := self.halving.promotion(idle, searched, closing=True)):
            return self._run(promoted, searched)
        if action is None:
            action = self._propose(trials, known)
        if isinstance(action, AddTrial):
            return action
        return Prune(idle[0], paused[idle[0].number]) if idle else self._end(trials, action)

    def _run(self, trial: Trial, searched: Sequence[Trial]) -> RunTrial:
        if self.halving is None:
            return RunTrial(trial)
        rung = max(self.halving.next_rung(trial), self._first_pause(trial, searched))
        return RunTrial(trial, rung)

    def _paused_at(self, trial: Trial, searched: Sequence[Trial]) -> Point | None:
        """Return a trial's pause. One that was killed just after a rung that it skips has none."""
        point = self.halving.paused_at(trial) if self.halving else None
        return point if point and (point.rung or 0) >= self._first_pause(trial, searched) else None

    def _first_pause(self, trial: Trial, searched: Sequence[Trial]) -> int:
        if isinstance(self.sampler, AutoSampler):  # Its fine-tunes are few, and as bold.
            return Strategy.first_pause
        starts = len(self._starts())
        is_start = starts > 1 and trial in searched[:starts]
        return self.strategy.first_pause if self.strategy and is_start else 0

    def _starts(self) -> list[Params]:
        return self.strategy.starts(self.sampler.space) if self.strategy else []

    def _screen(self, trials: Sequence[Trial], in_flight: Collection[int]) -> Action | None:
        """Return the next step with frozen heads, which come before the first fine-tune."""
        heads = [trial for trial in trials if trial.phase == "screen"]
        waiting = tuple(t for t in heads if t.state == "running" and t.number not in in_flight)
        wanted = len(heads) == len(trials) < SCREENED_HEADS
        fits = len(heads) % PACK_SIZE if waiting else not self._is_spent(trials)
        params = self.head_sampler.propose(heads) if self.head_sampler and wanted and fits else None
        if params is not None:
            return AddTrial("screen", params)
        return RunPack(waiting) if waiting else None

    def _extend(
        self, trials: Sequence[Trial], known: Sequence[Trial], busy: int
    ) -> AddTrial | Finish | None:
        """Return a new trial or the search's end, or None if that depends on unfinished trials."""
        if len(known) >= self.spec.trials:
            return Finish()
        if known and self._is_spent(trials):
            spent = f"The budget of {self.spec.budget:g} s was spent after {len(known)} trials."
            return Finish((spent,))
        if self.sampler.needs_results(known):
            return None
        strategy = self.strategy if self.spec.may_stop_early else None
        if strategy and len(known) >= (starts := 1 + len(strategy.portfolio)):
            if len(known) <= RANDOM_START and any(t.state == "running" for t in known[:starts]):
                # These may end the search. Only workers that have had nothing to do start others.
                is_spare = busy == len(known) < RANDOM_START
                return self._propose(trials, known) if is_spare else None
            heads = [trial for trial in trials if trial.phase == "screen" and trial.competes]
            scored = [trial for trial in known if trial.state != "running"]
            if reason := strategy.reason_to_stop(heads, scored, self.sampler.objective):
                note = (
                    f"The search stopped after {len(known)} fine-tunes, since {reason}. To run "
                    "more, resume it with --trials N."
                )
                return Finish((note,))
        return None if self._awaits_scores(known) else self._propose(trials, known)

    def _awaits_scores(self, known: Sequence[Trial]) -> bool:
        """Return whether TPE has too many trials out, or too few scores, to guide another."""
        if self.spec.sampler != "tpe" or isinstance(self.sampler, AutoSampler):
            return False
        wave = wave_size(self.spec)
        unscored = sum(trial.state == "running" for trial in self._scored_so_far(known))
        return len(known) >= wave and (unscored >= wave or len(known) - unscored < RANDOM_START)

    def _scored_so_far(self, known: Sequence[Trial]) -> list[Trial]:
        """Give promoted trials their last rung's scores. TPE takes a running one for a bad one."""
        points = [self.halving.last_rung(trial) if self.halving else None for trial in known]
        return [as_pruned(t, at) if at else t for t, at in zip(known, points, strict=True)]

    def _propose(self, trials: Sequence[Trial], known: Sequence[Trial]) -> AddTrial | Finish:
        starts, given = self._starts(), None
        if 0 < len(known) < len(starts):
            heads = [t for t in trials if t.phase == "screen" and t.competes]
            best = max(heads, key=lambda t: t.metrics[self.sampler.objective], default=None)
            given = starts[len(known)] | (best.params if best else {})
        if (params := self.sampler.propose(self._scored_so_far(known), given)) is not None:
            return AddTrial("search", params)
        note = f"The space has only {len(known)} settings, and all were tried."
        return Finish() if len(known) == 1 else Finish((note,))

    def _is_spent(self, trials: Sequence[Trial]) -> bool:
        spent = sum(trial.seconds for trial in trials if trial.phase != "confirm")
        return self.spec.budget is not None and spent >= self.spec.budget

    def _fill_pack(self, searched: Sequence[Trial]) -> AddTrial | None:
        # A pack ends at a fixed count, so that a resumed sweep forms the same ones.
        full = len(searched) % PACK_SIZE == 0 or len(searched) >= self.spec.trials
        if full or self.sampler.needs_results(searched) or self._fills_budget(searched):
            return None
        params = self.sampler.propose(searched)
        return AddTrial("search", params) if params is not None and self.packed(params) else None

    def _fills_budget(self, searched: Sequence[Trial]) -> bool:
        """Return whether the unfinished trials are expected to spend what is left of the budget."""
        if self.spec.budget is None:
            return False
        costs = [t.seconds for t in searched if t.state != "running" and not t.cached]
        unfinished = sum(trial.state == "running" for trial in searched)
        # The first trial runs by itself, to show what one costs.
        return not costs or sum(costs) + unfinished * fmean(costs) >= self.spec.budget

    def _early_failure(self, searched: Sequence[Trial]) -> Fail | None:
        scored = self.halving and any(map(self.halving.paused_at, searched))
        if scored or any(trial.state == "complete" for trial in searched):
            return None
        errors = [trial.error for trial in searched if trial.error]
        reasons = {re.sub(r"\d+", "", error) for error in errors[-MAX_ALIKE_FAILURES:]}
        if len(errors) >= max(MAX_ALIKE_FAILURES, self.known_failures + 1) and len(reasons) == 1:
            return Fail(f"No trial has a score, and the last ones failed alike. {errors[-1]}")
        return None

    def _end(self, trials: Sequence[Trial], finish: Finish) -> Action:
        if not any(trial.phase == "search" and trial.competes for trial in trials):
            errors = [trial.error for trial in trials if trial.error]
            return Fail(f"No trial gave a score. The last one: {errors[-1]}")
        return self._overlooked_probe(trials) or finish

    def _overlooked_probe(self, trials: Sequence[Trial]) -> AddTrial | None:
        """Add the head that a fine-tune started from as a trial, if it beats all that compete."""
        if self.head_sampler is None:
            return None
        best = max(t.metrics[self.sampler.objective] for t in trials if t.competes)
        start = max(trials, key=lambda t: (t.phase == "search" and t.probe_score) or 0)
        params = {k: v for k, v in start.params.items() if k not in FINETUNE_NAMES} | HEAD_ONLY
        is_new = params not in (trial.params for trial in trials)
        return AddTrial("screen", params) if is_new and (start.probe_score or 0) > best else None


def wave_size(spec: SweepSpec) -> int:
    """Return how many trials may be without a score at once."""
    return max(RANDOM_START, spec.trials // MIN_WAVES) if spec.sampler == "tpe" else spec.trials


def as_pruned(trial: Trial, point: Point) -> Trial:
    return trial.but(state="pruned", metrics=point.scores, progress=point.fraction)
