"""Logit correction, the row LC of CRM's table."""

from typing import ClassVar, Literal

import torch
from torch import Tensor

from cgsweep.extend import Batch, FinetuneMethod, Head, Loss, ModelStage, Task, TrainingSet
from cgsweep.training.batches import Sampling
from cgsweep.training.loss import mean_cross_entropy

FLOOR = 1e-4


class AdjustedLoss(Loss):
    """CE(f(x) + log(p̂ + 1e-4), y), where p̂ is p̂(k, a) or p̂(k | a). Prediction uses f(x) alone."""

    packable = True

    conditional: bool
    counts: Literal["batch", "train"]
    sampling: Sampling = "shuffle"
    """Counts of the whole training set weigh each row as it is drawn."""

    @property
    def row_wise(self) -> bool:
        return self.counts == "train"

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor:
        data = batch.data
        if self.counts == "batch":
            counts_KE = _count(data, batch.groups, None)
        else:
            if "drawn" not in data.memory:
                drawn = data.sampling_weights(self.sampling)
                data.memory["drawn"] = _count(data, data.groups, drawn)
            counts_KE = data.memory["drawn"]
        counts_NK = counts_KE.T[batch.domains]
        total = counts_NK.sum(1, keepdim=True) if self.conditional else counts_KE.sum()
        logits = head.class_logits(z) + (counts_NK / total + FLOOR).log()
        return mean_cross_entropy(logits, batch.labels)


def _count(data: TrainingSet, groups: Tensor, weights: Tensor | None) -> Tensor:
    # Unlike bincount, this does not wait for the GPU.
    weights = torch.ones_like(groups).float() if weights is None else weights
    return torch.zeros_like(data.group_counts).put_(groups, weights, accumulate=True)


class LogitCorrection(FinetuneMethod):
    """LC: adds log p(class, domain) to the logits in training, and drops it to predict."""

    conditional: ClassVar[bool] = False

    prior_counts: Literal["batch", "train"] = "batch"
    """Count the groups in each batch, or in the whole training set, which suits many groups."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        counts = "train" if self.lp_l2 else self.prior_counts  # That solver's batch is all rows.
        loss = AdjustedLoss(conditional=self.conditional, counts=counts, sampling=self.sampling)
        return self.train(task, seed, loss)
