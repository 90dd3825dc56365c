"""What is kept of a model after its weights are dropped: its scores and its predictions."""

from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.labels import RowIndices

PREDICTIONS = "predictions.npz"


class Scores(Stage):
    """A model's result. It outlives the weights, so a repeated sweep trains nothing."""

    model: ModelStage

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        entry = context.get(self.model)
        return entry.result | {"seconds": entry.seconds}


class Predictions(Stage):
    """The likeliest class of some rows. It never sees their labels."""

    model: ModelStage
    rows: RowIndices

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        predicted, probability = self.model.predict(context, self.rows.indices)
        np.savez(folder / PREDICTIONS, predicted=predicted, probability=probability)
        return {}
