"""Trains many heads at once, as a pack. Each ends as it would alone, up to rounding.

Axes: P heads, N rows, D width, K classes. Logits are laid out in memory as P × K × N: a softmax
over few classes then runs along the long axis, which is several times faster.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cgsweep.core.records import Point
from cgsweep.system.progress import Progress, silent
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.compute.transfers import to_device
from cgsweep.training.curve import LOSS_POINTS, training_metrics
from cgsweep.training.gradients import fast_products
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.loss import Loss, with_total
from cgsweep.training.schedule import BETA1, Schedule


def pack_key(loss: Loss, schedule: Schedule) -> Hashable | None:
    """Return a key that settings of one pack share, or None if the setting must train alone."""
    plain = schedule.optimizer == "adamw" and not (schedule.clip or schedule.validate_every)
    # A subclass may compute something else, so it has to declare `packable` itself.
    if not (plain and vars(type(loss)).get("packable")):
        return None
    common = _with_unit_factors(loss)
    return common, schedule.batch_size, schedule.sampling, schedule.beta2, schedule.eps


def train_pack(
    heads: Sequence[Head],
    losses: Sequence[Loss],
    schedules: Sequence[Schedule],
    z: Tensor,
    data: TrainingSet,
    seed: int,
    progress: Progress = silent,
) -> list[list[Point]]:
    """Train the heads in place on the embedded training rows. Return each one's curve of losses."""
    # Longest first, so that the heads which are still training form a prefix.
    order = sorted(range(len(heads)), key=lambda place: -schedules[place].steps)
    heads, schedules = [heads[i] for i in order], [schedules[i] for i in order]
    loss, longest = _with_unit_factors(losses[0]), schedules[0]
    factors = {
        term: z.new_tensor([getattr(losses[i], name) for i in order])
        for name, term in loss.varying.items()
    }
    trained = [name for name, each in heads[0].named_parameters() if each.requires_grad]
    stacked = {
        name: torch.stack([head.get_parameter(name).detach() for head in heads])
        for name, _ in heads[0].named_parameters()
    }
    adam = _AdamW(schedules, {name: stacked[name] for name in trained})
    one_batch = data.is_one_batch(longest.batch_size, longest.sampling)
    batches = data.order(longest.batch_size, longest.sampling, seed)

    count, history = len(heads), dict[str, Tensor]()
    with fast_products(z.device):
        for step in range(longest.steps):
            live = {k: v[:count].detach().requires_grad_(k in trained) for k, v in stacked.items()}
            index = slice(None) if one_batch else to_device(torch.tensor(next(batches)), z.device)
            rows = z if isinstance(index, slice) else z.index_select(0, index)
            value = loss(cast(Head, StackedHeads(heads[0].shape, live)), rows, Batch(data, index))
            if isinstance(value, dict):
                value = {k: v * factors[k][:count] if k in factors else v for k, v in value.items()}
            terms = with_total(value, count)
            terms["loss"].sum().backward()
            adam.step(step, count, live)
            for name, values in terms.items():
                if name not in history:
                    history[name] = z.new_zeros(longest.steps, len(heads))
                history[name][step, :count] = values.detach()
            while count and schedules[count - 1].steps == step + 1:
                count -= 1
            if step % 20 == 0:
                progress("Training heads", step, longest.steps)
    with torch.no_grad():
        for place, head in enumerate(heads):
            for name in trained:
                head.get_parameter(name).copy_(stacked[name][place])
    curves = {
        given: _curve({name: values[:, place].cpu() for name, values in history.items()}, schedule)
        for place, (given, schedule) in enumerate(zip(order, schedules, strict=True))
    }
    return [curves[place] for place in range(len(heads))]


def _curve(losses: Mapping[str, Tensor], schedule: Schedule) -> list[Point]:
    """Return the mean of each term over each tenth of the steps, as the trainer records it."""
    points, every = [], math.ceil(schedule.steps / LOSS_POINTS)
    for start in range(0, schedule.steps, every):
        stop = min(start + every, schedule.steps)
        means = {name: values[start:stop].mean() for name, values in losses.items()}
        metrics = training_metrics(means, schedule.rate(stop - 1))
        points.append(Point(step=stop, fraction=stop / schedule.steps, metrics=metrics))
    return points


def _with_unit_factors(loss: Loss) -> Loss:
    """Set the varying fields to 1. A field of 0 stays, since its term is then left out."""
    return loss.model_copy(update={name: float(bool(getattr(loss, name))) for name in loss.varying})


class _AdamW:
    """torch's AdamW, with a learning rate and a weight decay for each head."""

    def __init__(self, schedules: Sequence[Schedule], weights: dict[str, Tensor]):
        like = next(iter(weights.values()))
        steps = schedules[0].steps
        self._beta2, self._eps = schedules[0].beta2, schedules[0].eps
        self._rates = like.new_tensor(
            [[s.rate(min(t, s.steps - 1)) for s in schedules] for t in range(steps)]
        )
        decays = [schedule.weight_decay for schedule in schedules]
        self._decays = like.new_tensor(decays) if any(decays) else None
        self._states = {k: v.new_zeros(3, *v.shape) for k, v in weights.items()}

    @torch.no_grad()
    def step(self, step: int, count: int, live: dict[str, Tensor]) -> None:
        rates = self._rates[step, :count]
        for name, state in self._states.items():
            if (gradient := (weight := live[name]).grad) is None:
                continue
            move, mean, square = state[:, :count]
            # At a rate and a decay of 1, the fused kernel leaves just Adam's direction in `move`.
            adamw(
                *([move], [gradient], [mean], [square], [], [rates.new_full((), step)]),
                lr=1.0,
                weight_decay=1.0,
                beta1=BETA1,
                beta2=self._beta2,
                eps=self._eps,
                fused=True,
                amsgrad=False,
                maximize=False,
            )
            if self._decays is not None and weight.ndim > 2:
                weight.mul_((1 - rates * self._decays[:count])[:, None, None])
            weight.addcmul_(move, rates.view(-1, *[1] * (weight.ndim - 1)))


class StackedHeads:
    """The part of `Head` that packable losses use. Every result has a leading axis of heads."""

    def __init__(self, shape: HeadShape, parameters: Mapping[str, Tensor]):
        self.shape, self._parameters = shape, parameters
        self._rows: dict[str, Tensor] = {}

    @property
    def learned_bias(self) -> Tensor:
        return self._parameters["learned_bias"]

    def class_logits(self, z_ND: Tensor) -> Tensor:
        return self._logits("class", z_ND)

    def attribute_logits(self, z_ND: Tensor) -> Tensor:
        return self._logits("attribute", z_ND)

    def row_products(self, train_attributes: bool) -> Tensor:
        others = self._scaled_rows("attribute")
        products = self._scaled_rows("class") @ (others if train_attributes else others.detach()).mT
        return products * (-2 * self._parameters["log_scale"]).exp()[:, None, None]

    def _logits(self, part: str, z_ND: Tensor) -> Tensor:
        rows_PKD = self._scaled_rows(part)
        logits_PKN = (rows_PKD.flatten(0, 1) @ z_ND.T).view(*rows_PKD.shape[:2], -1)
        bias_PK = self._parameters.get(f"{part}_bias")
        return (logits_PKN if bias_PK is None else logits_PKN + bias_PK[:, :, None]).mT

    def _scaled_rows(self, part: str) -> Tensor:
        if part not in self._rows:
            weight = self._parameters[f"{part}_weight"]
            scale = self._parameters["log_scale"].exp()[:, None, None]
            unit = self.shape.unit_rows
            self._rows[part] = _ToLength.apply(weight, scale) if unit else weight * scale
        return self._rows[part]


class _ToLength(torch.autograd.Function):
    """r = β·w/‖w‖, whose gradient is β/‖w‖·(g − w·(g·w)/‖w‖²), in fewer passes than autograd."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        weight, scale = inputs
        length = torch.linalg.vector_norm(weight, dim=2, keepdim=True).clamp(min=1e-12)
        context.save_for_backward(weight, length, scale / length)
        return weight * (scale / length)

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, None]:
        weight, length, factor = context.saved_tensors
        work = outer[0] * weight
        along = work.sum(2, keepdim=True) / length.square()
        return torch.addcmul(outer[0], weight, along, value=-1, out=work).mul_(factor), None
