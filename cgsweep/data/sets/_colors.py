"""Grey images drawn in one colour channel, which is their domain."""

from collections.abc import Mapping

import numpy as np

from cgsweep.data import Attribute, Cells, Defaults, Grid, ImageArrays, Request, Rows, Split
from cgsweep.data.splits.choosing import choose_cells, divide_cells

COLOR = Attribute("color", ("red", "green", "blue"))

SMALL_BACKBONE = Defaults(backbone="timm:resnet18.a1_in1k@layer2", image_size=32)
"""Early layers keep shape and colour apart; the whole network mixes them."""


def one_color_each(grid: Grid, request: Request) -> Cells:
    """Return the cells held out by default, one colour of each class. Draw 0 takes them in turn."""
    labels = np.arange(len(grid.classes))
    if request.draw:
        return choose_cells(grid, np.full(grid.size, 2), len(labels), request.draw)
    cells = grid.locate(labels, (labels[:, None] + 2) % 3)
    return (
        dict.fromkeys(grid.names(cells)) if request.revision == 1 else divide_cells(grid, cells, 0)
    )


def split_in_order(count: int, shares: Mapping[Split, int]) -> np.ndarray:
    """Return the splits of `count` rows, in consecutive runs in proportion to the shares."""
    ends = np.cumsum([0, *shares.values()]) * count // sum(shares.values())
    return np.repeat(np.array(list(shares), dtype=np.int8), np.diff(ends))


def colored_rows(
    grey: np.ndarray, colors: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]
) -> Rows:
    pixels = np.zeros((*grey.shape, 3), dtype=np.uint8)
    pixels[np.arange(len(grey)), :, :, colors] = grey
    return Rows(ImageArrays(pixels), classes, (COLOR,), labels, colors[:, None])
