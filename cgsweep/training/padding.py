"""Encodes a batch of texts in groups of like length, so that little time goes into padding."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

# What one more pass costs on a CPU, as a number of tokens.
_PASS_TOKENS = 64


def encode_by_length(
    encode: Callable[[Tensor], Tensor], batch: Tensor, mask: Tensor, token_axis: int
) -> Tensor:
    """Return `encode(batch)`, for a batch that is padded on the right where `mask` is 0."""
    if batch.is_cuda:  # There, launching more kernels costs more than the padding.
        return encode(batch)
    lengths, order = mask.count_nonzero(1).clamp(min=1).sort(stable=True)
    groups = [
        encode(batch.narrow(token_axis, 0, int(lengths[stop - 1]))[order[start:stop]])
        for start, stop in pairwise(_group_bounds(lengths.numpy()))
    ]
    return torch.cat(groups)[order.argsort()]


def _group_bounds(lengths: np.ndarray) -> list[int]:
    """Return where to cut ascending lengths, so that padded tokens and passes cost the least."""
    costs, starts = np.zeros(len(lengths) + 1), [0]
    for stop, longest in enumerate(lengths, 1):
        options = costs[:stop] + np.arange(stop, 0, -1) * longest + _PASS_TOKENS
        costs[stop] = options.min()
        starts.append(int(options.argmin()))
    bounds = [len(lengths)]
    while bounds[0]:
        bounds.insert(0, starts[bounds[0]])
    return bounds
