"""What verifying the cache costs: python -m benchmarks.checksums [GIGABYTES]."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import write_array_header_1_0

from benchmarks.common import cpu_seconds, table
from cgsweep.cache.cache import Cache

ROWS = "rows.npy"
READ_BYTES = 2**28
KINDS = {"Images of 224 px": ((3, 224, 224), 64), "Features of 768": ((3072,), 8192)}


def measure(cache: Cache, name: str, size: float) -> list[str]:
    """Store an array, then read a part that is in memory: shuffled images, or features in order."""
    shape, batch = KINDS[name]
    random = np.random.default_rng(0)
    block = random.integers(256, size=(batch, *shape), dtype=np.uint8)
    count = max(1, int(size / block.nbytes)) * batch
    with cache.building("key") as folder, (folder / ROWS).open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)}
        write_array_header_1_0(file, header)
        for _ in range(count // batch):
            file.write(block)
        file.flush()
        summing = cpu_seconds(lambda: cache.publish("key", "Rows", {}, {}, 0))
    entry = cache.find("key")
    assert entry is not None
    rows = (random.permutation(count) if len(shape) > 1 else np.arange(count))[
        : READ_BYTES // block[0].nbytes
    ]
    batches = np.array_split(rows, max(1, len(rows) // batch))

    def reading(array: Any, batches: Sequence[np.ndarray] = batches) -> float:
        return min(cpu_seconds(lambda: [len(array[each]) for each in batches]) for _ in range(3))

    opening = cpu_seconds(lambda: entry.array(ROWS))
    mapped, verified = reading(np.load(folder / ROWS, mmap_mode="r")), reading(entry.array(ROWS))
    cache.remove("key")
    return [
        name,
        f"{entry.size / 1e9:.1f}",
        f"{summing:.1f}",
        f"{opening * 1e3:.0f}",
        f"{mapped / len(rows) * 1e6:.1f}",
        f"{verified / len(rows) * 1e6:.1f}",
        f"{verified / mapped:.1f}×",
    ]


def main(scratch: Path, gigabytes: str = "2") -> None:
    header = ["Rows", "GB", "Summing, CPU s", "Opening, ms", "Mapped, µs a row", "Verified"]
    cache, sizes = Cache(scratch), (float(gigabytes) * 1e9, 1e9)
    rows = (measure(cache, name, size) for name, size in zip(KINDS, sizes, strict=True))
    table([*header, "Ratio"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
