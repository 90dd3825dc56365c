"""Model-labelled domains for rows that have none, from the frozen features."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import silhouette_score

from cgsweep.data.dataset import Dataset, Split
from cgsweep.stages.features import Features
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.labels import Examples

_FITTED_ROWS = 20_000
_SILHOUETTE_ROWS = 2000
_COMPONENTS = 64
_MOST_CLUSTERS = 8
_ROWS_PER_CELL = 10
"""There are so few clusters that an average cell has at least this many training rows."""


class InferredDomains(Stage):
    """Gives every row a domain."""

    features: Features
    examples: Examples
    """The rows to learn from."""

    @abstractmethod
    def targets(self, x: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """Return the domains of a sample of the examples, given their features."""

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        stream, examples = self.features.stream(context), self.examples
        context.progress("Labelling domains", 0, 0)
        sample = _sample(examples.domains, _FITTED_ROWS)
        x = torch.cat(list(stream(examples.rows[sample]))).cpu().numpy().astype(np.float64)
        mean = x.mean(axis=0)
        scale = (x - mean).std() or 1.0
        x = (x - mean) / scale
        targets = self.targets(x, sample)

        domains = np.full(len(self.features.inputs), targets[0])
        if len(np.unique(targets)) > 1:
            # A penalty that grows with the width treats narrow and wide features alike.
            model = LogisticRegression(C=10 / x.shape[1], max_iter=1000).fit(x, targets)
            batches = (batch.cpu().numpy() for batch in stream(np.arange(len(domains))))
            domains = np.concatenate([model.predict((each - mean) / scale) for each in batches])
        domains[examples.rows[sample]] = targets
        np.save(folder / "domains.npy", domains)
        return {}

    def load(self, context: BuildContext) -> np.ndarray:
        """Return each row's domain."""
        return np.load(context.get(self).folder / "domains.npy")


class FilledDomains(InferredDomains):
    """A classifier learns the examples' domains. It reads no class."""

    @classmethod
    def of(cls, features: Features, known: np.ndarray) -> Self:
        """Return the stage that learns from the rows whose domain in `known` is not -1."""
        rows = np.flatnonzero(known >= 0)
        blank = np.zeros_like(rows)
        return cls(features=features, examples=Examples(rows, blank, known[rows], blank > 0))

    def targets(self, x: np.ndarray, sample: np.ndarray) -> np.ndarray:
        return self.examples.domains[sample]


class ClusteredDomains(InferredDomains):
    """k-means on the examples' features, less their class's mean, so that it finds no classes.

    The silhouette chooses k. A classifier carries the clusters to other rows, without their class.
    """

    @classmethod
    def of(cls, features: Features, dataset: Dataset) -> Self:
        """Return the stage that clusters the training rows."""
        return cls(features=features, examples=Examples.of(dataset, Split.TRAIN))

    def targets(self, x: np.ndarray, sample: np.ndarray) -> np.ndarray:
        classes, labels = np.unique(self.examples.labels[sample], return_inverse=True)
        means = np.stack([x[labels == label].mean(axis=0) for label in range(len(classes))])
        residuals = x - means[labels]
        distinct = len(np.unique(residuals[:, 0]))
        most = min(_MOST_CLUSTERS, distinct - 1, max(2, len(x) // len(classes) // _ROWS_PER_CELL))
        if most < 2:
            return np.zeros(len(x), int)
        residuals = PCA(min(_COMPONENTS, *x.shape), random_state=0).fit_transform(residuals)
        choices = (
            KMeans(count, n_init=3, random_state=0).fit_predict(residuals)
            for count in range(2, most + 1)
        )

        def silhouette(clusters: np.ndarray) -> float:
            rows = _sample(clusters, _SILHOUETTE_ROWS)
            return float(silhouette_score(residuals[rows], clusters[rows]))

        return max(choices, key=silhouette)


def _sample(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of about `count` random rows, with at least one of each value."""
    order = np.random.default_rng(0).permutation(len(values))
    _, one_of_each = np.unique(values[order], return_index=True)
    return np.union1d(order[:count], order[one_of_each])
