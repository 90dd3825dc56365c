"""The probe loop for many settings at once. Each head ends as it would alone, up to rounding."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from cgsweep.core.progress import Progress, silent
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss
from cgsweep.training.pack import Pack
from cgsweep.training.precision import fast_products
from cgsweep.training.schedule import BETA1, Schedule


def pack_key(loss: Loss, schedule: Schedule) -> Hashable | None:
    """Settings with equal keys can share a pack. None for one that must train alone."""
    plain = schedule.optimizer == "adamw" and not (schedule.clip or schedule.validate_every)
    # A subclass that changes the loss must not inherit its parent's packed form.
    if not plain or "packed" not in vars(type(loss)):
        return None
    fields = tuple(bool(v) if k in loss.varying else v for k, v in loss.fields().items())
    return type(loss), fields, schedule.batch_size, schedule.sampling, schedule.beta2, schedule.eps


def probe_pack(
    heads: Sequence[Head],
    losses: Sequence[Loss],
    schedules: Sequence[Schedule],
    z: Tensor,
    data: TrainingSet,
    seed: int,
    progress: Progress = silent,
) -> None:
    """Trains the heads in place, on the embedded training rows `z`."""
    # Longest first, so that the heads still training are always the first so many.
    order = sorted(range(len(heads)), key=lambda place: -schedules[place].steps)
    heads, schedules = [heads[i] for i in order], [schedules[i] for i in order]
    loss, longest = losses[0], schedules[0]
    trained = [name for name, each in heads[0].named_parameters() if each.requires_grad]
    tensors = {
        name: torch.stack([head.get_parameter(name).detach() for head in heads])
        for name, _ in heads[0].named_parameters()
    } | {name: z.new_tensor([getattr(losses[i], name) for i in order]) for name in loss.varying}
    adam = _AdamW(schedules, {name: tensors[name] for name in trained})
    whole = longest.batch_size >= len(data) and longest.sampling == "shuffle"
    batches = data.order(longest.batch_size, longest.sampling, seed)

    count = len(heads)
    with fast_products(z.device):
        for step in range(longest.steps):
            while schedules[count - 1].steps <= step:
                count -= 1
            live = {k: v[:count].detach().requires_grad_(k in trained) for k, v in tensors.items()}
            index = slice(None) if whole else torch.from_numpy(next(batches)).to(z.device)
            loss.packed(Pack(heads[0].shape, live), z[index], Batch(data, index)).sum().backward()
            adam.step(step, count, live)
            if step % 20 == 0:
                progress("probe", step, longest.steps)
    with torch.no_grad():
        for place, head in enumerate(heads):
            for name in trained:
                head.get_parameter(name).copy_(tensors[name][place])


class _AdamW:
    """torch's AdamW, with a learning rate and a weight decay for each head."""

    def __init__(self, schedules: Sequence[Schedule], weights: dict[str, Tensor]):
        like = next(iter(weights.values()))
        steps = schedules[0].steps
        self._beta2, self._eps = schedules[0].beta2, schedules[0].eps
        self._rates = like.new_tensor(
            [[s.lr * s.lr_factor(min(t, s.steps - 1)) for s in schedules] for t in range(steps)]
        )
        decays = [schedule.weight_decay for schedule in schedules]
        self._decays = like.new_tensor(decays) if any(decays) else None
        self._moments = {k: (torch.zeros_like(v), torch.zeros_like(v)) for k, v in weights.items()}

    @torch.no_grad()
    def step(self, step: int, count: int, live: dict[str, Tensor]) -> None:
        rates = self._rates[step, :count]
        unbias1, unbias2 = 1 - BETA1 ** (step + 1), (1 - self._beta2 ** (step + 1)) ** 0.5
        for name, moments in self._moments.items():
            weight, (mean, square) = live[name], (each[:count] for each in moments)
            if (gradient := weight.grad) is None:
                continue
            if self._decays is not None and weight.ndim > 2:
                weight.mul_((1 - rates * self._decays[:count])[:, None, None])
            mean.lerp_(gradient, 1 - BETA1)
            square.mul_(self._beta2).addcmul_(gradient, gradient, value=1 - self._beta2)
            spread = torch.sqrt(square, out=gradient).add_(self._eps * unbias2)
            by_head = (rates * (-unbias2 / unbias1)).view(-1, *[1] * (weight.ndim - 1))
            weight.addcmul_(torch.div(mean, spread, out=spread), by_head)
