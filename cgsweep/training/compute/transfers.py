"""Copies to a GPU that do not wait for it. A plain `.to` first lets its whole queue run empty."""

from functools import cache

import torch
from torch import Tensor


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Return the tensor in memory from which the device can copy it in the background."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue the copy of a CPU tensor behind the device's other work."""
    return pinned(tensor, device).to(device, non_blocking=True)


def prefetch(batch: Tensor, device: torch.device) -> Tensor:
    """Copy a large CPU tensor while the device still computes on the one before."""
    if device.type != "cuda":
        return batch.to(device)
    computing, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        copied = to_device(batch, device)
    computing.wait_stream(copying)
    # Otherwise the next copy could reuse its memory while queued kernels have yet to read it.
    copied.record_stream(computing)
    return copied


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the one stream for copies. The allocator keeps separate memory for each stream."""
    return torch.cuda.Stream(device)
