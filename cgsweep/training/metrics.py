"""Scores of predicted classes. A group is one class × domain cell that has rows."""

from collections.abc import Sequence

import numpy as np


def score(
    labels: np.ndarray,
    domains: np.ndarray,
    predicted: np.ndarray,
    unscored_domains: Sequence[int] = (),
) -> dict[str, float]:
    correct = (predicted == labels).astype(np.float64)
    by_group = _mean_by(labels * (domains.max() + 1) + domains, correct)
    scores = {
        "accuracy": correct.mean(),
        "balanced_accuracy": by_group.mean(),
        "worst_group_accuracy": by_group.min(),
        "macro_f1": _macro_f1(labels, predicted),
    }
    scored = ~np.isin(domains, unscored_domains)
    if scored.any():
        scores["worst_domain_accuracy"] = _mean_by(domains[scored], correct[scored]).min()
    return {name: float(value) for name, value in scores.items()}


def score_splits(
    kind: str,
    labels: np.ndarray,
    domains: np.ndarray,
    ood: np.ndarray,
    predicted: np.ndarray,
    unscored_domains: Sequence[int] = (),
) -> dict[str, float]:
    """Return SPLIT/METRIC for the ID rows, the OOD rows and both. `kind` is val or test.

    A split with no rows has no scores.
    """
    splits = {f"id_{kind}": ~ood, f"ood_{kind}": ood, kind: np.ones_like(ood)}
    return {
        f"{split}/{name}": value
        for split, rows in splits.items()
        if rows.any()
        for name, value in score(
            labels[rows], domains[rows], predicted[rows], unscored_domains
        ).items()
    }


def _mean_by(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    _, index = np.unique(keys, return_inverse=True)
    return np.bincount(index, values) / np.bincount(index)


def _macro_f1(labels: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean F1 over the classes among the true labels, as WILDS defines it."""
    size = max(labels.max(), predicted.max()) + 1
    actual = np.bincount(labels, minlength=size)
    claimed = np.bincount(predicted, minlength=size)
    hits = np.bincount(labels[predicted == labels], minlength=size)
    present = actual > 0
    return float((2 * hits[present] / (actual + claimed)[present]).mean())
