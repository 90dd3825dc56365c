"""Asynchronous successive halving (ASHA) over fractions of each trial's own schedule.

Li et al., "A system for massively parallel hyperparameter tuning", MLSys 2020. Tune's own version
counts reports, and forgets its rungs with the driver; this one is rebuilt from the stored points.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from cgsweep.core.records import Point

MIN_OTHER_TRIALS = 4


class Pruner:
    def __init__(self, objective: str):
        self._objective = objective
        self._rungs: dict[int, dict[int, float]] = defaultdict(dict)
        self._passed: set[tuple[int, int]] = set()

    def should_prune(self, trial: int, point: Point) -> bool:
        """Record a point, and return whether it is below the other trials' median at its rung.

        A resumed trial reports its points again, and is not judged again at a rung that it passed.
        """
        if point.rung is None or (trial, point.rung) in self._passed:
            return False
        scores = self._rungs[point.rung]
        score = scores.setdefault(trial, point.metrics[self._objective])
        others = [value for other, value in scores.items() if other != trial]
        if len(others) >= MIN_OTHER_TRIALS and score < statistics.median(others):
            return True
        self._passed.add((trial, point.rung))
        return False

    def restore(self, trial: int, points: Sequence[Point]) -> None:
        """Load a stored curve. The trial has passed every rung before its last point."""
        for point in points:
            if point.rung is not None:
                self._rungs[point.rung][trial] = point.metrics[self._objective]
                if point is not points[-1]:
                    self._passed.add((trial, point.rung))
