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
    return _Span(seen, sizes).contains(groups)


def spanning(groups: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Mark each group that lies outside the hull of those before it.

    The marked groups have the hull of all, and no smaller set does.
    """
    return _Span(groups, sizes).basis


def fewest_to_add(groups: np.ndarray, seen: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Mark a smallest set of `groups` that, once seen too, brings all of them into the hull."""
    return spanning(np.concatenate([seen, groups]), sizes)[len(seen) :]


class _Span:
    """The linear span of some groups, which is their affine hull as each one-hot block sums to 1.

    The widest attribute is eliminated first: the first group with each of its values is an anchor,
    and any other group matters only by its difference from its anchor. That leaves about 1,000
    dimensions at most for a million groups.
    """

    def __init__(self, groups: np.ndarray, sizes: Sequence[int]) -> None:
        self._widest = int(np.argmax(sizes))
        others = np.delete(sizes, self._widest)
        self._offsets = np.cumsum(others) - others
        self._missing_rank = int((others - 1).sum())
        self._projector = np.eye(others.sum())  # Onto what the differences do not span yet.

        values, first = np.unique(groups[:, self._widest], return_index=True)
        self._anchored = np.zeros(sizes[self._widest], bool)
        self._anchored[values] = True
        self._anchors = np.zeros((sizes[self._widest], len(others)), np.int64)
        self._anchors[values] = self._ones(groups[first])

        self.basis = np.zeros(len(groups), bool)
        self.basis[first] = True
        self._extend(groups)

    def contains(self, groups: np.ndarray) -> np.ndarray:
        inside = self._anchored[groups[:, self._widest]]
        if self._missing_rank:
            for start in range(0, len(groups), _CHUNK):
                chunk = slice(start, start + _CHUNK)
                inside[chunk] &= np.linalg.norm(self._residuals(groups[chunk]), axis=1) < _TOLERANCE
        return inside

    def _extend(self, groups: np.ndarray) -> None:
        start = 0
        while self._missing_rank and start < len(groups):
            residuals = self._residuals(groups[start : start + _CHUNK])
            lengths = np.linalg.norm(residuals, axis=1)
            outside = np.flatnonzero(lengths >= _TOLERANCE)
            if not len(outside):
                start += _CHUNK
                continue
            found = int(outside[0])
            direction = residuals[found] / lengths[found]
            self._projector -= np.outer(direction, direction)
            self._missing_rank -= 1
            self.basis[start + found] = True
            start += found + 1

    def _ones(self, groups: np.ndarray) -> np.ndarray:
        """Return where each group's vector is 1, without the widest attribute."""
        return np.asarray(np.delete(groups, self._widest, axis=1) + self._offsets)

    def _residuals(self, groups: np.ndarray) -> np.ndarray:
        own, anchors = self._ones(groups), self._anchors[groups[:, self._widest]]
        return np.asarray((self._projector[own] - self._projector[anchors]).sum(axis=1))
