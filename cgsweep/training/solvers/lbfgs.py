"""A probe by preconditioned L-BFGS on all training rows.

Features of a pretrained encoder are badly conditioned, so it searches over P in W = W₀ + P·A.
A is the inverse square root of an estimate of the loss's curvature in W:
0.3·β²/K·ZᵀZ/n, plus what the loss adds, plus 0.02·I.
"""

import torch
from torch import Tensor

from cgsweep.system.progress import Progress, silent
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.gradients import backward_share
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss, Terms, with_total

_SAMPLE_ROWS = 8000
_CHUNK_ROWS = 8192
_HISTORY = 10


def minimize(
    head: Head,
    loss: Loss,
    z: Tensor,
    data: TrainingSet,
    iterations: int,
    progress: Progress = silent,
) -> Terms:
    """Train the head in place, and return the last loss computed. Stop early at a minimum."""
    passes = 0
    totals: Terms = {}

    def evaluate(rows: int) -> Tensor:
        head.zero_grad()
        totals.clear()
        for start in range(0, rows, _CHUNK_ROWS):
            index = slice(start, min(start + _CHUNK_ROWS, rows))
            terms = with_total(loss(head, z[index], Batch(data, index)))
            backward_share(terms, len(z[index]) / rows, totals)
        return totals["loss"]

    evaluate(1)  # Shows which parameters the loss reaches.
    weights = {name: each for name, each in head.named_parameters() if each.grad is not None}
    starts = {name: each.detach().clone() for name, each in weights.items()}
    moves = {name: torch.zeros_like(each, requires_grad=True) for name, each in weights.items()}
    maps = _preconditioners(head, loss, z, weights)

    @torch.no_grad()
    def place() -> None:
        for name, weight in weights.items():
            weight.copy_(starts[name] + (moves[name] @ maps[name] if name in maps else moves[name]))

    def closure() -> Tensor:
        nonlocal passes
        place()
        value = evaluate(len(z))
        for name, weight in weights.items():
            assert weight.grad is not None
            moves[name].grad = weight.grad @ maps[name] if name in maps else weight.grad
        passes += 1
        progress("Training a head", min(passes, iterations), iterations)
        return value

    torch.optim.LBFGS(
        moves.values(), max_iter=iterations, history_size=_HISTORY, line_search_fn="strong_wolfe"
    ).step(closure)
    place()
    head.zero_grad()
    return totals


@torch.no_grad()
def _preconditioners(
    head: Head, loss: Loss, z: Tensor, weights: dict[str, torch.nn.Parameter]
) -> dict[str, Tensor]:
    sample = z[:: -(-len(z) // _SAMPLE_ROWS)]
    moments = sample.T @ sample * (0.3 * head.log_scale.exp() ** 2 / len(sample))
    maps = {}
    for name, weight in weights.items():
        if weight.ndim == 2:
            added = loss.curvature(head) if name == "class_weight" else 0.0
            values, vectors = torch.linalg.eigh(moments / len(weight) + added)
            maps[name] = vectors * (values.clamp(min=0) + 0.02).rsqrt() @ vectors.T
    return maps
