"""The probe loop for many settings at once. Each head ends as it would alone, up to rounding."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cgsweep.system.progress import Progress, silent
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
            rows = z if isinstance(index, slice) else z.index_select(0, index)
            loss.packed(Pack(heads[0].shape, live), rows, Batch(data, index)).sum().backward()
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
