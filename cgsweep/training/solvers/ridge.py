"""Heads with an L2 penalty, solved to convergence, many penalties at once.

Each head minimises loss + ½·λ·Σ_d σ_d²·‖βW_d‖², with σ_d² from `feature_variances`. So one λ means
the same for every encoder. Biases are not penalised.

The features are centred and rotated onto their principal axes, where a diagonal preconditioner
is nearly exact. Axes: P heads, N rows, D width, M numbers in one head.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor

from cgsweep.core.records import Metrics
from cgsweep.system.progress import Progress, silent
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.curve import training_metrics
from cgsweep.training.energies import logits_per_row
from cgsweep.training.heads import MAX_TABLE, Head, HeadShape
from cgsweep.training.loss import Loss, with_total
from cgsweep.training.solvers.packed import StackedHeads

MAX_ITERATIONS = 200
_TOLERANCE = 2e-5
"""A head has converged when its next step promises to lower the loss by less than this."""
_HISTORY = 8
_SAMPLE_ROWS = 8000
_CURVATURE = 0.3
"""About the curvature of cross-entropy in one of K logits, times K."""

Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From some heads' numbers and their places in the pack, to their losses and gradients."""


def solve_ridge(
    heads: Sequence[Head],
    penalties: Sequence[float],
    loss: Loss,
    z: Tensor,
    data: TrainingSet,
    progress: Progress = silent,
) -> list[Metrics]:
    """Fit free heads of one shape in place, each with its penalty. Return each one's loss."""
    centre, rotation, variances = _principal_axes(z, heads[0].shape)
    z = (z - centre) @ rotation
    trained = {k: v for k, v in heads[0].named_parameters() if v.requires_grad and v.numel()}
    sizes = [each.numel() for each in trained.values()]
    decay_PM, scale_PM = _decays_and_scales(trained, z.new_tensor(penalties), variances)
    logits = logits_per_row(heads[0].shape.seen_groups, data.classes, data.domain_count)
    chunk = max(1, MAX_TABLE // (len(heads) * logits))

    def named(flat_PM: Tensor) -> dict[str, Tensor]:
        parts = zip(trained.items(), flat_PM.split(sizes, dim=1), strict=True)
        return {name: part.unflatten(1, like.shape) for (name, like), part in parts}

    def objective(x_PM: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        weights_PM = (x_PM * scale_PM[places]).requires_grad_()
        gradient_PM = decay_PM[places] * weights_PM.detach()
        total_P = (gradient_PM * weights_PM.detach()).sum(1) / 2
        for start in range(0, len(z), chunk):
            rows = slice(start, start + chunk)
            stack = StackedHeads(heads[0].shape, named(weights_PM) | {"log_scale": 0 * total_P})
            terms = with_total(loss(cast(Head, stack), z[rows], Batch(data, rows)), len(places))
            value_P = terms["loss"] * len(z[rows]) / len(z)
            gradient_PM += torch.autograd.grad(value_P.sum(), weights_PM)[0]
            total_P = total_P + value_P.detach()
        return total_P, gradient_PM * scale_PM[places]

    x_PM, losses_P = _minimize(objective, torch.zeros_like(scale_PM), progress)
    solved = named(x_PM * scale_PM)
    for place, head in enumerate(heads):
        _store(head, {name: each[place] for name, each in solved.items()}, centre, rotation, data)
    return [training_metrics({"loss": value}) for value in losses_P]


def feature_variances(covariance: Tensor, shape: HeadShape) -> Tensor:
    """Return the variance that regularisation takes as the unit of each feature.

    Features of unit length share their mean variance. Raw ones may be measurements in different
    units, so each has its own.
    """
    own = covariance.diag()
    variances = own.mean().expand_as(own) if shape.unit_features else own
    return torch.where(variances > 1e-12, variances, 1.0)


def _principal_axes(z: Tensor, shape: HeadShape) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, a map onto the axes that divides by σ, and the variance along each axis."""
    centre = z.mean(0)
    sample = z[:: -(-len(z) // _SAMPLE_ROWS)] - centre
    covariance = sample.T @ sample / len(sample)
    inverse = feature_variances(covariance, shape).rsqrt()
    variances, axes = torch.linalg.eigh(covariance * inverse * inverse[:, None])
    return centre, axes * inverse[:, None], variances.clamp(min=0)


def _decays_and_scales(
    trained: dict[str, torch.nn.Parameter], penalties_P: Tensor, variances_D: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each number's λ, and the inverse square root of the curvature in it."""
    decays, curvatures = [], []
    for each in trained.values():
        is_weight = each.ndim == 2
        decays.append((penalties_P[:, None] * is_weight).expand(-1, each.numel()))
        variance = variances_D.repeat(len(each)) if is_weight else 1.0
        curvatures.append(decays[-1] + _CURVATURE / len(each) * variance)
    return torch.cat(decays, dim=1), torch.cat(curvatures, dim=1).rsqrt()


def _minimize(objective: Objective, x_PM: Tensor, progress: Progress) -> tuple[Tensor, Tensor]:
    """L-BFGS on each row by itself. A row whose step fails tries a shorter one next time."""
    value_P, gradient_PM = objective(x_PM, torch.arange(len(x_PM), device=x_PM.device))
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_HISTORY)
    length_P, unit_P = torch.ones_like(value_P), torch.ones_like(value_P)
    going_P = torch.ones_like(value_P, dtype=torch.bool)
    for iteration in range(MAX_ITERATIONS):
        step_PM = -length_P[:, None] * _newton_step(gradient_PM, history, unit_P)
        promised_P = -(step_PM * gradient_PM).sum(1)
        going_P &= promised_P > _TOLERANCE
        if not len(places := going_P.nonzero()[:, 0]):
            break
        progress("Fitting heads", iteration, 0)
        new_P, new_PM = value_P.clone(), gradient_PM.clone()
        new_P[places], new_PM[places] = objective((x_PM + step_PM)[places], places)
        taken_P = going_P & (new_P <= value_P - 1e-4 * promised_P)
        step_PM = torch.where(taken_P[:, None], step_PM, 0)
        change_PM = torch.where(taken_P[:, None], new_PM - gradient_PM, 0)
        curvature_P = (step_PM * change_PM).sum(1)
        history.append((step_PM, change_PM, torch.where(curvature_P > 0, 1 / curvature_P, 0)))
        unit_P = torch.where(curvature_P > 0, curvature_P / change_PM.square().sum(1), unit_P)
        x_PM, gradient_PM = x_PM + step_PM, gradient_PM + change_PM
        value_P = torch.where(taken_P, new_P, value_P)
        length_P = torch.where(taken_P, 1.0, length_P / 3)
    return x_PM, value_P


def _newton_step(
    gradient_PM: Tensor, history: Sequence[tuple[Tensor, Tensor, Tensor]], unit_P: Tensor
) -> Tensor:
    """Return the inverse Hessian's estimate times the gradient, by the two-loop recursion."""
    result_PM, shares = gradient_PM.clone(), []
    for step_PM, change_PM, inverse_P in reversed(history):
        shares.append(inverse_P * (step_PM * result_PM).sum(1))
        result_PM.addcmul_(change_PM, shares[-1][:, None], value=-1)
    result_PM *= unit_P[:, None]
    for (step_PM, change_PM, inverse_P), share_P in zip(history, reversed(shares), strict=True):
        result_PM.addcmul_(step_PM, (share_P - inverse_P * (change_PM * result_PM).sum(1))[:, None])
    return result_PM


@torch.no_grad()
def _store(
    head: Head, solved: dict[str, Tensor], centre: Tensor, rotation: Tensor, data: TrainingSet
) -> None:
    """Write a solution into the head, undoing the rotation and the centring."""
    for name, value in solved.items():
        own = value @ rotation.T / head.log_scale.exp() if value.ndim == 2 else value
        head.get_parameter(name).copy_(own)
    if head.class_bias is not None:
        head.class_bias.sub_(head.log_scale.exp() * head.class_weight @ centre)
    else:
        head.learned_bias.add_(head.negative_energies(centre[None]).flatten()[data.seen[0]])
