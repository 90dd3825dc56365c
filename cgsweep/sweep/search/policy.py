"""The search policy: from the trials so far to the next action."""

import re
from collections.abc import Collection, Sequence

from cgsweep.core.records import Trial
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.search.actions import Action, AddTrial, Fail, Finish, RunTrial, Wait
from cgsweep.sweep.search.sampler import Sampler
from cgsweep.sweep.search.screening import Screening

MAX_ALIKE_FAILURES = 4
"""A sweep fails early when this many trials have failed for one reason and none has a score."""


class SearchPolicy:
    """Decides from the recorded trials alone, so a resumed sweep decides as an unbroken one would.

    Args:
        spec: The sweep's options. `spec.trials` is the number of search trials to reach.
        sampler: Proposes settings.
        screening: Chooses the heads to fine-tune, if the method has a probed start.
        known_failures: The number of search trials that failed before a resume. It takes at
            least one new failure to end the sweep again.
    """

    def __init__(
        self,
        spec: SweepSpec,
        sampler: Sampler,
        screening: Screening | None = None,
        known_failures: int = 0,
    ):
        self._spec, self._sampler, self._screening = spec, sampler, screening
        self._failure_limit = max(MAX_ALIKE_FAILURES, known_failures + 1)

    def next_action(self, trials: Sequence[Trial], in_flight: Collection[int] = ()) -> Action:
        """Return what a free worker should do. `in_flight` holds the submitted trials' numbers."""
        searched = [trial for trial in trials if trial.phase == "search"]
        if failure := self._early_failure(searched):
            return failure
        for trial in searched:
            if trial.state == "running" and trial.number not in in_flight:
                return RunTrial(trial)
        if self._screening and (action := self._screening.continue_round(trials)):
            return action

        if len(searched) >= self._spec.trials:
            return self._end(trials)
        if self._budget_is_spent(trials):
            note = f"The budget of {self._spec.budget:g} s was spent after {len(searched)} trials."
            return self._end(trials, note)

        if self._screening and (action := self._screening.start_round(trials)):
            return action
        given = self._screening.suggest(trials) if self._screening else None
        if (params := self._sampler.propose(searched, given)) is not None:
            return AddTrial("search", params)
        if len(searched) == 1:
            return self._end(trials)
        return self._end(
            trials, f"The space has only {len(searched)} settings, and all were tried."
        )

    def _budget_is_spent(self, trials: Sequence[Trial]) -> bool:
        if self._spec.budget is None:
            return False
        return sum(t.seconds for t in trials if t.phase != "confirm") >= self._spec.budget

    def _early_failure(self, searched: Sequence[Trial]) -> Fail | None:
        if any(trial.state == "complete" for trial in searched):
            return None
        errors = [trial.error for trial in searched if trial.error]
        reasons = {re.sub(r"\d+", "", error) for error in errors[-MAX_ALIKE_FAILURES:]}
        if len(errors) >= self._failure_limit and len(reasons) == 1:
            return Fail(f"No trial has a score, and the last ones failed alike. {errors[-1]}")
        return None

    def _end(self, trials: Sequence[Trial], *notes: str) -> Action:
        states = {trial.state for trial in trials if trial.phase == "search"}
        if "running" in states:
            return Wait()
        if "complete" not in states:
            errors = [trial.error for trial in trials if trial.error]
            return Fail(f"No trial gave a score. The last one: {errors[-1]}")
        summary = self._screening.summary(trials) if self._screening else None
        return Finish((*notes, summary) if summary else notes)
