"""V-REx. Krueger et al., "Out-of-Distribution Generalization via Risk Extrapolation", ICML 2021."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cgsweep.extend import Batch, FinetuneMethod, Head, Loss, ModelStage, Task
from cgsweep.methods._base import Share, Weight


class VRExLoss(Loss):
    """mean_e R_e + λ·Var_e R_e, where R_e is the mean cross-entropy of domain e in the batch."""

    weight: float
    start: float

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> dict[str, Tensor]:
        losses = cross_entropy(head.class_logits(z), batch.labels, reduction="none")
        risks = torch.stack([part.mean() for part in batch.by_domain(losses)])
        weight = self.weight if batch.progress >= self.start else 0.0
        # Dividing by a large λ keeps the gradient at the size that the optimiser has adapted to.
        scale = max(1.0, weight)
        return {"risk": risks.mean() / scale, "variance": weight / scale * risks.var(correction=0)}


class VREx(FinetuneMethod):
    """V-REx: penalises the variance of the domains' risks."""

    lambda_vrex: Weight = 10.0
    """The weight of the variance."""
    penalty_start: Share = 0.1
    """The share of the steps that train without the penalty."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        return self.train(task, seed, VRExLoss(weight=self.lambda_vrex, start=self.penalty_start))
