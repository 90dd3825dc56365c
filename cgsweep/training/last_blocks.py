"""Cuts an encoder below its top blocks, so that either part can run without the other."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cgsweep.backbones.blocks import Block, first_argument, recording_blocks
from cgsweep.backbones.encoder import Encoder

# The relative error in the features that rounding can explain, also with TF32.
_ROUNDING = 1e-3


class _ReachedCut(Exception):
    """Ends a forward pass at the first of the top blocks."""


class Cut:
    """An encoder as a lower part and `count` top blocks, with whatever follows them.

    Both parts run through the library's own `forward`, so masks and pooling stay the library's.
    The activations of text are rows × tokens × (width + 1): the last column is the attention mask,
    and padding is all zeros.

    Args:
        encoder: The encoder, in eval mode.
        count: The number of top blocks.
        example: A batch of one row.
    """

    def __init__(self, encoder: Encoder, count: int, example: Tensor):
        with recording_blocks(encoder.network) as blocks, torch.no_grad():
            encoder(example)
        self._encoder, self._example = encoder, example
        self._lower, self._first = blocks[:-count], blocks[-count].module
        self._is_text = encoder.architecture.modality == "text"

    def freeze(self) -> set[nn.Module]:
        """Freeze the parameters that the activations depend on. Return the lower part's layers."""
        layers: set[nn.Module] = set()
        with ExitStack() as hooks, torch.enable_grad():
            for layer in self._encoder.network.modules():
                hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: layers.add(m)))
            total = self._run_lower(self._example).sum()
        if total.requires_grad:  # Otherwise the first of the blocks reads the input itself.
            parameters = [each for each in self._encoder.parameters() if each.requires_grad]
            gradients = torch.autograd.grad(total, parameters, allow_unused=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.requires_grad_(gradient is None)
        return layers - {self._first}

    @torch.no_grad()
    def activations(self, batch: Tensor) -> Tensor:
        """Return what the lower part gives to the top blocks."""
        states = self._run_lower(batch)
        if not self._is_text:
            return states
        mask = batch[:, 1, :, None].to(states.dtype)
        return torch.cat([states * mask, mask], dim=2)

    def features(self, activations: Tensor) -> Tensor:
        """Return the encoder's features, from the activations of a batch."""
        # The pass starts from a dummy input. Text needs its true mask, and an image only one row.
        dummy = self._example
        if self._is_text:
            activations, mask = activations[..., :-1], activations[..., -1].long()
            dummy = torch.stack([torch.zeros_like(mask), mask, torch.zeros_like(mask)], dim=1)

        def substitute(module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
            own = first_argument(args, kwargs)
            channels_last = own.ndim == 4 and own.stride(1) == 1
            layout = torch.channels_last if channels_last else torch.contiguous_format
            # A copy, since a block may change its input in place.
            given = activations.clone(memory_format=layout)
            if args:
                return (given, *args[1:]), kwargs
            return args, kwargs | {next(iter(kwargs)): given}

        with ExitStack() as undo:
            undo.enter_context(self._before_first(substitute))
            for block in self._lower:
                if block.keeps_shape:
                    block.module.forward = partial(_skip, block)
                    undo.callback(delattr, block.module, "forward")
            return self._encoder(dummy)

    @torch.no_grad()
    def is_complete(self, batch: Tensor) -> bool:
        """Return whether the activations alone give this batch's features.

        They do not if something else crosses the cut, such as T5's position bias.
        """
        expected = self._encoder(batch)
        try:
            activations = self.activations(batch)
            found = self.features(activations)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
            return False
        fits = len(activations) == len(batch) and found.shape == expected.shape
        return fits and bool((found - expected).norm() <= _ROUNDING * expected.norm())

    def _run_lower(self, batch: Tensor) -> Tensor:
        reached = []

        def stop(module: nn.Module, args: Any, kwargs: Any) -> None:
            reached.append(first_argument(args, kwargs))
            raise _ReachedCut

        with self._before_first(stop), suppress(_ReachedCut):
            self._encoder(batch)
        return reached[0]

    def _before_first(self, hook: Callable[..., Any]) -> Any:
        return self._first.register_forward_pre_hook(hook, with_kwargs=True)


def _skip(block: Block, *args: Any, **kwargs: Any) -> Any:
    """Return a block's input in the form of its output."""
    states = first_argument(args, kwargs)
    return states if block.outputs is None else (states, *[None] * (block.outputs - 1))
