"""The estimate on simulated predictions, whose true accuracy is known."""

import numpy as np
import pytest

from cgsweep.sweep.selection import estimate
from cgsweep.sweep.selection.estimate import estimate_accuracy
from cgsweep.training.labels import Examples

SHAPE = (5, 6)


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(estimate, "_RESAMPLES", 30)


def simulate(rng, models=1, spread=0.1, rows=30, copies=1):
    """Return the estimate and the truth, where validation has four of eight unseen cells."""
    unseen = rng.permutation(np.flatnonzero(np.arange(30) % 6))[:8]  # No domain is lost.
    counts, accuracies = np.full(30, 50), rng.normal(0.8, spread / 2, 30)
    counts[unseen], accuracies[unseen] = 0, rng.normal(0.65, spread, 8)
    cells = np.repeat(np.setdiff1d(np.arange(30), unseen[4:]), rows)
    right = np.repeat(rng.random((models, len(cells))) < accuracies[cells], copies, axis=1)
    cells, groups = np.repeat(cells, copies), np.arange(len(cells) * copies) // copies
    domains, labels = np.divmod(cells, SHAPE[1])
    fold = Examples(np.arange(len(cells)), labels, domains, counts[cells] == 0, groups)
    best_first = np.argsort(right @ np.where(fold.ood, -2, -1))
    predicted = labels + 1 - right[best_first]
    found = estimate_accuracy(counts.reshape(SHAPE), (fold, predicted[:1]), [(fold, predicted)])
    return found, accuracies.clip(0, 1).mean()


@pytest.mark.parametrize("copies", [1, 5])
def test_the_interval_covers_the_truth_about_nine_times_in_ten(copies):
    rng = np.random.default_rng(0)
    runs = [simulate(rng, copies=copies) for _ in range(120)]
    assert 0.85 <= np.mean([found.low <= truth <= found.high for found, truth in runs]) <= 0.99


def test_the_best_of_twenty_equal_models_claims_little_of_its_luck(monkeypatch):
    def bias():
        rng = np.random.default_rng(0)
        runs = [simulate(rng, models=20, spread=0) for _ in range(30)]
        return np.mean([found.value - truth for found, truth in runs])

    corrected = bias()
    monkeypatch.setattr(estimate, "_luck", lambda *_: 0)
    assert bias() > 0.025 and abs(corrected) < bias() / 2
