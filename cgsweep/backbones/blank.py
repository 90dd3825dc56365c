"""Builds a network without drawing random weights, which takes most of the time of building it."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

_DRAWS = {"uniform_", "normal_", "kaiming_uniform_", "erfinv_"}


class BlankWeights(TorchFunctionMode):
    """Inside, parameters get zeros in place of random values. Buffers are built as usual.

    The meta device would be simpler, but it loses the buffers that are not saved.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if isinstance(target, nn.Parameter) and func.__name__ in _DRAWS:
            target.detach().zero_()
            return target
        return func(*args, **kwargs)
