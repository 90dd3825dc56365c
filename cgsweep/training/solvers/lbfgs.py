"""A probe by preconditioned L-BFGS on all training rows.

Features of a pretrained encoder are badly conditioned, so it searches over P in W = W₀ + P·A.
A is the inverse square root of an estimate of the loss's curvature in W:
0.3·β²/K·ZᵀZ/n, plus what the loss adds, plus 0.02·I. Two heads that must be orthogonal need
other coordinates, which joint.py has.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, count, repeat
from typing import Any

import torch
from torch import Tensor

from cgsweep.system.progress import Progress, silent
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.gradients import backward_share
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss, Terms, with_total
from cgsweep.training.solvers.joint import JointCoordinates, OrthogonalHeadsLoss

_SAMPLE_ROWS = 8000
_CHUNK_ROWS = 8192
_HISTORY = 10
_FIRST_ROUNDS = (3, 5, 8, 13, 21)


@dataclass
class _Objective:
    """The loss on the training rows. Computing it leaves the gradients in the head."""

    head: Head
    loss: Loss
    z: Tensor
    data: TrainingSet
    on_pass: Callable[[], None]
    totals: Terms = field(default_factory=Terms)

    def on_first_rows(self, rows: int) -> Tensor:
        self.head.zero_grad()
        self.totals = {}
        for start in range(0, rows, _CHUNK_ROWS):
            index = slice(start, min(start + _CHUNK_ROWS, rows))
            terms = with_total(self.loss(self.head, self.z[index], Batch(self.data, index)))
            backward_share(terms, len(self.z[index]) / rows, self.totals)
        return self.totals["loss"]

    def __call__(self) -> Tensor:
        self.on_pass()
        return self.on_first_rows(len(self.z))


def minimize(
    head: Head,
    loss: Loss,
    z: Tensor,
    data: TrainingSet,
    iterations: int,
    progress: Progress = silent,
) -> Terms:
    """Train the head in place, and return the last loss computed. Stop early at a minimum."""
    passes = count(1)

    def on_pass() -> None:
        progress("Training a head", min(next(passes), iterations), iterations)

    objective = _Objective(head, loss, z, data, on_pass)
    if isinstance(loss, OrthogonalHeadsLoss):
        _minimize_in_rounds(objective, loss, iterations)
    else:
        _minimize_at_once(objective, iterations)
    head.zero_grad()
    return objective.totals


def _minimize_at_once(objective: _Objective, iterations: int) -> None:
    head = objective.head
    objective.on_first_rows(1)  # Shows which parameters the loss reaches.
    weights = {name: each for name, each in head.named_parameters() if each.grad is not None}
    starts = {name: each.detach().clone() for name, each in weights.items()}
    moves = {name: torch.zeros_like(each, requires_grad=True) for name, each in weights.items()}
    maps = _preconditioners(head, objective.loss, objective.z, weights)

    @torch.no_grad()
    def place() -> None:
        for name, weight in weights.items():
            weight.copy_(starts[name] + (moves[name] @ maps[name] if name in maps else moves[name]))

    def closure() -> Tensor:
        place()
        value = objective()
        for name, weight in weights.items():
            assert weight.grad is not None
            moves[name].grad = weight.grad @ maps[name] if name in maps else weight.grad
        return value

    _run_lbfgs(moves, closure, iterations)
    place()


def _minimize_in_rounds(objective: _Objective, loss: OrthogonalHeadsLoss, iterations: int) -> None:
    """Choose the coordinates anew between rounds, since the curvature changes as the heads turn."""
    index = slice(None, None, _sample_step(objective.z))
    z, batch = objective.z[index], Batch(objective.data, index)
    done, before = 0, math.inf
    for length in chain(_FIRST_ROUNDS, repeat(_FIRST_ROUNDS[-1])):
        coordinates = JointCoordinates(objective.head, loss, z, batch, first=done == 0)
        _run_round(objective, coordinates, min(length, iterations - done))
        done, after = done + length, objective.totals["loss"].item()
        if done >= iterations or math.isclose(after, before, rel_tol=1e-6):
            return
        before = after


def _run_round(objective: _Objective, coordinates: JointCoordinates, iterations: int) -> None:
    parameters = dict(objective.head.named_parameters())

    def place() -> dict[str, Tensor]:
        weights = coordinates.weights()
        objective.head.load_state_dict(weights, strict=False)
        return weights

    def closure() -> Tensor:
        weights, value = place(), objective()
        for move in coordinates.moves.values():
            move.grad = torch.zeros_like(move)
        gradients: list[Any] = [parameters[name].grad for name in weights]
        torch.autograd.backward(list(weights.values()), gradients)
        return value

    # torch's own limit on passes would cut a short round's line search off.
    _run_lbfgs(coordinates.moves, closure, iterations, most_passes=2 * iterations + 10)
    place()


def _run_lbfgs(
    moves: dict[str, Tensor],
    closure: Callable[[], Tensor],
    iterations: int,
    most_passes: int | None = None,
) -> None:
    torch.optim.LBFGS(
        moves.values(),
        max_iter=iterations,
        max_eval=most_passes,
        history_size=_HISTORY,
        line_search_fn="strong_wolfe",
    ).step(closure)


def _sample_step(z: Tensor) -> int:
    return math.ceil(len(z) / _SAMPLE_ROWS)


@torch.no_grad()
def _preconditioners(
    head: Head, loss: Loss, z: Tensor, weights: dict[str, torch.nn.Parameter]
) -> dict[str, Tensor]:
    sample = z[:: _sample_step(z)]
    moments = sample.T @ sample * (0.3 * head.log_scale.exp() ** 2 / len(sample))
    maps = {}
    for name, weight in weights.items():
        if weight.ndim == 2:
            added = loss.curvature(head) if name == "class_weight" else 0.0
            values, vectors = torch.linalg.eigh(moments / len(weight) + added)
            maps[name] = vectors * (values.clamp(min=0) + 0.02).rsqrt() @ vectors.T
    return maps
