"""The interval around a difference between two methods' test scores.

It has two parts, which add in squares: Welch's interval over the seeds, and a paired jackknife over
the test set. Noise that belongs to one seed on one cell is in both, so it errs on the wide side.

Axes: B blocks of rows, G groups (cells that have rows).
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

FEWEST_CELLS = 8
"""With fewer cells than this, their spread says too little, and rows are left out instead."""
_MOST_BLOCKS = 100


class Jackknife:
    """A metric of some test rows, with each block of them left out in turn.

    ID and OOD rows are strata: the gap between them is by design, and is not chance.
    """

    def __init__(
        self,
        labels: np.ndarray,
        domains: np.ndarray,
        ood: np.ndarray,
        metric: str,
        unscored_domains: Collection[int] = (),
    ):
        self._labels, self._metric = labels, metric
        cells = labels * (domains.max() + 1) + domains
        by = {"worst_domain_accuracy": domains, "macro_f1": labels}.get(metric, cells)
        self._keys, self._groups = np.unique(by, return_inverse=True)
        self._unscored = np.isin(self._keys, list(unscored_domains) if by is domains else [])
        self._blocks = np.empty(len(labels), np.int64)
        self.strata: list[slice] = []
        self.by_cells = False
        random, count = np.random.default_rng(0), 0
        for rows in filter(len, (np.flatnonzero(ood), np.flatnonzero(~ood))):
            distinct, units = np.unique(cells[rows], return_inverse=True)
            # A worst group is the worst of these very groups, which are therefore no sample.
            if len(distinct) >= FEWEST_CELLS and not metric.startswith("worst"):
                units, self.by_cells = random.permutation(len(distinct))[units], True
            else:
                units = np.lexsort((random.random(len(rows)), units)).argsort()
            self._blocks[rows] = count + units % _MOST_BLOCKS
            self.strata.append(slice(count, count := int(self._blocks[rows].max()) + 1))
        self._shape = (count, len(self._keys))
        self._rows_BG = self._kept(self._groups, np.ones(len(labels), bool))

    def left_out(self, predicted: np.ndarray) -> np.ndarray:
        """One score a block."""
        rows_BG = self._rows_BG
        hits_BG = self._kept(self._groups, predicted == self._labels)
        if self._metric == "accuracy":
            return hits_BG.sum(1) / rows_BG.sum(1).clip(1)
        if self._metric == "macro_f1":
            claimed = np.searchsorted(self._keys, predicted)
            rows_BG = (rows_BG + self._kept(claimed, np.isin(predicted, self._keys))) / 2
        scores_BG = hits_BG / rows_BG.clip(0.5)
        present_BG = (self._rows_BG > 0) & ~self._unscored
        if self._metric.startswith("worst"):
            return scores_BG.min(1, where=present_BG, initial=1)
        return scores_BG.sum(1, where=present_BG) / present_BG.sum(1).clip(1)

    def _kept(self, groups: np.ndarray, counted: np.ndarray) -> np.ndarray:
        places = (self._blocks * self._shape[1] + groups)[counted]
        within_BG = np.bincount(places, minlength=math.prod(self._shape)).reshape(self._shape)
        return within_BG.sum(0) - within_BG


@dataclass(frozen=True)
class Runs:
    """One method's runs on one test set, in the order of their seeds."""

    scores: np.ndarray
    left_out: np.ndarray
    """The mean over the seeds, without each block."""
    strata: Sequence[slice]

    @classmethod
    def of(
        cls, jackknife: Jackknife, scores: Sequence[float], predictions: Sequence[np.ndarray]
    ) -> "Runs":
        left_out = np.mean([jackknife.left_out(each) for each in predictions], axis=0)
        return cls(np.array(scores), left_out, jackknife.strata)


def interval(
    first: Sequence[Runs], second: Sequence[Runs], alpha: float, cell_each: bool = False
) -> tuple[float, float]:
    """For first less second, each averaged over its scenarios. Each needs two seeds or more.

    `cell_each` says that every scenario is scored on a cell of its own.
    """
    by_seed = [np.mean([runs.scores for runs in method], axis=0) for method in (first, second)]
    variances = np.array([scores.var(ddof=1) / len(scores) for scores in by_seed])
    seeds = 0.0
    if (total := variances.sum()) > 0:
        freedom = 1 / sum((variances / total) ** 2 / [len(scores) - 1 for scores in by_seed])
        seeds = _t(freedom, alpha) * math.sqrt(total)

    pairs = list(zip(first, second, strict=True))
    if cell_each and len(pairs) >= FEWEST_CELLS:
        gaps = np.array([one.scores.mean() - other.scores.mean() for one, other in pairs])
        test = _t(len(gaps) - 1, alpha) * gaps.std(ddof=1) / math.sqrt(len(gaps))
    else:
        # Scenarios share test rows, so their errors are not taken to average out.
        test = np.mean([_test_margin(one, other, alpha) for one, other in pairs])
    difference, margin = float(by_seed[0].mean() - by_seed[1].mean()), math.hypot(seeds, test)
    return difference - margin, difference + margin


def _test_margin(first: Runs, second: Runs, alpha: float) -> float:
    squares = 0.0
    for stratum in first.strata:
        gaps = (first.left_out - second.left_out)[stratum]
        if (freedom := len(gaps) - 1) > 0:
            squares += _t(freedom, alpha) ** 2 * freedom * gaps.var()
    return math.sqrt(squares)


def _t(freedom: float, alpha: float) -> float:
    # Importing SciPy takes longer than the report of one sweep, which has no interval.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - alpha / 2))
