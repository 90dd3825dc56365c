"""A file that holds back some disk space, so that a sweep can record that the disk is full."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from cgsweep.core.errors import UnavailableError, is_disk_full

RESERVE_BYTES = 2**20
_SLICE_BYTES = 2**17
Write = TypeVar("Write", bound=Callable[..., Any])


@dataclass(frozen=True)
class Reserve:
    file: Path

    def refill(self) -> None:
        """Restore the reserve, unless that would take the room which it has just made."""
        with suppress(OSError):
            if self._size() < RESERVE_BYTES and self._free() > 4 * RESERVE_BYTES:
                self.file.write_bytes(os.urandom(RESERVE_BYTES))  # Zeros may take no space.

    def spend_on(self, error: UnavailableError) -> bool:
        """Free a slice if the error comes from a full disk, and return whether one was left."""
        with suppress(OSError):
            # SQLite calls it an I/O error when its shared-memory file cannot grow.
            if (size := self._size()) and (is_disk_full(error) or self._free() < _SLICE_BYTES):
                os.truncate(self.file, max(0, size - _SLICE_BYTES))
                return True
        return False

    def _size(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def _free(self) -> int:
        return shutil.disk_usage(self.file.parent).free


def using_reserve(write: Write) -> Write:
    """Let a method that records how a sweep ended use the reserve of its object's `database`."""

    @wraps(write)
    def insisting(self: Any, *arguments: Any, **options: Any) -> Any:
        while True:
            try:
                return write(self, *arguments, **options)
            except UnavailableError as error:
                if not self.database.reserve.spend_on(error):
                    raise

    return cast(Write, insisting)
