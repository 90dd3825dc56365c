"""Color-CIFAR, the CFA paper's toy example: four classes of CIFAR-10 in three colours."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data import Defaults, Grid, Request, Rows, Split
from cgsweep.data.release import PublishedSource, Release, RemoteFile
from cgsweep.data.sets._colors import colored_rows, split_in_order
from cgsweep.data.sets._files import read_pickle

CLASSES = ("airplane", "automobile", "bird", "cat")
"""CIFAR-10's first four. The paper names only the first two, and not its held-out cell."""
HELD_OUT = ("blue", "automobile")
TRAIN_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"


class ColorCifar(PublishedSource):
    """Four classes of CIFAR-10 in red, green and blue, with one of the twelve cells held out."""

    release = Release(
        name="color-cifar",
        folders=("cifar-10-batches-py",),
        required=(*TRAIN_BATCHES, "test_batch"),
        remotes=(RemoteFile(URL, "md5:c58f30108f718f92721af3b95e74349a"),),
    )

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        batches = [_read_batch(folder / name) for name in (*TRAIN_BATCHES, "test_batch")]
        grey, labels = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        in_test = np.arange(len(labels)) >= len(labels) - len(batches[-1][1])

        colors = np.empty_like(labels)
        splits = np.full(len(labels), Split.ID_TEST, dtype=np.int8)
        for label in range(len(CLASSES)):
            rows = np.flatnonzero(labels == label)
            colors[rows] = np.arange(len(rows)) % 3
            rows = rows[~in_test[rows]]
            splits[rows] = split_in_order(len(rows), {Split.TRAIN: 9, Split.ID_VAL: 1})
        defaults = Defaults(backbone="open_clip:ViT-B-32-quickgelu/openai")
        colored = colored_rows(grey, colors, labels, CLASSES)
        grid = Grid(colored.classes, colored.attributes)
        # A step of 5 changes both the class and the colour, and visits all twelve cells.
        cell = (np.flatnonzero(grid.mask([HELD_OUT])) + 5 * request.draw) % grid.size
        cells = dict.fromkeys(grid.names(cell))
        return replace(colored, splits=splits, cells=cells, defaults=defaults, draw_applied=True)


def _read_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the grey images and the labels of our four classes."""
    match read_pickle(path):
        case {"data": np.ndarray(shape=(count, 3072)) as pixels, "labels": list() as listed}:
            if count == len(listed) and all(label in range(10) for label in listed):
                labels = np.array(listed, dtype=np.int64)
                ours = labels < len(CLASSES)
                grey = LUMA @ pixels[ours].reshape(-1, 3, 32 * 32)
                return np.rint(grey).astype(np.uint8).reshape(-1, 32, 32), labels[ours]
    raise InputError(f"{path} is not a batch of CIFAR-10. Replace it with the one in {URL}.")
