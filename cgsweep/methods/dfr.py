"""Deep Feature Reweighting.

Kirichenko et al., "Last Layer Re-Training is Sufficient for Robustness to Spurious Correlations",
ICLR 2023. The paper retrains the head on validation rows. Here those select the setting, so the
head is retrained on training rows that the fine-tune did not see.
"""

from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor

from cgsweep.extend import (
    Batch,
    BuildContext,
    ClassLoss,
    FinetuneMethod,
    Head,
    Loss,
    ModelStage,
    RowWeights,
    Task,
)
from cgsweep.methods._base import Weight


class ReservedRows(RowWeights):
    """Reserves a share of each group for the head. A group too small to divide serves both."""

    share: float
    seed: int
    for_head: bool
    """Weigh the reserved rows so that all groups count equally, or else give the rest 1 each."""

    def weights(self, context: BuildContext) -> np.ndarray:
        train, rng = self.labels.train, np.random.default_rng(self.seed)
        groups = train.labels * self.labels.domains + train.domains
        order = np.lexsort((rng.random(len(train)), groups))
        weights = np.zeros(len(train))
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            count = min(round(self.share * len(rows)), len(rows) - 1)
            if self.for_head:
                reserved = rows[:count] if count else rows
                weights[reserved] = 1 / len(reserved)
            else:
                weights[rows[count:]] = 1
        return weights


class SparseClassLoss(Loss):
    """CE + λ·(the mean ℓ₁ norm of the class rows)."""

    weight: float

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> dict[str, Tensor]:
        norm = head.class_rows().abs().sum(1).mean()
        return {"class": ClassLoss()(head, z, batch), "l1": self.weight * norm}


class DFR(FinetuneMethod):
    """Deep Feature Reweighting: fine-tunes, then retrains the head on group-balanced rows."""

    reserved_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of each group that only the head sees. With 0, or frozen, it sees all rows."""
    lambda_l1: Weight = 0.001
    """The weight of the ℓ₁ penalty on the retrained head."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        share = 0.0 if task.frozen else self.reserved_share
        rest = ReservedRows(labels=task.labels, share=share, seed=seed, for_head=False)
        loss = SparseClassLoss(weight=self.lambda_l1)
        head = self.fresh_head(task, seed, loss)
        if not task.frozen:
            tuned = self.train(task, seed, ClassLoss(), weights=rest)
            head = head.but(features=tuned.output_features)
        # The weights balance the groups already, so `sampling` applies to the fine-tune alone.
        retrain = self.but(sampling="shuffle")
        return retrain.probe(task, seed, loss, start=head, weights=rest.but(for_head=True))
