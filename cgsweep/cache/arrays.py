"""Reads rows of a large array in the cache, and verifies the bytes that it returns."""

import math
import os
import weakref
import zlib
from collections.abc import Callable
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.lib.stride_tricks import sliding_window_view

from cgsweep.cache.checksums import BLOCK_BYTES, TABLE_DTYPE, TABLE_SUFFIX, means_damage
from cgsweep.core.errors import DamagedError

_STEP_BYTES = 2**21
"""Rows are read this many bytes at a time, so that they are summed while in the CPU's cache."""
_FEW_ROWS = 16
"""Up to this many are read one by one. A shuffled batch takes a few from each of many arrays."""


class StoredArray:
    """The rows of a .npy file, by a slice or by indices. Several threads may read at once.

    It is no memory map: a map would show damage that came after the check, and a truncated one
    kills its process.

    Args:
        path: The file.
        checksum: The checksum of the file's table, or None if it has none.
        discard: Discards the file's entry, and returns the error to raise.
    """

    def __init__(self, path: Path, checksum: int | None, discard: Callable[[], DamagedError]):
        self._discard, self._sums = discard, None
        try:
            self._file = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._file)
            if checksum is not None:
                table = Path(f"{path}{TABLE_SUFFIX}").read_bytes()
                if zlib.crc32(table) != checksum:
                    raise discard()
                self._sums = np.frombuffer(table, TABLE_DTYPE)
            self._size = os.fstat(self._file).st_size
            self._read_header()
        except OSError as error:
            raise (discard() if means_damage(error) else error) from None

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"The array has {len(self)} rows.")
        found = np.empty((len(rows), self._row_bytes), np.uint8)
        try:
            if len(rows) <= _FEW_ROWS:
                for place, row in enumerate(rows.tolist()):
                    found[place] = self._read_row(row)
            else:
                self._read_rows(rows, found)
        except OSError as error:
            raise (self._discard() if means_damage(error) else error) from None
        return found.view(self.dtype).reshape(len(rows), *self.shape[1:])

    def _read_row(self, row: int) -> np.ndarray:
        first, start = divmod(self._start + row * self._row_bytes, BLOCK_BYTES)
        count = math.ceil((start + self._row_bytes) / BLOCK_BYTES)
        content = np.empty(min(count * BLOCK_BYTES, self._size - first * BLOCK_BYTES), np.uint8)
        self._read_run(content.data, first, count)
        return content[start : start + self._row_bytes]

    def _read_rows(self, rows: np.ndarray, found: np.ndarray) -> None:
        order, step = np.argsort(rows), max(1, _STEP_BYTES // self._row_bytes)
        for start in range(0, len(rows), step):
            places = order[start : start + step]
            content, starts = self._read_around(rows[places].astype(np.int64))
            if self._row_bytes < BLOCK_BYTES:
                found[places] = sliding_window_view(content, self._row_bytes)[starts]
            else:  # A loop spares large rows a second copy.
                for place, first in zip(places.tolist(), starts.tolist(), strict=True):
                    found[place] = content[first : first + self._row_bytes]

    def _read_header(self) -> None:
        header = BytesIO(self._read_blocks(np.arange(1)).tobytes())
        try:
            npy.read_magic(header)
            self.shape, by_column, self.dtype = npy.read_array_header_1_0(header)
        except ValueError:
            raise self._discard() from None
        assert not by_column, "the rows of a stored array are contiguous"
        self._start = header.tell()
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self._start + len(self) * self._row_bytes != self._size:
            raise self._discard()

    def _read_around(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the blocks that hold some rows, and where each row starts in them."""
        starts = self._start + rows * self._row_bytes
        first, last = starts // BLOCK_BYTES, (starts + self._row_bytes - 1) // BLOCK_BYTES
        spans = first[:, None] + np.arange((last - first).max() + 1)
        blocks = np.unique(spans[spans <= last[:, None]])
        places = np.searchsorted(blocks, first) * BLOCK_BYTES + starts % BLOCK_BYTES
        return self._read_blocks(blocks), places

    def _read_blocks(self, blocks: np.ndarray) -> np.ndarray:
        """Return the bytes of some blocks, in ascending order, with one read for each run."""
        lacking = max(0, (int(blocks[-1]) + 1) * BLOCK_BYTES - self._size)
        content = np.empty(max(0, len(blocks) * BLOCK_BYTES - lacking), np.uint8)
        view, breaks = content.data, np.flatnonzero(np.diff(blocks) > 1) + 1
        for first, stop in pairwise([0, *breaks.tolist(), len(blocks)]):
            run = view[first * BLOCK_BYTES : stop * BLOCK_BYTES]
            self._read_run(run, int(blocks[first]), stop - first)
        return content

    def _read_run(self, run: memoryview, block: int, count: int) -> None:
        """Fill `run` with `count` blocks from this one on, and verify them."""
        if os.preadv(self._file, [run], block * BLOCK_BYTES) != len(run):
            raise self._discard()
        sums = self._sums
        if sums is not None and zlib.crc32(run, int(sums[block])) != sums[block + count]:
            raise self._discard()
