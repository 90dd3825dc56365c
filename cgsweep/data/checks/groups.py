"""Finds rows that belong together, such as one patient's, on both sides of a split."""

import shlex
from collections.abc import Mapping

import numpy as np

from cgsweep.data.dataset import TEST, VALIDATION, Dataset, Split

_CROSSING_SHARE = 0.1
"""An unused column is reported if this share of the scored rows have their value in training."""


def group_warnings(dataset: Dataset, possible_groups: Mapping[str, np.ndarray]) -> list[str]:
    """Return notes on groups that cross given splits, and on unused columns that look like ids."""
    if dataset.groups is not None:
        splits = dataset.splits
        sides = splits == Split.TRAIN, np.isin(splits, VALIDATION), np.isin(splits, TEST)
        in_sides = np.bincount(np.concatenate([np.unique(dataset.groups[x]) for x in sides]))
        if not (crossing := np.count_nonzero(in_sides > 1)):
            return []
        return [
            f"Groups with rows in more than one of the given train, val and test: {crossing:,} of "
            f"{len(in_sides):,}. They can inflate the scores. Correct the splits, or have them "
            "drawn with --data split=none."
        ]
    warnings = []
    scored, train = dataset.rows(*VALIDATION, *TEST), dataset.rows(Split.TRAIN)
    for name, values in possible_groups.items():
        count, share = len(np.unique(values)), np.isin(values[scored], values[train]).mean()
        if share >= _CROSSING_SHARE and _looks_like_id(values[train], dataset.labels[train]):
            warnings.append(
                f"{name!r} looks like an id: it has {count:,} values, and {share:.0%} of the "
                "validation and test rows share theirs with a training row. If such rows belong "
                f"together, the scores are inflated; pass --data {shlex.quote(f'group={name}')}."
            )
    return warnings


def _looks_like_id(values: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether a column has too many values for a category, or gives the class away."""
    count, pairs = len(np.unique(values)), len(np.unique(np.stack([values, labels], 1), axis=0))
    gives_class = pairs <= 1.1 * count and count > 2 * len(np.unique(labels))
    return bool(count >= np.sqrt(len(values)) or gives_class)
