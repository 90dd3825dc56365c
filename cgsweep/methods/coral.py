"""Deep CORAL. Sun and Saenko, "Correlation Alignment for Deep Domain Adaptation", 2016."""

import math

import torch
from torch import Tensor

from cgsweep.extend import Batch, ClassLoss, FinetuneMethod, Head, Loss, ModelStage, Task
from cgsweep.methods._base import Weight


class CORALLoss(Loss):
    """CE + λ·(mean squared difference of two domains' means + that of their covariances).

    The penalty is averaged over the pairs of domains that have at least two rows in the batch.
    """

    weight: float
    on_head: bool
    """Align the features' products with the class rows, for when the features cannot change."""

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> dict[str, Tensor]:
        # Unit-length features are scaled to entries of about 1, so that λ suits any width.
        x = z * math.sqrt(z.shape[1]) if head.shape.unit_features else z
        x = x @ head.class_rows().T if self.on_head else x
        parts = [part for part in batch.by_domain(x) if len(part) > 1]
        penalty = z.new_zeros(())
        if len(parts) > 1:
            means = torch.stack([part.mean(0) for part in parts])
            covariances = torch.stack([part.T.cov() for part in parts])
            # The mean of (a − b)² over all pairs is twice the sample variance.
            penalty = 2 * (means.var(0).mean() + covariances.var(0).mean())
        return {"class": ClassLoss()(head, z, batch), "alignment": self.weight * penalty}


class CORAL(FinetuneMethod):
    """Deep CORAL: aligns the means and covariances of the domains' features."""

    lambda_coral: Weight = 1.0
    """The weight of the alignment penalty."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        on_head = CORALLoss(weight=self.lambda_coral, on_head=True)
        probe = self.probe(task, seed, on_head, last=task.frozen)
        if task.frozen:
            return probe
        return self.finetune(task, seed, on_head.but(on_head=False), probe)
