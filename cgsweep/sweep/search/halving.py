"""Asynchronous successive halving (ASHA) over fractions of each trial's own schedule.

Li et al., "A system for massively parallel hyperparameter tuning", MLSys 2020, Algorithm 2. Tune's
own version stops trials for good, and forgets its rungs with the driver. Here they pause, and the
rungs are rebuilt from the stored points.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from cgsweep.core.records import Point, Trial
from cgsweep.core.spec import SweepSpec

MIN_TRIALS = 5
"""A shorter search trains each of its trials to the end."""


@dataclass
class Halving:
    """The rungs of one sweep. A trial is paused if the last point of its curve is at a rung."""

    objective: str
    reduction: int = 2
    """One in this many goes on from each rung."""
    _scores: dict[int, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    _at_rung: dict[int, Point] = field(default_factory=dict)
    _last: dict[int, Point] = field(default_factory=dict)

    def record(self, trial: int, point: Point) -> None:
        """Add a point of a trial's curve. A continued trial may report its earlier ones again."""
        if point.rung is not None:
            self._scores[point.rung].setdefault(trial, point.metrics[self.objective])
        if trial not in self._last or point.step > self._last[trial].step:
            self._last[trial] = point
            if point.rung is not None:
                self._at_rung[trial] = point

    def last_rung(self, trial: Trial) -> Point | None:
        """Return an unfinished trial's point at the last rung that it has reached."""
        return self._at_rung.get(trial.number) if trial.state == "running" else None

    def paused_at(self, trial: Trial) -> Point | None:
        """Return the point at which a trial waits, given that no worker has it."""
        point = self._last.get(trial.number)
        return point if point and point.rung is not None and trial.state == "running" else None

    def next_rung(self, trial: Trial) -> int:
        """Return the rung at which a trial pauses next. Beyond the last, it runs to its end."""
        reached = (rung for rung, scores in self._scores.items() if trial.number in scores)
        return max(reached, default=-1) + 1

    def promotion(
        self, paused: Sequence[Trial], trials: Sequence[Trial], closing: bool = False
    ) -> Trial | None:
        """Return a paused trial that is among the best of its rung, from the highest rung first.

        The first rung's share is rounded down until no more trials are coming (`closing`). The
        next one's is rounded up, so that the first trial to get there gives a model.
        """
        for rung in sorted(self._scores, reverse=True):
            ranking, waiting = self._ranking(rung, trials), self._waiting(rung, paused)
            share = len(ranking) / self.reduction
            best = ranking[: math.ceil(share) if rung or closing else math.floor(share)]
            if found := [waiting[number] for number in best if number in waiting]:
                return found[0]
        return None

    def hopeless(self, paused: Sequence[Trial], trials: Sequence[Trial], most: int) -> Trial | None:
        """Return a paused trial that cannot be promoted even if its rung grows to `most` trials."""
        for rung in self._scores:
            waiting = self._waiting(rung, paused)
            rest = self._ranking(rung, trials)[math.ceil(most / self.reduction) :]
            if found := [waiting[number] for number in rest if number in waiting]:
                return found[0]
        return None

    def _waiting(self, rung: int, paused: Sequence[Trial]) -> dict[int, Trial]:
        return {trial.number: trial for trial in paused if self._last[trial.number].rung == rung}

    def _ranking(self, rung: int, trials: Sequence[Trial]) -> list[int]:
        """Return the numbers of a rung's trials, best first. One that failed gives up its place."""
        scores = self._scores[rung]
        alive = (t.number for t in trials if t.number in scores and t.state != "failed")
        return sorted(alive, key=lambda number: -scores[number])


def uses_halving(spec: SweepSpec) -> bool:
    return spec.pruner == "asha" and spec.trials >= MIN_TRIALS
