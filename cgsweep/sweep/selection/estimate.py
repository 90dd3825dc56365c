"""The accuracy over all cells to expect of the selected model, from validation alone.

The value is its `all_cells_accuracy`, less its luck: how much the best of several models overstates
itself, found by choosing again on resampled rows and cells (Efron's optimism). With folds, the seen
cells are scored by the model itself and the unseen ones by its twins in the folds.

The 90% interval adds two variances: that of the rows, and that of the unseen cells that were not
scored, which may be easier or harder than those that were.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from cgsweep.core.records import ExpectedAccuracy
from cgsweep.training.labels import Examples

LEVEL = 0.9
_RESAMPLES = 200
_PRIOR_CELLS = 2
"""A few unseen cells say little about their spread, so that of the seen ones counts as two more."""
_FOLD_INFLATION = 2.0
"""A fold's model has other holes than the selected one, and holes interact. This factor on the
cells' variance was fitted on real data; docs/selection.md checks it on other draws."""

Answers = tuple[Examples, np.ndarray]
"""Validation rows, and the classes that models gave them: models × rows, the selected one first."""


def estimate_accuracy(
    train_counts: np.ndarray, own: Answers, compared: Sequence[Answers]
) -> ExpectedAccuracy | None:
    """Return the estimate, or None if validation lacks a kind of cell that the grid has.

    Args:
        train_counts: The selected model's training rows, as domains × classes.
        own: That model's answers on the task's validation rows.
        compared: The answers by which it was chosen: on each fold, or on those same rows.
    """
    hidden = [(rows.take(rows.ood), predicted[:1, rows.ood]) for rows, predicted in compared]
    sample = _Sample.of([own, *hidden], train_counts)
    unseen, ood, weights = train_counts.ravel() == 0, sample.ood, sample.weights
    # One domain that training lacks is a single draw, however many cells it has.
    if ood.all() or (unseen.any() and not ood.any()) or not train_counts.any(1).all():
        return None
    accuracies = np.bincount(sample.places, sample.right[0]) / np.bincount(sample.places)

    # The rows of one group may all be right or wrong together, so each group counts once.
    counts = np.bincount(np.unique(np.stack([sample.places, sample.groups]), axis=1)[0])
    smoothed = (accuracies * counts + 0.5) / (counts + 1)
    variance, freedom = weights**2 @ (smoothed * (1 - smoothed) / counts), np.inf
    measured = unseen[sample.cells[ood]]
    if guessed := unseen.sum() - measured.sum():
        spread, freedom = _spread(accuracies[ood], accuracies[~ood])
        of_cells = spread * (guessed + guessed**2 / ood.sum()) / unseen.size**2
        of_cells *= 1 if measured.all() else _FOLD_INFLATION
        variance += of_cells
        freedom *= (variance / max(of_cells, 1e-12)) ** 2  # Satterthwaite's approximation.
    margin = stdtrit(min(freedom, 1e6), (1 + LEVEL) / 2) * np.sqrt(variance)

    value = weights @ accuracies - _luck(_Sample.of(compared, train_counts), bool(guessed))
    low, value, high = np.clip([value - margin, value, value + margin], 0, 1)
    return ExpectedAccuracy(value=value, low=low, high=high)


@dataclass(frozen=True)
class _Sample:
    """Scored rows. A cell that was scored both as seen and as unseen is listed twice."""

    cells: np.ndarray
    ood: np.ndarray
    weights: np.ndarray
    """Each listed cell's weight in `all_cells_accuracy`."""
    places: np.ndarray
    """Each row's place in the list of cells."""
    groups: np.ndarray
    right: np.ndarray
    """Models × rows: how often the model was right, since several folds may score one row."""

    @classmethod
    def of(cls, answers: Sequence[Answers], train_counts: np.ndarray) -> Self:
        parts = [part for part, _ in answers]
        rows, labels, domains, ood = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("rows", "labels", "domains", "ood")
        )
        groups = np.concatenate(
            [part.rows if part.groups is None else part.groups for part in parts]
        )
        predicted = np.concatenate([each for _, each in answers], axis=1)
        _, first, index = np.unique(2 * rows + ood, return_index=True, return_inverse=True)
        right = np.stack([np.bincount(index, each == labels) for each in predicted])

        codes = 2 * np.ravel_multi_index((domains, labels), train_counts.shape) + ood
        listed, places = np.unique(codes[first], return_inverse=True)
        cells, kinds = np.divmod(listed, 2)
        share = np.mean(train_counts == 0)
        weights = np.where(kinds, share, 1 - share) / np.bincount(kinds)[kinds]
        groups = np.unique(groups[first], return_inverse=True)[1]
        return cls(cells, kinds == 1, weights, places, groups, right / np.bincount(index))


def _spread(unseen: np.ndarray, seen: np.ndarray) -> tuple[float, float]:
    """Return the variance of an unseen cell's accuracy, and its degrees of freedom."""
    # A cell may lose nothing by being unseen, or twice the average, so the loss adds to the spread.
    prior = seen.var() + (seen.mean() - unseen.mean()) ** 2
    freedom = len(unseen) - 1 + _PRIOR_CELLS
    return (len(unseen) * unseen.var() + _PRIOR_CELLS * prior) / freedom, freedom


def _luck(sample: _Sample, resample_cells: bool) -> float:
    """Return how much higher the model that wins a resample scores on it than on the sample."""
    rng, gaps, places = np.random.default_rng(0), [], sample.places
    actual = sample.right @ (sample.weights / np.bincount(places))[places]
    for _ in range(_RESAMPLES):
        by_row = rng.exponential(size=sample.groups.max() + 1)[sample.groups]
        by_cell, count = sample.weights.copy(), sample.ood.sum()
        if resample_cells:
            by_cell[sample.ood] *= count * rng.dirichlet(np.ones(count))
        scores = sample.right @ (by_row * (by_cell / np.bincount(places, by_row))[places])
        # The noise that all models share averages to nothing, so taking it out costs no bias.
        errors = scores - actual
        gaps.append(errors[scores.argmax()] - errors.mean())
    return max(0.0, float(np.mean(gaps)))
