"""Miniatures of the data sets that ship as arrays."""

import gzip
import struct
from pathlib import Path

import numpy as np

from tests.miniatures.files import draw


def fashion_mnist(data_root: Path) -> None:
    """One file is gzipped and the other is not."""
    folder = data_root / "fashion-mnist"
    folder.mkdir(parents=True)
    labels = np.arange(240, dtype=np.uint8) % 10
    images = np.array([draw(int(y), 0, row, side=28)[..., 1] for row, y in enumerate(labels)])
    (folder / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(_idx(images)))
    (folder / "train-labels-idx1-ubyte").write_bytes(_idx(labels))


def _idx(array: np.ndarray) -> bytes:
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
