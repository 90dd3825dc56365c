"""Asynchronous successive halving (ASHA) over fractions of each trial's own schedule.

Li et al., "A system for massively parallel hyperparameter tuning", MLSys 2020. Tune's own version
counts reports, and forgets its rungs with the driver; this one is rebuilt from the stored points.
"""

import statistics
from collections import defaultdict

from cgsweep.core.records import Point

FEWEST_RIVALS = 4


class Pruner:
    def __init__(self, objective: str):
        self._objective = objective
        self._rungs: dict[int, dict[int, float]] = defaultdict(dict)

    def stops(self, trial: int, point: Point) -> bool:
        """Records the point. True if it is at a rung, and below the others' median there."""
        if point.rung is None:
            return False
        scores = self._rungs[point.rung]
        score = scores.setdefault(trial, point.metrics[self._objective])
        rivals = [value for other, value in scores.items() if other != trial]
        return len(rivals) >= FEWEST_RIVALS and score < statistics.median(rivals)
