"""Trains many heads at once, as a pack. Each ends as it would alone, up to rounding."""

from collections.abc import Hashable, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cgsweep.core.records import Metrics
from cgsweep.system.progress import Progress, silent
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.curve import training_metrics
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss, with_total
from cgsweep.training.precision import fast_products
from cgsweep.training.schedule import BETA1, Schedule
from cgsweep.training.solvers.stacked_heads import StackedHeads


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
) -> list[Metrics]:
    """Train the heads in place on the embedded training rows. Return each one's last loss."""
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

    count, last_losses = len(heads), {}
    with fast_products(z.device):
        for step in range(longest.steps):
            live = {k: v[:count].detach().requires_grad_(k in trained) for k, v in stacked.items()}
            index = slice(None) if one_batch else torch.from_numpy(next(batches)).to(z.device)
            rows = z if isinstance(index, slice) else z.index_select(0, index)
            value = loss(cast(Head, StackedHeads(heads[0].shape, live)), rows, Batch(data, index))
            if isinstance(value, dict):
                value = {k: v * factors[k][:count] if k in factors else v for k, v in value.items()}
            terms = with_total(value)
            terms["loss"].sum().backward()
            adam.step(step, count, live)
            while count and schedules[count - 1].steps == step + 1:
                count -= 1
                own = {name: values[count] for name, values in terms.items()}
                last_losses[order[count]] = training_metrics(own, schedules[count].rate(step))
            if step % 20 == 0:
                progress("Screening heads", step, longest.steps)
    with torch.no_grad():
        for place, head in enumerate(heads):
            for name in trained:
                head.get_parameter(name).copy_(stacked[name][place])
    return [last_losses[place] for place in range(len(heads))]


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
