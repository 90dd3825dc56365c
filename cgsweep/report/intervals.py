"""Computes the confidence interval of the difference between two methods' test scores.

The margin combines two parts in quadrature: Welch's interval over the seeds, and a paired jackknife
over the test set. Noise specific to one seed and cell counts in both, so it is conservative.

Axes: B blocks of rows, G groups (cells that have rows).
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

MIN_CELLS = 8
"""With fewer cells, their variance is too noisy, so the jackknife leaves out rows instead."""
_MAX_BLOCKS = 100


@dataclass(frozen=True)
class SeedScores:
    """One method's scores on one test set, in the order of their seeds."""

    scores: np.ndarray
    left_out: np.ndarray
    """The score without each block of rows, averaged over the seeds."""
    strata: Sequence[slice]


class Jackknife:
    """Scores predictions with each block of test rows left out in turn.

    ID and OOD rows are separate strata, because the gap between them is not sampling noise.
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
            # A worst-group metric is defined by these exact cells, so they are not a sample.
            if len(distinct) >= MIN_CELLS and not metric.startswith("worst"):
                units, self.by_cells = random.permutation(len(distinct))[units], True
            else:
                units = np.lexsort((random.random(len(rows)), units)).argsort()
            self._blocks[rows] = count + units % _MAX_BLOCKS
            end = int(self._blocks[rows].max()) + 1
            self.strata.append(slice(count, end))
            count = end
        self._shape = (count, len(self._keys))
        self._rows_BG = self._count(self._groups, np.ones(len(labels), bool))

    def seed_scores(self, scores: Sequence[float], predictions: Sequence[np.ndarray]) -> SeedScores:
        left_out = np.mean([self.left_out(each) for each in predictions], axis=0)
        return SeedScores(np.array(scores), left_out, self.strata)

    def left_out(self, predicted: np.ndarray) -> np.ndarray:
        """Return the metric without each block."""
        rows_BG = self._rows_BG
        hits_BG = self._count(self._groups, predicted == self._labels)
        if self._metric == "accuracy":
            return hits_BG.sum(1) / rows_BG.sum(1).clip(1)
        if self._metric == "macro_f1":
            classes = np.searchsorted(self._keys, predicted)
            rows_BG = (rows_BG + self._count(classes, np.isin(predicted, self._keys))) / 2
        scores_BG = hits_BG / rows_BG.clip(0.5)
        present_BG = (self._rows_BG > 0) & ~self._unscored
        if self._metric.startswith("worst"):
            return scores_BG.min(1, where=present_BG, initial=1)
        return scores_BG.sum(1, where=present_BG) / present_BG.sum(1).clip(1)

    def _count(self, groups: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Count the chosen rows of each group that remain without each block."""
        indices = (self._blocks * self._shape[1] + groups)[counted]
        within_BG = np.bincount(indices, minlength=math.prod(self._shape)).reshape(self._shape)
        return within_BG.sum(0) - within_BG


def interval(
    first: Sequence[SeedScores],
    second: Sequence[SeedScores],
    alpha: float,
    cell_per_scenario: bool = False,
) -> tuple[float, float]:
    """Return the interval of `first` minus `second`, each averaged over its scenarios.

    Both need two seeds or more. `cell_per_scenario` means that each scenario tests its own cell.
    """
    by_seed = [np.mean([runs.scores for runs in method], axis=0) for method in (first, second)]
    variances = np.array([scores.var(ddof=1) / len(scores) for scores in by_seed])
    seeds = 0.0
    if (total := variances.sum()) > 0:
        freedom = 1 / sum((variances / total) ** 2 / [len(scores) - 1 for scores in by_seed])
        seeds = _t_quantile(freedom, alpha) * math.sqrt(total)

    pairs = list(zip(first, second, strict=True))
    if cell_per_scenario and len(pairs) >= MIN_CELLS:
        gaps = np.array([one.scores.mean() - other.scores.mean() for one, other in pairs])
        test = _t_quantile(len(gaps) - 1, alpha) * gaps.std(ddof=1) / math.sqrt(len(gaps))
    else:
        # Scenarios share test rows, so their errors do not cancel.
        test = np.mean([_test_margin(one, other, alpha) for one, other in pairs])
    difference, margin = float(by_seed[0].mean() - by_seed[1].mean()), math.hypot(seeds, test)
    return difference - margin, difference + margin


def _test_margin(first: SeedScores, second: SeedScores, alpha: float) -> float:
    squares = 0.0
    for stratum in first.strata:
        gaps = (first.left_out - second.left_out)[stratum]
        if (freedom := len(gaps) - 1) > 0:
            squares += _t_quantile(freedom, alpha) ** 2 * freedom * gaps.var()
    return math.sqrt(squares)


def _t_quantile(freedom: float, alpha: float) -> float:
    # SciPy is slow to import, and the report of a single sweep does not need it.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - alpha / 2))
