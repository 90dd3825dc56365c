"""Asynchronous successive halving (ASHA) over fractions of each trial's own schedule.

Li et al., "A system for massively parallel hyperparameter tuning", MLSys 2020. Tune's own version
counts reports, and forgets its rungs with the driver; this one is rebuilt from the stored points.
"""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from cgsweep.core.records import Point

FEWEST_RIVALS = 4


class Pruner:
    def __init__(self, objective: str):
        self._objective = objective
        self._rungs: dict[int, dict[int, float]] = defaultdict(dict)
        self._passed: set[tuple[int, int]] = set()

    def stops(self, trial: int, point: Point) -> bool:
        """Records the point. True if it is at a rung, and below the others' median there.

        A trial that goes on from a checkpoint reports its points again. A rung passed stays so.
        """
        if point.rung is None or (trial, point.rung) in self._passed:
            return False
        scores = self._rungs[point.rung]
        score = scores.setdefault(trial, point.metrics[self._objective])
        rivals = [value for other, value in scores.items() if other != trial]
        if len(rivals) >= FEWEST_RIVALS and score < statistics.median(rivals):
            return True
        self._passed.add((trial, point.rung))
        return False

    def recall(self, trial: int, points: Sequence[Point]) -> None:
        """An earlier driver's trial. It has passed the rungs before its last point."""
        for point in points:
            if point.rung is not None:
                self._rungs[point.rung][trial] = point.metrics[self._objective]
                if point is not points[-1]:
                    self._passed.add((trial, point.rung))
