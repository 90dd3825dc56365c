"""The discrete affine hull: which unseen groups the seen ones determine.

Mahajan et al., "Compositional Risk Minimization". A group is one value of each attribute, the
class included, written as concatenated one-hot vectors. It is in the hull when it is an affine
combination of seen groups. With two attributes, that is when seen cells connect its class to its
domain.

Groups are integer arrays, groups × attributes, and `sizes` counts each attribute's values.
"""

from collections.abc import Sequence

import numpy as np

_TOLERANCE = 1e-7
_CHUNK = 256


def in_hull(groups: np.ndarray, seen: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Return whether each of `groups` is in the hull of `seen`."""
    return ~_outside(np.concatenate([seen, groups]), sizes, len(seen))[len(seen) :]


def spanning(groups: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Mark each group outside the hull of those before it. No smaller set has the hull of all."""
    return _outside(groups, sizes, len(groups))


def fewest_to_add(groups: np.ndarray, seen: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Mark a smallest set of `groups` that, once seen too, brings all of them into the hull."""
    return spanning(np.concatenate([seen, groups]), sizes)[len(seen) :]


def _outside(groups: np.ndarray, sizes: Sequence[int], seen: int) -> np.ndarray:
    """Mark each group outside the hull of those before it. Only the first `seen` add to the hull.

    The hull is the linear span, as each one-hot block sums to 1. The widest attribute is eliminated
    first: the first group with each of its values is an anchor, and any other group matters only
    by its difference from its anchor. That leaves about 1,000 dimensions for a million groups.
    """
    widest = int(np.argmax(sizes))
    _, first, value = np.unique(groups[:, widest], return_index=True, return_inverse=True)
    anchors = first[value]
    outside = (anchors == np.arange(len(groups))) | (anchors >= seen)

    others = np.delete(sizes, widest)
    ones = np.delete(groups, widest, axis=1) + np.cumsum(others) - others  # Where each vector is 1.
    projector = np.eye(others.sum())  # Onto what the differences do not span yet.
    missing_rank, start = (others - 1).sum(), 0
    while missing_rank and start < len(groups):
        chunk = slice(start, start + _CHUNK)
        residuals = (projector[ones[chunk]] - projector[ones[anchors[chunk]]]).sum(axis=1)
        found = np.flatnonzero(np.linalg.norm(residuals, axis=1) >= _TOLERANCE)
        if len(found) and start + found[0] < seen:
            outside[start + found[0]] = True
            direction = residuals[found[0]] / np.linalg.norm(residuals[found[0]])
            projector -= np.outer(direction, direction)
            missing_rank -= 1
            start += found[0] + 1
        else:
            outside[start + found] = True
            start += _CHUNK
    return np.asarray(outside)
