"""Finds the trials of a sweep that trade ID against OOD accuracy best."""

from collections.abc import Sequence
from dataclasses import dataclass

from cgsweep.core.metrics import GRID_METRICS
from cgsweep.core.records import Trial


@dataclass(frozen=True)
class TradeOff:
    """A sweep's competing trials, with their validation scores on seen and unseen cells."""

    seen: str
    unseen: str
    trials: Sequence[Trial]

    def scores(self, trial: Trial) -> tuple[float, float]:
        """Return a trial's ID and OOD scores."""
        return trial.metrics[self.seen], trial.metrics[self.unseen]

    @property
    def front(self) -> list[Trial]:
        """The Pareto front, from the best ID score to the best OOD. Of equals it has the first."""
        front: list[Trial] = []
        for trial in sorted(self.trials, key=self.scores, reverse=True):
            if not front or trial.metrics[self.unseen] > front[-1].metrics[self.unseen]:
                front.append(trial)
        return front


def trade_off(trials: Sequence[Trial], objective: str) -> TradeOff:
    """Return the trade in the objective's metric. It has no trials without OOD validation."""
    metric = objective.partition("/")[2]
    if metric in GRID_METRICS:  # These are sums over cells, as balanced accuracy is.
        metric = "balanced_accuracy"
    seen, unseen = f"id_val/{metric}", f"ood_val/{metric}"
    complete = (trial for trial in trials if trial.competes)
    return TradeOff(seen, unseen, [t for t in complete if {seen, unseen} <= t.metrics.keys()])
