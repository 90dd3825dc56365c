"""Many heads of one shape as stacked tensors, so that one product gives the logits of all.

Axes: P heads, N rows, D width, K classes. Logits are P × K × N: a softmax over few classes is
then computed along the long axis, which is several times faster.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cgsweep.training.heads import HeadShape


class Pack:
    def __init__(self, shape: HeadShape, tensors: Mapping[str, Tensor]):
        """`tensors` has each parameter of `Head`, and each field in which the losses differ."""
        self.shape, self._tensors = shape, tensors
        self._rows: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def overlaps(self, train_attributes: bool) -> Tensor:
        """W₁W₂ᵀ, of the class rows and the attribute rows."""
        others = self._scaled_rows("attribute")
        products = self._scaled_rows("class") @ (others if train_attributes else others.detach()).mT
        return products * (-2 * self["log_scale"]).exp()[:, None, None]

    def logits(self, part: str, z_ND: Tensor) -> Tensor:
        """Of the part `class` or `attribute`."""
        rows_PKD = self._scaled_rows(part)
        logits_PKN = (rows_PKD.flatten(0, 1) @ z_ND.T).view(*rows_PKD.shape[:2], -1)
        bias_PK = self._tensors.get(f"{part}_bias")
        return logits_PKN if bias_PK is None else logits_PKN + bias_PK[:, :, None]

    def _scaled_rows(self, part: str) -> Tensor:
        if part not in self._rows:
            weight, scale = self[f"{part}_weight"], self["log_scale"].exp()[:, None, None]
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


def cross_entropies(logits_PKN: Tensor, targets_N: Tensor, weights_N: Tensor | None) -> Tensor:
    """Each head's mean over the rows. A row with a negative target must have the weight 0."""
    weights_N = torch.ones_like(logits_PKN[0, 0]) if weights_N is None else weights_N
    return _CrossEntropy.apply(logits_PKN, targets_N.clamp(min=0), weights_N / len(targets_N))


class _CrossEntropy(torch.autograd.Function):
    """The gradient is softmax − one-hot. Written out, it takes half the passes over the logits."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        logits_PKN, targets_N, weights_N = inputs
        chances_PKN = logits_PKN.softmax(1)
        index_P1N = targets_N.expand(len(logits_PKN), 1, -1)
        right_P1N = chances_PKN.gather(1, index_P1N)
        context.save_for_backward(chances_PKN.scatter_(1, index_P1N, right_P1N - 1), weights_N)
        return -right_P1N[:, 0].clamp(min=1e-38).log() @ weights_N

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, None, None]:
        errors_PKN, weights_N = context.saved_tensors
        return errors_PKN.mul_(outer[0][:, None, None] * weights_N), None, None
