"""Scores predictions with each block of test rows left out in turn.

Axes: B blocks of rows, K keys (the cells, domains or classes that the metric is taken over).
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

MIN_CELLS = 8
"""With fewer cells, their variance is too noisy, so the jackknife leaves out rows instead."""
_MIN_STAND_INS = 3
_MAX_BLOCKS = 100
Unit = Literal["rows", "groups", "ood_cells", "cells"]
"""What is left out together. With `ood_cells`, the ID rows are left out as rows."""


@dataclass(frozen=True)
class ScoredRows:
    """The test rows that a metric is computed on."""

    labels: np.ndarray
    domains: np.ndarray
    ood: np.ndarray
    train_counts: np.ndarray
    """The number of training rows in each cell, as domains × classes."""
    groups: np.ndarray | None = None
    """Rows with the same value belong together, as a patient's do."""
    unscored_domains: Collection[int] = ()

    @property
    def cells(self) -> np.ndarray:
        """Each row's cell, numbered class by class."""
        return self.labels * len(self.train_counts) + self.domains

    @property
    def unseen_cells(self) -> int:
        """The number of cells that training lacks."""
        return int(np.sum(self.train_counts == 0))


class Jackknife:
    """Divides the test rows into blocks, and computes a metric without each of them.

    ID and OOD rows are separate strata, because the gap between them is not sampling noise.
    A group can have rows of both kinds, so groups form one stratum.
    """

    def __init__(self, test: ScoredRows, metric: str, unit: Unit):
        self._test, self._metric = test, metric
        by = {
            "worst_domain_accuracy": test.domains,
            "macro_f1": test.labels,
            "all_cells_accuracy": 2 * test.cells + test.ood,
        }.get(metric, test.cells)
        self._keys, self._key_of_row = np.unique(by, return_inverse=True)
        self.blocks = np.empty(len(by), np.int64)
        self.strata: list[slice] = []
        self.by_cells = False
        random, count = np.random.default_rng(0), 0
        masks = [np.ones_like(test.ood)] if unit == "groups" else [test.ood, ~test.ood]
        for rows in filter(len, map(np.flatnonzero, masks)):
            self.blocks[rows] = count + self._shuffled_units(rows, unit, random) % _MAX_BLOCKS
            end = int(self.blocks[rows].max()) + 1
            self.strata.append(slice(count, end))
            count = end
        self._shape = (count, len(self._keys))
        self._rows_BK = self._count(self._key_of_row, np.ones(len(by), bool))

    def _shuffled_units(
        self, rows: np.ndarray, unit: Unit, random: np.random.Generator
    ) -> np.ndarray:
        """Number the rows of one stratum. Those with the same number are left out together."""
        test = self._test
        if unit == "groups":
            assert test.groups is not None
            distinct, groups = np.unique(test.groups[rows], return_inverse=True)
            return random.permutation(len(distinct))[groups]
        distinct, cells = np.unique(test.cells[rows], return_inverse=True)
        sampled = unit == "cells" or (unit == "ood_cells" and test.ood[rows[0]])
        # These metrics are defined by these exact cells, so the cells are not a sample.
        fixed = self._metric.startswith("worst") or self._metric == "train_weighted_accuracy"
        # Here the test cells stand in for further unseen ones, however few they are.
        stand_in = self._metric == "all_cells_accuracy" and len(distinct) < test.unseen_cells
        if sampled and not fixed and len(distinct) >= (_MIN_STAND_INS if stand_in else MIN_CELLS):
            self.by_cells = True
            return random.permutation(len(distinct))[cells]
        return np.lexsort((random.random(len(rows)), cells)).argsort()

    def left_out(self, predicted: np.ndarray) -> np.ndarray:
        """Return the metric without each block."""
        test, metric, keys, rows_BK = self._test, self._metric, self._keys, self._rows_BK
        hits_BK = self._count(self._key_of_row, predicted == test.labels)
        if metric == "accuracy":
            return hits_BK.sum(1) / rows_BK.sum(1).clip(1)
        if metric == "macro_f1":
            claimed_BK = self._count(np.searchsorted(keys, predicted), np.isin(predicted, keys))
            rows_BK = (rows_BK + claimed_BK) / 2
        scores_BK, present_BK = hits_BK / rows_BK.clip(0.5), self._rows_BK > 0

        def mean(weights_K: np.ndarray) -> np.ndarray:
            weights_BK = weights_K * present_BK
            return (scores_BK * weights_BK).sum(1) / weights_BK.sum(1).clip(1)

        if metric == "worst_domain_accuracy":
            present_BK &= ~np.isin(keys, list(test.unscored_domains))
        if metric.startswith("worst"):
            return scores_BK.min(1, where=present_BK, initial=1)
        if metric == "train_weighted_accuracy":
            return mean(test.train_counts.T.ravel()[keys])
        if metric == "all_cells_accuracy":
            unseen_share = test.unseen_cells / test.train_counts.size
            return (1 - unseen_share) * mean(keys % 2 == 0) + unseen_share * mean(keys % 2 == 1)
        return mean(np.ones(len(keys)))

    def _count(self, keys: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Count the chosen rows of each key that remain without each block."""
        indices = (self.blocks * self._shape[1] + keys)[counted]
        within_BK = np.bincount(indices, minlength=math.prod(self._shape)).reshape(self._shape)
        return within_BK.sum(0) - within_BK
