"""How long and how a loop trains: optimiser, learning rate, batches and validation points."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import torch
from pydantic import Field
from torch import nn

from cgsweep.core.frozen import Frozen
from cgsweep.training.batches import Sampling

OptimizerName = Literal["adamw", "sgd"]
ProbeOptimizer = Literal[OptimizerName, "lbfgs"]
Decay = Literal["cosine", "linear", "constant"]
SGD_MOMENTUM = 0.9
BETA1 = 0.9


class Schedule(Frozen):
    steps: int = Field(ge=1)
    batch_size: int = Field(ge=1)
    lr: float = Field(gt=0)
    optimizer: ProbeOptimizer = "adamw"
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0
    decay: Decay = "cosine"
    warmup: float = 0.0
    """The share of the steps over which the learning rate rises."""
    clip: float | None = None
    sampling: Sampling = "shuffle"
    validate_every: int | None = None
    keep_best: str | None = None
    """The objective that picks among the validated steps. None keeps the last."""

    def lr_factor(self, step: int) -> float:
        """For the step that follows `step` finished ones."""
        rising = round(self.warmup * self.steps)
        if step < rising:
            return (step + 1) / rising
        done = (step - rising) / (self.steps - rising)
        if self.decay == "cosine":
            return (1 + math.cos(math.pi * done)) / 2
        return 1 - done if self.decay == "linear" else 1.0

    def validates(self, step: int) -> bool:
        return step == self.steps or bool(self.validate_every and step % self.validate_every == 0)


class Stepper:
    """An optimiser that follows a schedule."""

    def __init__(self, schedule: Schedule, parts: Iterable[tuple[nn.Module, float]]):
        """`parts` pairs each module with a factor on the learning rate."""
        self.schedule = schedule
        groups: list[dict[str, Any]] = []
        for module, factor in parts:
            trained = [each for each in module.parameters() if each.requires_grad and each.numel()]
            # Biases, norms and the logit scale are not decayed.
            for decayed in (True, False):
                if members := [each for each in trained if (each.ndim > 1) == decayed]:
                    decay = schedule.weight_decay if decayed else 0.0
                    peak = schedule.lr * factor
                    groups.append({"params": members, "weight_decay": decay, "peak": peak})
        self.parameters = [each for group in groups for each in group["params"]]
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.AdamW(groups, betas=(BETA1, schedule.beta2), eps=schedule.eps, fused=True)
            if schedule.optimizer == "adamw"
            else torch.optim.SGD(groups, momentum=SGD_MOMENTUM)
        )

    def step(self, step: int) -> None:
        if self.schedule.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.schedule.clip)
        factor = self.schedule.lr_factor(step)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        self.optimizer.step()
        for parameter in self.parameters:
            parameter.grad = None
