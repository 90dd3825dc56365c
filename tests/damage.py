"""Ways to damage a file that leave its size and its modification time as they were."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np


def rewrite(path: Path, change: Callable[[np.ndarray], None]) -> None:
    before, content = path.stat(), np.fromfile(path, np.uint8)
    change(content)
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip(path: Path, place: int = -1) -> None:
    """Flip one bit."""
    rewrite(path, lambda content: content.put(place, content[place] ^ 2))


def zero_half(path: Path) -> None:
    rewrite(path, lambda content: content[len(content) // 2 :].fill(0))


def scramble_tensors(path: Path) -> None:
    """Overwrite the values in a safetensors file with random ones, so that it still loads."""

    def change(content: np.ndarray) -> None:
        values = content[8 + int(content[:8].view("<u8")[0]) :].view("<f4")
        values[:] = np.random.default_rng(0).normal(size=len(values))

    rewrite(path, change)


def files_in(home: Path, name: str) -> list[Path]:
    """Return the files of some name in a workspace's cache. There is at least one."""
    found = sorted((home / "cache").rglob(name))
    assert found, name
    return found
