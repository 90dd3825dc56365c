"""The device under test: the GPU, or in a rehearsal a CPU that rounds as a GPU does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cgsweep.training.compute import precision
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
def half_precision(dtype: torch.dtype) -> Iterator[None]:
    """Train encoders in this type, whatever the card would choose."""
    with patch.object(precision, "half_dtype", lambda device: dtype):
        yield


@contextmanager
def gpu_arithmetic(dtype: torch.dtype | None = None) -> Iterator[None]:
    """In a rehearsal, train encoders in bf16 and multiply in TF32, to test the tolerances."""
    default = torch.bfloat16 if REHEARSAL else precision.half_dtype(DEVICE)
    with half_precision(dtype or default), _TF32() if REHEARSAL else nullcontext():
        yield
