"""Labels, and the scores of predictions. Trials see only the training and validation labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cgsweep.core.records import Metrics
from cgsweep.data.dataset import Dataset, Split
from cgsweep.system.digests import digest_arrays, digest_json


@dataclass(frozen=True, eq=False)
class RowIndices:
    """Indices into the inputs, without labels."""

    indices: np.ndarray

    @cached_property
    def digest(self) -> str:
        return digest_arrays(self.indices)


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled rows: each array has one entry a row."""

    rows: np.ndarray
    """Indices into the inputs."""
    labels: np.ndarray
    domains: np.ndarray
    ood: np.ndarray
    groups: np.ndarray | None = None
    """Rows with the same value belong together, as a patient's do."""

    @classmethod
    def of(cls, dataset: Dataset, *splits: Split) -> Self:
        rows = dataset.rows(*splits)
        ood = np.isin(dataset.splits[rows], (Split.OOD_VAL, Split.OOD_TEST))
        labels, domains = dataset.labels[rows], dataset.domain_codes[rows]
        groups = None if dataset.groups is None else dataset.groups[rows]
        return cls(rows, labels.astype(np.int64), domains.astype(np.int64), ood, groups)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, mask: np.ndarray) -> "Examples":
        """Return the rows for which the mask is true."""
        groups = None if self.groups is None else self.groups[mask]
        return Examples(
            self.rows[mask], self.labels[mask], self.domains[mask], self.ood[mask], groups
        )

    @cached_property
    def digest(self) -> str:
        return digest_arrays(self.rows, self.labels, self.domains, self.ood)

    def score(self, kind: str, predicted: np.ndarray, task: "Labels") -> Metrics:
        """Return SPLIT/METRIC for the ID rows, the OOD rows and both. `kind` is val or test."""
        splits = {f"id_{kind}": ~self.ood, f"ood_{kind}": self.ood, kind: np.ones_like(self.ood)}
        scores: Metrics = {}
        for split, rows in splits.items():
            if rows.any():
                columns = self.labels[rows], self.domains[rows], predicted[rows]
                found = score(*columns, task.unscored_domains)
                found |= _train_weighted(*columns, task.train_counts)
                scores |= {f"{split}/{name}": value for name, value in found.items()}
        # (1 − w) × the mean over seen cells + w × the mean over unseen cells.
        shares = {f"id_{kind}": 1 - task.unseen_share, f"ood_{kind}": task.unseen_share}
        parts = {f"{split}/balanced_accuracy": w for split, w in shares.items() if w}
        if parts.keys() <= scores.keys():
            scores[f"{kind}/all_cells_accuracy"] = sum(w * scores[x] for x, w in parts.items())
        return scores


@dataclass(frozen=True, eq=False)
class Labels:
    """The training and validation labels of a task."""

    classes: int
    """The number of classes."""
    attribute_sizes: tuple[int, ...]
    """The number of values of each attribute."""
    train: Examples
    """The training rows, as NumPy arrays `rows` (indices into the inputs), `labels`, `domains`."""
    validation: Examples
    """The validation rows, in the same form."""
    unscored_domains: tuple[int, ...] = ()
    """The domains that `worst_domain_accuracy` leaves out."""
    by_grid_metric: bool = False
    """Whether the objective is one that results cached by the first release lack."""

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Return the labels of a data set's training and validation rows."""
        unscored = dataset.unscored_domains
        return cls(
            classes=len(dataset.classes),
            attribute_sizes=tuple(len(attribute.values) for attribute in dataset.attributes),
            train=Examples.of(dataset, Split.TRAIN),
            validation=Examples.of(dataset, Split.ID_VAL, Split.OOD_VAL),
            unscored_domains=tuple(i for i, name in enumerate(dataset.domains) if name in unscored),
        )

    @property
    def domains(self) -> int:
        """The number of domains, which are the combinations of the attributes' values."""
        return math.prod(self.attribute_sizes)

    @cached_property
    def train_counts(self) -> np.ndarray:
        """The number of training rows in each cell, as domains × classes."""
        cells = self.train.domains * self.classes + self.train.labels
        return np.bincount(cells, minlength=self.domains * self.classes).reshape(self.domains, -1)

    @cached_property
    def seen_groups(self) -> int:
        """The number of class × domain groups that have training rows."""
        return int(np.count_nonzero(self.train_counts))

    @property
    def unseen_share(self) -> float:
        """The share of the cells that have no training rows."""
        return 1 - self.seen_groups / self.train_counts.size

    @cached_property
    def digest(self) -> str:
        """What stands for these labels in a cache key."""
        sizes = [self.classes, self.attribute_sizes, self.unscored_domains]
        mark = ["grid"] if self.by_grid_metric else []
        return digest_json([sizes, self.train.digest, self.validation.digest, *mark])

    def can_score(self, objective: str) -> bool:
        """Return whether the validation rows give this SPLIT/METRIC a value."""
        return objective in self.score(self.validation.labels)

    def score(self, predicted: np.ndarray) -> Metrics:
        """Return the validation scores, given the predicted class of each validation row."""
        return self.validation.score("val", predicted, self)


def score(
    labels: np.ndarray,
    domains: np.ndarray,
    predicted: np.ndarray,
    unscored_domains: Sequence[int] = (),
) -> Metrics:
    """Return every metric. A group is one class × domain cell that has rows."""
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


def _train_weighted(
    labels: np.ndarray, domains: np.ndarray, predicted: np.ndarray, train_counts: np.ndarray
) -> Metrics:
    """Return the groups' accuracies weighted by their training rows, if any group has some."""
    cells = domains * train_counts.shape[1] + labels
    weights = train_counts.ravel()[np.unique(cells)]
    if not weights.any():
        return {}
    by_group = _mean_by(cells, predicted == labels)
    return {"train_weighted_accuracy": float(np.average(by_group, weights=weights))}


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
