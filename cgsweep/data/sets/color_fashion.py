"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), drawn in three colours."""

import gzip
import math
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from cgsweep.core.errors import InputError
from cgsweep.core.files import reading
from cgsweep.data import Grid, Request, Rows, Split
from cgsweep.data.download import install
from cgsweep.data.release import PublishedSource, Release, RemoteFile
from cgsweep.data.sets._colors import SMALL_BACKBONE, colored_rows, one_color_each, split_in_order
from cgsweep.data.sets._files import RESTORE
from cgsweep.data.splits.splitting import reserved_cells

CLASSES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle_boot",
)
IMAGES = "train-images-idx3-ubyte"
LABELS = "train-labels-idx1-ubyte"
HOST = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
SEEN_SHARES = {Split.TRAIN: 2000, Split.ID_VAL: 350, Split.ID_TEST: 675}
UNSEEN_SHARES = {Split.OOD_VAL: 500, Split.OOD_TEST: 975}
"""How revision 1 divides the unseen rows. Later ones give each cell to validation or to test."""
PROMPTS = ("a small catalogue photo of a {}.", "a {} on a black background.")


def _remote(name: str, md5: str) -> RemoteFile:
    return RemoteFile(f"{HOST}/{name}.gz", f"md5:{md5}", provides=(f"{name}.gz",))


class ColorFashion(PublishedSource):
    """Fashion-MNIST in red, green and blue, with a third of the cells held out."""

    release = Release(
        name="color-fashion",
        folders=("fashion-mnist", "FashionMNIST/raw"),
        required=(f"{IMAGES}.gz|{IMAGES}", f"{LABELS}.gz|{LABELS}"),
        layout=(f"{IMAGES}.gz", f"{LABELS}.gz"),
        by_hand="Get the two training files from https://github.com/zalandoresearch/fashion-mnist, "
        "or install Debian's package dataset-fashion-mnist.",
        remotes=(
            _remote(IMAGES, "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
            _remote(LABELS, "25c81989df183df01b3e8a0aad5dffbe"),
        ),
        installed=(Path("/usr/share/datasets/fashion-mnist"),),
    )

    size: int = Field(4500, ge=100, le=60_000)
    """How many images to use, from the start of the training file."""

    def read(self, request: Request) -> Rows:
        # It has only 26 MB, so it is downloaded on first use.
        folder = install(self.release, request.data_root, request.progress)
        images = _read_idx(folder, IMAGES, axes=3, count=self.size)
        labels = _read_idx(folder, LABELS, axes=1, count=self.size)
        if labels.max() >= len(CLASSES):
            raise InputError(f"{folder / LABELS} has a label above 9. {RESTORE}")
        colors = np.arange(self.size) % 3
        rows = colored_rows(images, colors, labels, CLASSES)
        rows = replace(rows, defaults=replace(SMALL_BACKBONE, prompts=PROMPTS))
        if request.holdout:  # The splits are then drawn later.
            return rows
        grid = Grid(rows.classes, rows.attributes)
        held_out, cells = one_color_each(grid, request), grid.locate(labels, rows.attribute_codes)
        seen = ~grid.mask(held_out)[cells]
        splits = np.empty(self.size, dtype=np.int8)
        splits[seen] = split_in_order(seen.sum(), SEEN_SHARES)
        splits[~seen] = split_in_order((~seen).sum(), UNSEEN_SHARES)
        val_only, test_only = reserved_cells(grid, held_out)
        splits[val_only[cells]], splits[test_only[cells]] = Split.OOD_VAL, Split.OOD_TEST
        return replace(rows, splits=splits, draw_applied=True)


def _read_idx(folder: Path, name: str, axes: int, count: int) -> np.ndarray:
    """Read the first `count` entries of an IDX file of bytes."""
    path = next(path for path in (folder / name, folder / f"{name}.gz") if path.is_file())
    with reading(path, "It is damaged: delete it and get it again."), path.open("rb") as raw:
        # A browser may unzip a file and keep its name.
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        magic, entries, *shape = struct.unpack(f">{axes + 1}I", file.read(4 * (axes + 1)))
        if magic != 0x800 + axes or not all(0 < side <= 256 for side in shape):
            raise ValueError("it is not an IDX file")
        if entries < count:
            raise InputError(
                f"{path} has {entries:,} entries, fewer than the {count:,} asked for. "
                "Lower the data option `size`."
            )
        return np.frombuffer(file.read(count * math.prod(shape)), np.uint8).reshape(count, *shape)
