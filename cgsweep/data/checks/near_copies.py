"""Finds rows in different splits whose features are nearly the same, in about linear time.

Rows are sorted by a random hash that similar rows tend to share (Charikar, 2002), and only rows in
one block of that order are compared. Several rounds make up for the pairs that one round parts.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

MAX_RATIO = 0.35
"""A near-copy is at most this far away, as a share of the distance to a row's similar rows."""
MIN_WIDTH = 16
"""With fewer features, unrelated rows lie close together by chance."""
_WIDTH = 128
_ROUNDS, _BITS, _BLOCK = 8, 24, 256
_ANCHORS, _SIMILAR_SHARE = 512, 0.02


class NearCopies(NamedTuple):
    """Rows with a near-copy in an earlier split, and that copy of each. The closest come first."""

    rows: np.ndarray
    copies: np.ndarray


def shorten(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Join batches of features. Wide ones are projected at random, which keeps their distances."""
    parts, projection = [], None
    for batch in batches:
        if projection is None and batch.shape[1] > _WIDTH:
            normal = np.random.default_rng(0).standard_normal((batch.shape[1], _WIDTH), np.float32)
            projection = np.linalg.qr(normal)[0]
        parts.append(batch if projection is None else batch @ projection)
    return np.concatenate(parts)


def find_near_copies(features: np.ndarray, sides: np.ndarray, keys: np.ndarray) -> NearCopies:
    """Find the rows that have a near-copy on an earlier side.

    Args:
        features: Rows × width.
        sides: 0 for a training row, 1 for validation and 2 for test.
        keys: A hash of each row's content. Exact copies are left to their own check.
    """
    if features.shape[1] < MIN_WIDTH:
        return NearCopies(np.zeros(0, int), np.zeros(0, int))
    x = features - features.mean(axis=0)
    x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-12)
    random = np.random.default_rng(0)
    cosines, nearest = np.full(len(x), -1, np.float32), np.zeros(len(x), int)
    for _ in range(_ROUNDS):
        bits = x @ random.standard_normal((x.shape[1], _BITS), np.float32) > 0
        order = np.lexsort(np.packbits(bits, axis=1).T[::-1])
        for block in np.array_split(order, len(x) // _BLOCK + 1):
            scored = block[sides[block] > 0]
            allowed = (sides[scored, None] > sides[block]) & (keys[scored, None] != keys[block])
            found = np.where(allowed, x[scored] @ x[block].T, -1)
            closer = found.max(axis=1) > cosines[scored]
            cosines[scored[closer]] = found[closer].max(axis=1)
            nearest[scored[closer]] = block[found[closer].argmax(axis=1)]

    rows = np.flatnonzero(cosines > 0)
    # Between unit vectors, the squared distance is 2 · (1 − cosine).
    ratios = (1 - cosines[rows]) / (1 - _similar_cosines(x, rows, random)).clip(1e-6)
    rows = rows[np.argsort(ratios)][: np.count_nonzero(ratios < MAX_RATIO**2)]
    return NearCopies(rows, nearest[rows])


def _similar_cosines(x: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the cosine that each row has with the most similar fiftieth of all rows."""
    anchors = x[random.permutation(len(x))[:_ANCHORS]]
    # In small data, look further than a row's own near-copies.
    rank = min(max(round(_SIMILAR_SHARE * len(anchors)), 20 * len(anchors) // len(x)), len(x) // 2)
    chunks = np.array_split(rows, len(rows) // 4096 + 1)
    return np.concatenate([-np.partition(-x[each] @ anchors.T, rank)[:, rank] for each in chunks])
