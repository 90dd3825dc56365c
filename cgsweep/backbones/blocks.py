"""Finds the parts of a network that can be adapted, from its structure and one forward pass."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Block:
    """A unit that a network repeats, such as a transformer layer or a residual block."""

    module: nn.Module
    keeps_shape: bool
    """Whether its output has the shape of its input."""
    outputs: int | None
    """The length of the tuple that it returns, or None if it returns a bare tensor."""


def first_argument(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the first argument of a module's call, whether it came by position or by name."""
    return next(iter([*args, *kwargs.values()]), None)


@contextmanager
def recording_blocks(network: nn.Module) -> Iterator[list[Block]]:
    """Yield a list that, after one forward pass inside, holds the blocks in the order they ran."""
    blocks: list[Block] = []

    def record(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        outputs = len(output) if isinstance(output, tuple) else None
        before, after = first_argument(args, kwargs), output[0] if outputs else output
        # What works on pooled features belongs to the head.
        if all(isinstance(each, Tensor) and each.ndim > 2 for each in (before, after)):
            blocks.append(Block(module, before.shape == after.shape, outputs))

    kinds = {type(each) for each in _listed_blocks(network)}
    with ExitStack() as hooks:
        for module in _outermost(network, kinds):
            hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
        yield blocks
    # A block that runs at several depths, as ALBERT's does, is not on top of anything.
    calls = Counter(block.module for block in blocks)
    blocks[:] = [block for block in blocks if calls[block.module] == 1]


def lora_targets(network: nn.Module, blocks: Sequence[Block]) -> tuple[list[str], list[str]]:
    """Return the names of the layers, and of the bare weight matrices, that get LoRA adapters."""
    roots = [block.module for block in blocks] or [network]
    inside = {layer for root in roots for layer in root.modules()}
    layers = {name: layer for name, layer in network.named_modules() if layer in inside}
    # open_clip's attention keeps its queries, keys and values in a parameter, not in a layer.
    # peft wraps such a module whole, and can then reach no layer within it.
    fused = [name for name, layer in layers.items() if _has_fused_weight(layer)]
    within = tuple(f"{name}." for name in fused)
    plain = [name for name, layer in layers.items() if _can_merge(layer)]
    return (
        [name for name in plain if not name.startswith(within)],
        [f"{name}.in_proj_weight" for name in fused],
    )


def is_transposed_linear(layer: nn.Module) -> bool:
    """Return whether this is GPT-2's linear layer, without importing transformers."""
    return type(layer).__name__ == "Conv1D"


def _has_fused_weight(layer: nn.Module) -> bool:
    return getattr(layer, "in_proj_weight", None) is not None


def _can_merge(layer: nn.Module) -> bool:
    # A subclass may standardise its weights, and then W + BA is not what was trained.
    if type(layer) is nn.Conv2d:
        return layer.groups == 1 and layer.dilation == (1, 1)
    return type(layer) is nn.Linear or is_transposed_linear(layer)


def _listed_blocks(module: nn.Module) -> list[nn.Module]:
    """Return the members of lists that have several weight matrices and are not stages."""
    found = []
    for child in module.children():
        inner = _listed_blocks(child)
        member = _is_list(module) and not _is_list(child) and _matrices(child) > 1
        found += [child] if member and not _is_stage(child, inner) else inner
    return found


def _is_list(module: nn.Module) -> bool:
    """Return whether a module is a container, or holds only like modules, as RegNet's stages do."""
    children = list(module.children())
    repeats = len(children) > 1 and len({type(child) for child in children}) == 1
    container = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
    return container or (repeats and _matrices(children[0]) > 1)


def _is_stage(module: nn.Module, inner: Sequence[nn.Module]) -> bool:
    """Return whether a module is mostly blocks of one kind. T5's block lists unlike parts."""
    alike = len(inner) == 1 or len({type(each) for each in inner}) < len(inner)
    return alike and 2 * sum(map(_size, inner)) > _size(module)


def _outermost(module: nn.Module, kinds: set[type[nn.Module]]) -> Iterator[nn.Module]:
    for child in module.children():
        yield from [child] if type(child) in kinds else _outermost(child, kinds)


def _matrices(module: nn.Module) -> int:
    """Count the layers with a weight matrix. NFNet's convolution has two, and counts once."""
    return sum(any(p.ndim > 1 for p in layer.parameters(False)) for layer in module.modules())


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
