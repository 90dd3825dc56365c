"""The accuracy over all cells to expect of the selected model, from validation alone.

The value is the winner's `all_cells_accuracy`, less its luck: how much the best of several models
overstates itself, found by choosing again on resampled rows and cells (Efron's optimism). The 90%
interval adds two variances: that of the rows, and that of the unseen cells that were not scored,
which may be easier or harder than those that were.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from cgsweep.core.records import ExpectedAccuracy
from cgsweep.training.labels import Examples

LEVEL = 0.9
_RESAMPLES = 200
_PRIOR_CELLS = 2
"""A few unseen cells say little about their spread, so that of the seen ones counts as two more."""
_FOLD_INFLATION = 2.5
"""A fold's model has other holes than the selected one, and holes interact. This factor on the
cells' variance was fitted on real data; docs/selection.md checks it on other draws."""


def estimate_accuracy(
    train_counts: np.ndarray, folds: Sequence[Examples], predicted: np.ndarray
) -> ExpectedAccuracy | None:
    """Return the estimate, or None if validation lacks a kind of cell that the grid has.

    Args:
        train_counts: The selected model's training rows, as domains × classes.
        folds: The validation rows of each fold, or of the whole task.
        predicted: Models × the rows of all folds. The selected model comes first.
    """
    unseen = train_counts.ravel() == 0
    cells, units, right = _distinct_rows(folds, predicted, train_counts.shape)
    # The index of a scored cell is doubled, plus 1 if it was unseen when it was scored.
    scored, cells = np.unique(cells, return_inverse=True)
    ood, share = scored % 2 == 1, unseen.mean()
    # One domain that training lacks is a single draw, however many cells it has.
    if ood.all() or (share and not ood.any()) or not train_counts.any(1).all():
        return None
    weights = np.where(ood, share / max(ood.sum(), 1), (1 - share) / (~ood).sum())
    accuracies = np.bincount(cells, right[0]) / np.bincount(cells)

    # The rows of one group may all be right or wrong together, so each group counts once.
    counts = np.bincount(np.unique(np.stack([cells, units]), axis=1)[0])
    smoothed = (accuracies * counts + 0.5) / (counts + 1)
    rows_variance = weights**2 @ (smoothed * (1 - smoothed) / counts)
    cells_variance, freedom = 0.0, np.inf
    if guessed := unseen.sum() - unseen[scored[ood] // 2].sum():
        spread, freedom = _spread(accuracies[ood], accuracies[~ood])
        cells_variance = spread * (guessed + guessed**2 / ood.sum()) / unseen.size**2
        cells_variance *= 1 if unseen[scored[ood] // 2].all() else _FOLD_INFLATION
    variance = rows_variance + cells_variance
    if cells_variance:
        freedom *= (variance / cells_variance) ** 2  # Satterthwaite's approximation.
    margin = stdtrit(min(freedom, 1e6), (1 + LEVEL) / 2) * np.sqrt(variance)

    varying = ood if guessed else np.zeros_like(ood)
    value = weights @ accuracies - _luck(right, cells, units, weights, varying)
    low, value, high = np.clip([value - margin, value, value + margin], 0, 1)
    return ExpectedAccuracy(value=value, low=low, high=high)


def _distinct_rows(
    folds: Sequence[Examples], predicted: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's cell and group, and how often each model was right on it."""
    rows, labels, domains, ood = (
        np.concatenate([getattr(fold, name) for fold in folds])
        for name in ("rows", "labels", "domains", "ood")
    )
    groups = np.concatenate([fold.rows if fold.groups is None else fold.groups for fold in folds])
    _, first, index = np.unique(2 * rows + ood, return_index=True, return_inverse=True)
    right = np.stack([np.bincount(index, each == labels) for each in predicted])
    cells = 2 * np.ravel_multi_index((domains, labels), shape) + ood
    units = np.unique(groups[first], return_inverse=True)[1]
    return cells[first], units, right / np.bincount(index)


def _spread(unseen: np.ndarray, seen: np.ndarray) -> tuple[float, float]:
    """Return the variance of an unseen cell's accuracy, and its degrees of freedom."""
    # A cell may lose nothing by being unseen, or twice the average, so the loss adds to the spread.
    prior = seen.var() + (seen.mean() - unseen.mean()) ** 2
    freedom = len(unseen) - 1 + _PRIOR_CELLS
    return (len(unseen) * unseen.var() + _PRIOR_CELLS * prior) / freedom, freedom


def _luck(
    right: np.ndarray, cells: np.ndarray, units: np.ndarray, weights: np.ndarray, vary: np.ndarray
) -> float:
    """Return how much higher the model that wins a resample scores on it than on the sample."""
    rng, gaps = np.random.default_rng(0), []
    actual = right @ (weights / np.bincount(cells))[cells]
    for _ in range(_RESAMPLES):
        by_row, by_cell = rng.exponential(size=units.max() + 1)[units], weights.copy()
        by_cell[vary] *= rng.dirichlet(np.ones(vary.sum())) * vary.sum()
        scores = right @ (by_row * (by_cell / np.bincount(cells, by_row))[cells])
        # The noise that all models share averages to nothing, so taking it out costs no bias.
        errors = scores - actual
        gaps.append(errors[scores.argmax()] - errors.mean())
    return max(0.0, float(np.mean(gaps)))
