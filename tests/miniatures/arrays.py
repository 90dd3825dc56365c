"""Miniatures of the data sets that ship as arrays."""

import gzip
import pickle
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


def cifar10(data_root: Path) -> None:
    """All ten classes, each image as three planes, under the module name of NumPy 1."""
    folder = data_root / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        labels = [7 * row % 10 for row in range(60)]
        images = np.array([draw(y, 0, 60 * number + row, side=32) for row, y in enumerate(labels)])
        batch = {"labels": labels, "data": images.transpose(0, 3, 1, 2).reshape(len(labels), -1)}
        content = pickle.dumps(batch, protocol=3).replace(b"numpy._core", b"numpy.core")
        (folder / name).write_bytes(content)


def _idx(array: np.ndarray) -> bytes:
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
