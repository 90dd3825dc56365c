"""IRMv1. Arjovsky et al., "Invariant Risk Minimization", 2019."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cgsweep.extend import Batch, FinetuneMethod, Head, Loss, ModelStage, Task
from cgsweep.methods._base import Share, Weight


class IRMLoss(Loss):
    """mean_e R_e + λ·mean_e (dR_e/dw)², where w = 1 multiplies the logits."""

    weight: float
    start: float

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> dict[str, Tensor]:
        logits = head.class_logits(z)
        losses = cross_entropy(logits, batch.labels, reduction="none")
        # For one row, d CE(w·f, y)/dw = softmax(f)·f − f_y.
        slopes = (logits.softmax(1) * logits).sum(1) - logits.gather(1, batch.labels[:, None])[:, 0]
        risks = torch.stack([part.mean() for part in batch.by_domain(losses)])
        penalties = torch.stack([_squared_mean(part) for part in batch.by_domain(slopes)])
        weight = self.weight if batch.progress >= self.start else 0.0
        # Dividing by a large λ keeps the gradient at the size that the optimiser has adapted to.
        scale = max(1.0, weight)
        return {"risk": risks.mean() / scale, "invariance": weight / scale * penalties.mean()}


def _squared_mean(values: Tensor) -> Tensor:
    """Estimate the squared mean without bias, from the products of all pairs of different rows."""
    count = len(values)
    return (values.sum().square() - values.square().sum()) / max(1, count * (count - 1))


class IRM(FinetuneMethod):
    """IRMv1: penalises logits that any one domain would rather rescale."""

    lambda_irm: Weight = 1.0
    """The weight of the invariance penalty."""
    penalty_start: Share = 0.1
    """The share of the steps that train without the penalty."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        return self.train(task, seed, IRMLoss(weight=self.lambda_irm, start=self.penalty_start))
