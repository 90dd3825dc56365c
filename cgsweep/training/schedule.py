"""The settings of a training run, and the optimiser that follows them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.amp import GradScaler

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
        """Return the factor on the peak learning rate after `step` finished steps."""
        rising = round(self.warmup * self.steps)
        if step < rising:
            return (step + 1) / rising
        done = (step - rising) / (self.steps - rising)
        if self.decay == "cosine":
            return (1 + math.cos(math.pi * done)) / 2
        return 1 - done if self.decay == "linear" else 1.0

    def rate(self, step: int) -> float:
        return self.lr * self.lr_factor(step)

    def validates(self, step: int) -> bool:
        every = self.validate_every or self.steps
        return step == self.steps or (step > 0 and step % every == 0)


class ScheduledOptimizer:
    """AdamW or SGD, with a schedule's learning rate and gradient clipping."""

    def __init__(
        self,
        schedule: Schedule,
        parts: Iterable[tuple[nn.Module, float]],
        scaler: GradScaler | None = None,
    ):
        """`parts` pairs each module with a factor on the learning rate.

        `scaler` is the one that scaled the loss. It skips a step whose gradient has overflowed.
        """
        self.schedule, self._scaler = schedule, scaler or GradScaler(enabled=False)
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
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self.schedule.clip)
        factor = self.schedule.lr_factor(step)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        self._scaler.step(self.optimizer)
        self._scaler.update()
        for parameter in self.parameters:
            parameter.grad = None

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{name}": value
            for number, state in self.optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        for key, value in state.items():
            number, _, name = key.partition(".")
            parameter = self.parameters[int(number)]
            if value.shape == parameter.shape:
                # Fused AdamW needs its moments in the parameter's own memory layout.
                restored = parameter.detach().clone().copy_(value)
            else:
                restored = value.to(parameter.device, copy=True)
            self.optimizer.state[parameter][name] = restored
