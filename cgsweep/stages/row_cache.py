"""Copies rows from earlier cache entries, so that data which has grown is not processed again.

An entry that holds one array row for each input also stores each input's SHA-256. Entries whose
rows were computed in the same way form a group, and a new entry takes what it can from its group.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cgsweep.cache.arrays import StoredArray
from cgsweep.cache.cache import Cache, CacheEntry
from cgsweep.cache.keys import canonical
from cgsweep.core.errors import UnavailableError
from cgsweep.data.inputs import Inputs, Texts
from cgsweep.system.digests import digest_json

ROW_DIGESTS = "rows.sha256"
_DIGEST = "S32"


@dataclass
class _Source:
    entry: CacheEntry
    file_name: str
    rows: np.ndarray
    """For each wanted row, its place in the entry, or -1 if it is not taken from there."""

    @cached_property
    def array(self) -> StoredArray:
        return self.entry.array(self.file_name)


@dataclass
class RowCache:
    """The rows of some inputs that earlier entries hold."""

    cache: Cache
    inputs: Inputs
    file_name: str
    """The array's .npy file in each entry."""
    settings: object
    """Everything but the inputs that decides a row's values."""

    def count_new(self) -> int:
        """Return the number of rows that no earlier entry holds."""
        return len(self.inputs) - sum(int((each.rows >= 0).sum()) for each in self._sources)

    def copy_into(self, block: np.ndarray, start: int) -> np.ndarray:
        """Fill `block` with the rows from `start` on. Return the places in it that stay empty."""
        empty = np.ones(len(block), bool)
        for source in self._sources:
            rows = source.rows[start : start + len(block)]
            if (taken := rows >= 0).any():
                # An entry that is damaged or was pruned only costs the time to compute its rows.
                with suppress(UnavailableError):
                    block[taken] = source.array[rows[taken]]
                    empty &= ~taken
        return np.flatnonzero(empty)

    def offer(self, key: str, folder: Path) -> None:
        """Let later entries copy from the one that is being built in `folder`."""
        if self._group:
            (folder / ROW_DIGESTS).write_bytes(self._digests.tobytes())
            self.cache.add_to_group(self._group, key)

    @cached_property
    def _group(self) -> str | None:
        inputs = self.inputs
        # Vectors cost nothing to extract, and a plug-in's own class may read more than its files.
        if inputs.modality == "vector" or type(inputs).__module__ != Inputs.__module__:
            return None
        # The digest of no rows stands for how inputs are read, such as their pixel mapping.
        reading = inputs.take(np.arange(0)).digest
        return digest_json([self.file_name, canonical(self.settings), reading])

    @cached_property
    def _digests(self) -> np.ndarray:
        return _row_digests(self.inputs)

    @cached_property
    def _sources(self) -> list[_Source]:
        entries = list(self.cache.group(self._group)) if self._group else []
        if not entries:
            return []
        wanted, inverse = np.unique(self._digests, return_inverse=True)
        sources, lacking = [], np.ones(len(wanted), bool)
        for entry in entries:
            held = np.frombuffer(self.cache.read_file(entry, ROW_DIGESTS), _DIGEST)
            places = np.searchsorted(wanted, held).clip(max=len(wanted) - 1)
            useful = (wanted[places] == held) & lacking[places]
            rows = np.full(len(wanted), -1)
            rows[places[useful]] = np.flatnonzero(useful)
            lacking &= rows < 0
            if useful.any():
                sources.append(_Source(entry, self.file_name, rows[inverse]))
            if not lacking.any():
                break
        return sources


def _row_digests(inputs: Inputs) -> np.ndarray:
    """Return each row's SHA-256. `content_keys` are too short to rule out a collision."""
    if (files := getattr(inputs, "file_digests", None)) is not None:
        return np.frombuffer(files.tobytes(), _DIGEST)
    items = map(inputs.read, range(len(inputs)))
    texts = isinstance(inputs, Texts)
    contents = (json.dumps(item).encode() if texts else item.tobytes() for item in items)
    return np.frombuffer(b"".join(hashlib.sha256(each).digest() for each in contents), _DIGEST)
