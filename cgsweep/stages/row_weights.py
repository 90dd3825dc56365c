"""Weights that say how often training draws each row."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.labels import Labels


class RowWeights(Stage):
    """A cached weight for each training row. Training draws rows in proportion to it.

    An epoch keeps its length, and a row of weight 0 is never drawn. A subclass may have fields of
    its own, including models whose predictions it needs.
    """

    labels: Labels
    """The task's labels."""

    @abstractmethod
    def weights(self, context: BuildContext) -> np.ndarray:
        """Return one finite, non-negative number for each row of `labels.train`."""

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        """Check the weights and store them. Raise InputError if training could not use them."""
        weights, rows = np.asarray(self.weights(context), np.float32), len(self.labels.train)
        usable = np.isfinite(weights).all() and (weights >= 0).all() and weights.any()
        if weights.shape != (rows,) or not usable:
            raise InputError(
                f"{type(self).__name__}.weights must return {rows:,} finite numbers, one for each "
                "training row, none negative and not all zero."
            )
        np.save(folder / "weights.npy", weights)
        return {}

    def load(self, context: BuildContext) -> np.ndarray:
        """Return the weights, computing them first if they are not cached."""
        return np.load(context.get(self).folder / "weights.npy")
