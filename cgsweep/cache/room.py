"""The room for large arrays that only save time, such as decoded images, and their writing."""

import os
import shutil
from pathlib import Path
from typing import Any

from numpy.lib.format import write_array_header_1_0

from cgsweep.cache.cache import Cache
from cgsweep.cache.shared import SharedCache
from cgsweep.core.settings import node_cache_bytes

# The rest is for the node's copies of weights, which would otherwise push the array out.
_SHARE_OF_BOUND = 0.75


def room_for_array(cache: Cache, held: int = 0) -> float:
    """Return the most bytes that an array may take on this node, with the `held` that it has.

    Half of the disk stays free for checkpoints and models.
    """
    cache.root.mkdir(parents=True, exist_ok=True)
    room = (shutil.disk_usage(cache.root).free + held) / 2
    bounded = isinstance(cache, SharedCache) or os.environ.get("CGSWEEP_NODE_CACHE_GB")
    return min(room, _SHARE_OF_BOUND * node_cache_bytes()) if bounded else room


def open_array_file(path: Path, dtype: str, shape: tuple[int, ...]) -> Any:
    """Start a .npy file, to which the caller appends the values."""
    # Plain writes, not a writable map: on a full disk they raise, where a map kills the process.
    file = path.open("wb")
    write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file
