"""Sorts a sweep's trials into those that its page ranks, those in progress and failed ones."""

from collections import defaultdict
from collections.abc import Sequence

from cgsweep.core.records import Best, Sweep, Trial
from cgsweep.core.space import Params

_LEADERS = 10
_LEADING_HEADS = 3
_MOST_CURVES = 8
_MOST_IN_PROGRESS = 8


class Leaderboard:
    def __init__(self, sweep: Sweep, trials: Sequence[Trial], best: Best | None):
        objective = sweep.objective
        self.unended = [trial for trial in trials if trial.state == "running"]
        # A paused trial has scores, and comes after those that are training.
        self.in_progress = sorted(self.unended, key=lambda t: bool(t.metrics))[:_MOST_IN_PROGRESS]
        self.failed = [trial for trial in trials if trial.state == "failed"]
        self.scored = [
            trial
            for trial in trials
            if trial.is_candidate and trial.state != "running" and objective in trial.metrics
        ]
        # A pruned trial's score is from part of the way, so it ranks below every complete one.
        self.ranked = sorted(self.scored, key=lambda t: (not t.competes, -t.metrics[objective]))
        self.winner = next((t for t in self.ranked if best and t.number == best.trial), None)
        # Dozens of screened heads would crowd out the trials that the user asked for.
        heads = [trial for trial in self.ranked if trial.phase == "screen"]
        searched = [trial for trial in self.ranked if trial.phase == "search"]
        shown = {trial.number for trial in heads[:_LEADING_HEADS] + searched[:_LEADERS]}
        self.leaders = [t for t in self.ranked if t.number in shown or t is self.winner]
        self.has_heads = bool(heads)
        leading = next((trial for trial in self.ranked if trial.competes), None)
        self.best = self.winner if sweep.state == "finished" else leading
        self._values: dict[str, set[str]] = defaultdict(set)
        for trial in trials:
            for name, value in trial.params.items():
                self._values[name].add(repr(value))

    def setting(self, trial: Trial) -> Params:
        """Return the trial's parameters that differ among the sweep's trials."""
        return {name: x for name, x in trial.params.items() if len(self._values[name]) > 1}

    @property
    def charted(self) -> list[Trial]:
        """The trials whose curves are drawn. More would hide each other."""
        groups = (self.ranked, self.in_progress)
        searched = ([t for t in group if t.phase == "search"][:_MOST_CURVES] for group in groups)
        return [trial for group in searched for trial in group]
