"""A Gaussian classifier in closed form, whose group means are additive.

z | y, a ~ N(μ + m_y + m_a, Σ). The effects m are fitted by least squares on the seen groups, which
gives every other group a mean too. Σ is the covariance of the residuals, shrunk towards a sphere.
All groups are equally likely, and the attributes are summed out as in CRM.

Axes: D width, G groups, T terms (the classes, then each attribute's values).
"""

import math
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from cgsweep.extend import BuildContext, Head, HeadShape, ModelStage, Task
from cgsweep.methods._base import Method
from cgsweep.methods.crm import check_group_count
from cgsweep.training.batches import TrainingSet
from cgsweep.training.solvers.ridge import feature_variances
from cgsweep.training.validation import predict

_RIDGE = 1e-3
"""In rows. It makes the effects unique, and gives 0 to a value that training lacks."""


class GaussianHead(ModelStage):
    shape: HeadShape
    shrinkage: float

    @property
    def is_solved(self) -> bool:
        return True

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        context.get(self.features)
        with context.meter.training(context.device, "fp32"):
            context.meter.count(len(self.labels.train))
            return self._fit(context, folder)

    def _fit(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        head, data = Head(self.shape).to(context.device), TrainingSet(self.labels, context.device)
        stream = self.stream(context)
        z = torch.cat([head.embed(batch) for batch in stream(self.labels.train.rows)])
        centre, sizes = z.mean(0), (data.classes, *data.attribute_sizes)
        effects_TD, covariance = _fit_additive(z - centre, _terms(data.groups, sizes), sum(sizes))
        sphere = feature_variances(covariance, self.shape).diag()
        weights_TD = torch.linalg.solve(covariance.lerp(sphere, self.shrinkage), effects_TD.T).T

        # log p(z | g) = w_g·(z − μ) − ½·w_g·m_g + const, where w_g and m_g are sums over g's terms.
        terms = _terms(torch.arange(math.prod(sizes), device=z.device), sizes)
        products_G = (weights_TD @ effects_TD.T)[terms[:, :, None], terms[:, None, :]].sum((1, 2))
        offset_G = -products_G / 2 - (weights_TD @ centre.double())[terms].sum(1)
        untrained = data.group_counts.sum(1, keepdim=True) == 0
        with torch.no_grad():
            head.class_weight.copy_(weights_TD[: data.classes])
            head.attribute_weight.copy_(weights_TD[data.classes :])
            head.group_offset.copy_(offset_G.view(data.classes, -1).masked_fill(untrained, -1e9))
        head.save(folder)
        return {"metrics": self.labels.score(predict(head, stream(self.labels.validation.rows))[0])}


def _terms(groups: Tensor, sizes: tuple[int, ...]) -> Tensor:
    """Return the terms that add up to each group: its class and its value of each attribute."""
    codes = torch.stack(torch.unravel_index(groups, sizes), dim=1)
    return codes + groups.new_tensor((0, *sizes[:-1])).cumsum(0)


def _fit_additive(z_ND: Tensor, terms: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the least-squares effect of each term, and the covariance of the residuals."""
    pairs = (terms[:, :, None] * count + terms[:, None, :]).flatten()
    gram_TT = pairs.bincount(minlength=count**2).view(count, count).double()
    sums_TD = z_ND.new_zeros(count, z_ND.shape[1])
    for column in terms.T:
        sums_TD.index_add_(0, column, z_ND)
    ridge_TT = _RIDGE * torch.eye(count).to(gram_TT)
    effects_TD = torch.linalg.solve(gram_TT + ridge_TT, sums_TD.double())
    for column in terms.T:
        z_ND = z_ND - effects_TD.float()[column]
    return effects_TD, (z_ND.T @ z_ND).double() / len(z_ND)


class AdditiveGaussian(Method):
    """Additive Gaussian: a closed-form head whose group means add a class's and a domain's."""

    shrinkage: Annotated[float, Field(ge=1e-6, le=1)] = 0.5
    """How far the covariance moves towards a sphere."""
    normalize_features: bool = True
    """Scale each row's features to unit length."""

    def plan(self, task: Task, seed: int) -> ModelStage:
        check_group_count(task, "The additive Gaussian")
        shape = HeadShape(
            kind="energy",
            width=task.backbone.width,
            classes=task.labels.classes,
            attributes=task.labels.attribute_sizes,
            unit_features=self.normalize_features,
            unit_rows=False,
        )
        return GaussianHead(
            features=task.features, labels=task.labels, shape=shape, shrinkage=self.shrinkage
        )
