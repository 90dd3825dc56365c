"""GroupDRO. Sagawa et al., "Distributionally Robust Neural Networks", ICLR 2020."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cgsweep.extend import Batch, FinetuneMethod, Head, Loss, ModelStage, Task
from cgsweep.methods._base import Weight


class GroupDROLoss(Loss):
    """Σ q_g·L_g, after q_g ← q_g·exp(η·L_g), with L_g the mean loss of group g in the batch."""

    key_name = "RobustLoss"

    eta: float

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor:
        seen, index = batch.data.seen
        group = batch.of(index)
        losses = cross_entropy(head.class_logits(z), batch.labels, reduction="none")
        zeros = losses.new_zeros(len(seen))
        sizes = zeros.index_add(0, group, torch.ones_like(losses))
        group_losses = zeros.index_add(0, group, losses) / sizes.clamp(min=1)
        memory = batch.data.memory
        memory["log_q"] = (
            memory.get("log_q", zeros) + self.eta * group_losses.detach()
        ).log_softmax(0)
        return memory["log_q"].exp() @ group_losses


class GroupDRO(FinetuneMethod):
    """GroupDRO: weighs up the groups whose loss is high."""

    eta: Weight = 0.01
    """η, the step size of the groups' weights."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        return self.train(task, seed, GroupDROLoss(eta=self.eta))
