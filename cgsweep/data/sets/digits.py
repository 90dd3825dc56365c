"""scikit-learn's copy of the UCI handwritten digits, drawn in three colours."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from pydantic import Field

from cgsweep.data import DataSource, Grid, Request, Rows, Split
from cgsweep.data.sets import _colors
from cgsweep.data.splits.holdout import held_out_cells

CLASSES = tuple("0123456789")
SHARES = {Split.TRAIN: 900, Split.ID_VAL: 300, Split.ID_TEST: 597}
PIXELS = 32
PROMPTS = ("the handwritten digit {}.", "a blurry drawing of the number {}.")


class Digits(DataSource):
    """Handwritten digits in red, green and blue, with a third of the cells held out."""

    size: int = Field(1797, ge=100, le=1797)
    """How many of the source digits to use. The splits keep their proportions."""
    seed: int = Field(0, ge=0)
    """The seed of the splits and the colours."""

    def read(self, request: Request) -> Rows:
        grid = Grid(CLASSES, (_colors.COLOR,))
        held_out = held_out_cells(request, grid)
        if held_out is None:
            held_out = _colors.one_color_each(grid, request)
        seen_cells = ~grid.mask(held_out).reshape(grid.shape).T
        images, labels = _source_digits()
        random = np.random.default_rng(self.seed)
        digits = random.permutation(len(labels))[: self.size]
        splits = _colors.split_in_order(self.size, SHARES)

        # Each digit's colours in random order, the seen ones first.
        seen = seen_cells[labels[digits]]
        palettes = np.argsort(random.random(seen.shape) - seen, axis=1)
        # Drawing a scored digit twice makes colour the only difference between ID and OOD.
        scored = splits != Split.TRAIN
        digits = np.concatenate([digits, digits[scored]])
        colors = np.concatenate([palettes[:, 0], palettes[scored, -1]])
        return replace(
            _colors.colored_rows(_enlarge(images / 16)[digits], colors, labels[digits], CLASSES),
            splits=np.concatenate([splits, splits[scored]]),
            cells=held_out,
            holdout_applied=True,
            draw_applied=True,
            defaults=replace(_colors.SMALL_BACKBONE, prompts=PROMPTS),
        )


def _source_digits() -> tuple[np.ndarray, np.ndarray]:
    """Return 8 × 8 images with values from 0 to 16, and their labels."""
    # Importing scikit-learn takes over a second; its data file is read in a hundredth of that.
    package = find_spec("sklearn")
    if package and package.origin:
        file = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
        if file.exists():
            table = np.loadtxt(file, delimiter=",", dtype=np.int64)
            return table[:, :-1].reshape(-1, 8, 8), table[:, -1]
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return bunch.images, bunch.target


def _enlarge(images: np.ndarray) -> np.ndarray:
    """Resize bilinearly, and scale values between 0 and 1 to bytes."""
    side = images.shape[-1]
    centres = (np.arange(PIXELS) + 0.5) * side / PIXELS - 0.5
    weights = np.array([np.interp(centres, np.arange(side), unit) for unit in np.eye(side)])
    return np.rint(255 * (weights.T @ images @ weights)).astype(np.uint8)
