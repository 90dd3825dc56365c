"""Grey images drawn in one colour channel, which is their domain."""

from collections.abc import Mapping

import numpy as np

from cgsweep.data.dataset import Attribute, Defaults, Split
from cgsweep.data.inputs import ImageArrays
from cgsweep.data.source import Request, Rows

COLOR = Attribute("color", ("red", "green", "blue"))

SMALL_BACKBONE = Defaults(backbone="timm:resnet18.a1_in1k@layer2", image_size=32)
"""Early layers keep shape and colour apart; the uncut network mixes them."""


def seen_cells(class_count: int, request: Request) -> np.ndarray:
    """Classes × colours: each class is seen in two colours.

    If the user holds out cells of their own, all count as seen here, and loading removes theirs.
    """
    if request.holdout:
        return np.ones((class_count, 3), dtype=bool)
    return (np.arange(3) - np.arange(class_count)[:, None]) % 3 < 2


def deal(count: int, shares: Mapping[Split, int]) -> np.ndarray:
    """The splits of `count` rows, in runs whose lengths are in proportion to the shares."""
    ends = np.cumsum([0, *shares.values()]) * count // sum(shares.values())
    return np.repeat(np.array(list(shares), dtype=np.int8), np.diff(ends))


def colored_rows(
    grey: np.ndarray,
    colors: np.ndarray,
    labels: np.ndarray,
    classes: tuple[str, ...],
    splits: np.ndarray,
    defaults: Defaults,
) -> Rows:
    pixels = np.zeros((*grey.shape, 3), dtype=np.uint8)
    pixels[np.arange(len(grey)), :, :, colors] = grey
    return Rows(
        inputs=ImageArrays(pixels),
        classes=classes,
        attributes=(COLOR,),
        labels=labels.astype(np.int64),
        attribute_codes=colors.astype(np.int64)[:, None],
        splits=splits,
        defaults=defaults,
    )
