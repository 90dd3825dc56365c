"""Mixup. Zhang et al., "mixup: Beyond Empirical Risk Minimization", ICLR 2018."""

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import cross_entropy

from cgsweep.extend import Batch, Callback, FinetuneMethod, Head, Loss, ModelStage, Task
from cgsweep.methods._base import Positive
from cgsweep.training.compute.transfers import to_device


class MixRows(Callback):
    """Gives each row a random partner in its batch, and a share λ ~ Beta(α, α) of the mix."""

    alpha: float
    mix_inputs: bool

    @property
    def needs_inputs(self) -> bool:
        return self.mix_inputs

    def before_step(self, inputs: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        partner = to_device(torch.randperm(len(inputs)), inputs.device)
        share = to_device(Beta(self.alpha, self.alpha).sample((len(inputs),)), inputs.device)
        batch = batch.with_extras(partner=partner, share=share, other=batch.labels[partner])
        return _mix(inputs, batch) if self.mix_inputs else inputs, batch


class MixupLoss(Loss):
    """λ·CE(f(x̃), y_i) + (1 − λ)·CE(f(x̃), y_j), where x̃ = λ·x_i + (1 − λ)·x_j."""

    mix_features: bool

    @property
    def row_wise(self) -> bool:
        return not self.mix_features

    def __call__(self, head: Head, z: Tensor, batch: Batch) -> Tensor:
        logits = head.class_logits(_mix(z, batch) if self.mix_features else z)
        own = cross_entropy(logits, batch.labels, reduction="none")
        other = cross_entropy(logits, batch.extras["other"], reduction="none")
        return torch.lerp(other, own, batch.extras["share"]).mean()


def _mix(values: Tensor, batch: Batch) -> Tensor:
    share = batch.extras["share"].view(-1, *[1] * (values.ndim - 1))
    return share * values + (1 - share) * values[batch.extras["partner"]]


class Mixup(FinetuneMethod):
    """Mixup: trains on convex combinations of two rows and of their labels."""

    mixup_alpha: Positive = 0.2
    """α of the Beta distribution. A larger one mixes more."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        # Token ids cannot be mixed, so for text the loss mixes the encoder's features.
        text = task.inputs.modality == "text"
        mix = MixRows(alpha=self.mixup_alpha, mix_inputs=not text)
        return self.train(task, seed, MixupLoss(mix_features=text), callbacks=[mix])
