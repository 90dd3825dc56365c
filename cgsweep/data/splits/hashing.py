"""Pseudo-random numbers that depend on names alone, and so stay the same when data is added."""

import hashlib
from collections.abc import Iterable

import numpy as np


def hash_names(names: Iterable[str]) -> np.ndarray:
    """Return a uint64 hash of each name."""
    digests = (hashlib.blake2b(ascii(name).encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def scramble(numbers: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each integer, by SplitMix64. Different integers never collide."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31))
