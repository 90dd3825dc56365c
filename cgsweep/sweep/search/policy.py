"""The search policy: from the trials so far to the next action."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from cgsweep.core.records import Phase, Trial
from cgsweep.core.space import Params
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.search.auto import AutoSampler
from cgsweep.sweep.search.sampler import Sampler
from cgsweep.sweep.search.screening import ROUND_SIZE, Screening, unfinished_round

MAX_ALIKE_FAILURES = 4
"""A sweep fails early when this many trials have failed for one reason and none has a score."""
PACK_SIZE = 10


@dataclass(frozen=True)
class AddTrial:
    """Record a new trial. A later action runs it."""

    phase: Phase
    params: Params


@dataclass(frozen=True)
class RunTrial:
    """Start a recorded search trial, or continue it from its checkpoint."""

    trial: Trial


@dataclass(frozen=True)
class RunScreening:
    """Train the probes of one round of screening together."""

    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class RunPack:
    """Run search trials whose heads are cheaper to train together."""

    trials: tuple[Trial, ...]


@dataclass(frozen=True)
class Wait:
    """Wait for the running trials to end."""


@dataclass(frozen=True)
class Finish:
    """End the search. At least one trial is complete."""

    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fail:
    """End the sweep as failed."""

    reason: str


Action = AddTrial | RunTrial | RunScreening | RunPack | Wait | Finish | Fail


@dataclass
class SearchPolicy:
    """Decides from the recorded trials alone, so a resumed sweep decides as an unbroken one."""

    spec: SweepSpec
    sampler: Sampler | AutoSampler
    screening: Screening | None = None
    """Chooses the heads to fine-tune, if the method has a probed start."""
    known_failures: int = 0
    """The search trials that failed before a resume. Only a new failure ends the sweep again."""
    packed: Callable[[Params], bool] = lambda params: False
    """Tells whether a setting is run in a pack."""

    def next_action(self, trials: Sequence[Trial], in_flight: Collection[int] = ()) -> Action:
        """Return what a free worker should do. `in_flight` holds the submitted trials' numbers."""
        searched = [trial for trial in trials if trial.phase == "search"]
        if failure := self._early_failure(searched):
            return failure
        running = [trial for trial in searched if trial.state == "running"]
        if waiting := tuple(trial for trial in running if trial.number not in in_flight):
            if not self.packed(waiting[0].params):
                return RunTrial(waiting[0])
            return self._fill_pack(searched) or RunPack(waiting)
        if self.screening and (probes := unfinished_round(trials)):
            if len(probes) < ROUND_SIZE and (head := self.screening.next_head(trials)) is not None:
                return AddTrial("screen", head)
            return RunScreening(probes)

        if len(searched) >= self.spec.trials:
            return self._end(trials)
        spent = sum(trial.seconds for trial in trials if trial.phase != "confirm")
        if self.spec.budget is not None and spent >= self.spec.budget:
            note = f"The budget of {self.spec.budget:g} s was spent after {len(searched)} trials."
            return self._end(trials, note)

        if running and self.sampler.needs_results(searched):
            return Wait()
        given = None
        if screening := self.screening:
            if screening.needs_round(trials) and (head := screening.next_head(trials)) is not None:
                return AddTrial("screen", head)
            given = screening.suggest(trials)
        if (params := self.sampler.propose(searched, given)) is not None:
            return AddTrial("search", params)
        note = f"The space has only {len(searched)} settings, and all were tried."
        return self._end(trials) if len(searched) == 1 else self._end(trials, note)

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
        if any(trial.state == "complete" for trial in searched):
            return None
        errors = [trial.error for trial in searched if trial.error]
        reasons = {re.sub(r"\d+", "", error) for error in errors[-MAX_ALIKE_FAILURES:]}
        if len(errors) >= max(MAX_ALIKE_FAILURES, self.known_failures + 1) and len(reasons) == 1:
            return Fail(f"No trial has a score, and the last ones failed alike. {errors[-1]}")
        return None

    def _end(self, trials: Sequence[Trial], *notes: str) -> Action:
        states = {trial.state for trial in trials if trial.phase == "search"}
        if "running" in states:
            return Wait()
        if "complete" not in states:
            errors = [trial.error for trial in trials if trial.error]
            return Fail(f"No trial gave a score. The last one: {errors[-1]}")
        summary = self.screening.summary(trials) if self.screening else None
        return Finish((*notes, summary) if summary else notes)
