"""Many heads of one shape as stacked tensors, so that one product gives the logits of all.

Axes: P heads, N rows, D width, K classes. Logits are laid out in memory as P × K × N: a softmax
over few classes then runs along the long axis, which is several times faster.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cgsweep.training.heads import HeadShape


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
