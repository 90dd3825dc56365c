"""Validation on cells: each fold hides some training cells, and is scored on them as unseen."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cgsweep.data.dataset import VALIDATION, Cell, Dataset, Grid, Split
from cgsweep.data.splits.hull import spanning
from cgsweep.training.labels import Labels

Fold = tuple[Cell, ...]

HEAD_FOLDS = 5
FINETUNE_FOLDS = 1
"""On real data, one fold chooses almost as well as five; see docs/selection.md."""
_MIN_ROWS = 3
"""A smaller cell is not hidden, since its accuracy would be mostly noise."""
_SLICES = 10


def cell_folds(grid: Grid, train_counts: np.ndarray, count: int) -> list[Fold]:
    """Return up to `count` disjoint sets of cells, each of which the other cells still reach."""
    counts = train_counts.ravel()
    seen = np.flatnonzero(counts)
    size = math.ceil(len(seen) / max(count, HEAD_FOLDS))
    left = np.random.default_rng(0).permutation(seen[counts[seen] >= _MIN_ROWS])
    folds: list[Fold] = []
    while len(folds) < count:
        # A cell can be hidden if those before it reach it, so the earliest of `left` go last.
        order = np.concatenate([np.setdiff1d(seen, left), left[::-1]])
        needed = spanning(grid.groups(order), grid.sizes)[::-1][: len(left)]
        if not len(hidden := left[~needed][:size]):
            break
        folds.append(tuple(grid.names(np.sort(hidden))))
        left = left[~np.isin(left, hidden)]
    return folds


def domain_folds(grid: Grid, train_counts: np.ndarray, count: int) -> list[Fold]:
    """Return the cells of up to `count` training domains, none of which takes a class with it."""
    seen = train_counts > 0
    spare = seen.any(1) & (seen.sum(0) > seen).all(1, where=seen)
    domains = np.random.default_rng(0).permutation(np.flatnonzero(spare))[:count]
    width = len(grid.classes)
    return [tuple(grid.names(each * width + np.flatnonzero(seen[each]))) for each in domains]


def fold_labels(dataset: Dataset, folds: Sequence[Fold]) -> list[Labels]:
    """Return each fold's labels. They hold no test row, and validation rows are never trained on.

    Besides its cells, each fold hides another tenth of the training rows, since the validation
    rows alone would leave the score on seen cells noisy.

    A fold is scored by its own share of unseen cells, which is larger than the task's. More holes
    let a model that leans on the domain score higher on the seen cells, and by the task's share
    that gain would outweigh its loss on the hidden ones.
    """
    if not folds:
        return []
    grid = dataset.grid
    cells = grid.locate(dataset.labels, dataset.attribute_codes)
    train, validation = dataset.splits == Split.TRAIN, np.isin(dataset.splits, VALIDATION)
    # The rows of one unit, which is a group or else the copies of one input, stay together.
    keys = dataset.inputs.content_keys if dataset.groups is None else dataset.groups
    units = np.unique(keys, return_inverse=True)[1]
    slices = np.random.default_rng(0).integers(_SLICES, size=units.max() + 1)[units]
    found = []
    for number, fold in enumerate(folds):
        hidden = grid.mask(fold)[cells]
        kept = train & ~hidden & (slices != number % _SLICES)
        emptied = train & ~hidden & (grid.count(cells[kept])[cells] == 0)
        kept |= train & ~hidden & np.isin(units, units[emptied])
        scored = validation | (train & ~np.isin(units, units[kept]))
        ood = hidden | (dataset.splits == Split.OOD_VAL)
        splits = np.select([kept, scored & ood, scored], [Split.TRAIN, *VALIDATION[::-1]], 0)
        found.append(Labels.of(replace(dataset, splits=splits.astype(np.int8))))
    return found
