"""Grey images drawn in one colour channel, which is their domain."""

from collections.abc import Mapping

import numpy as np

from cgsweep.data import Attribute, Defaults, ImageArrays, Rows, Split

COLOR = Attribute("color", ("red", "green", "blue"))

SMALL_BACKBONE = Defaults(backbone="timm:resnet18.a1_in1k@layer2", image_size=32)
"""Early layers keep shape and colour apart; the whole network mixes them."""


def two_colors_each(class_count: int) -> np.ndarray:
    """Return which cells training sees by default, as classes × colours."""
    return (np.arange(3) - np.arange(class_count)[:, None]) % 3 < 2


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
