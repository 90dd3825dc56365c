"""The device under test: the GPU, or in a rehearsal a CPU that rounds as a GPU does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cgsweep.backbones.encoder import Encoder
from tests.gpu import REHEARSAL_VARIABLE

REHEARSAL = bool(os.environ.get(REHEARSAL_VARIABLE))
DEVICE = torch.device("cpu" if REHEARSAL else "cuda")

needs_gpu = pytest.mark.skipif(not (REHEARSAL or torch.cuda.is_available()), reason="needs a GPU")


class _TF32(TorchFunctionMode):
    """Rounds the operands of products to TF32's 10-bit mantissa, which float16 shares."""

    PRODUCTS = frozenset({"addmm", "baddbmm", "bmm", "conv2d", "einsum", "linear", "matmul", "mm"})

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in self.PRODUCTS:
            args = [self._round(each) for each in args]
        return function(*args, **(kwargs or {}))

    @staticmethod
    def _round(value):
        if not isinstance(value, Tensor) or value.dtype != torch.float32:
            return value
        return value + (value.half().float() - value).detach()


@contextmanager
def gpu_arithmetic() -> Iterator[None]:
    """In a rehearsal, train encoders in bf16 and multiply in TF32, to test the tolerances."""
    if not REHEARSAL:
        yield
        return
    forward = Encoder.forward

    def forward_in_bf16(encoder, batch):
        with torch.autocast("cpu", torch.bfloat16, enabled=encoder.training):
            return forward(encoder, batch)

    with patch.object(Encoder, "forward", forward_in_bf16), _TF32():
        yield
