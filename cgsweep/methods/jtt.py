"""JTT. Liu et al., "Just Train Twice", ICML 2021."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from cgsweep.extend import BuildContext, ClassLoss, FinetuneMethod, ModelStage, RowWeights, Task
from cgsweep.methods._base import Positive


class UpweightErrors(RowWeights):
    """λ_up for each training row that the model gets wrong, and 1 for the others."""

    model: ModelStage
    factor: float

    def weights(self, context: BuildContext) -> np.ndarray:
        predicted, _ = self.model.predict(context, self.labels.train.rows)
        return np.where(predicted != self.labels.train.labels, self.factor, 1.0)


class JTT(FinetuneMethod):
    """Just Train Twice: trains briefly, then afresh with the first model's errors upweighted."""

    lambda_up: Positive = 5.0
    """How many times more often a row that the first model got wrong is drawn."""
    first_length: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The length of the first training, as a share of the second."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        brief = self.but(
            steps=math.ceil(self.first_length * self.finetune_steps(task)),
            lp_iterations=math.ceil(self.first_length * self.lp_iterations),
            checkpoint="last",
            wise_alpha=None,
        )
        first = brief.train(task, seed, ClassLoss())
        weights = UpweightErrors(labels=task.labels, model=first, factor=self.lambda_up)
        return self.train(task, seed, ClassLoss(), weights=weights)
