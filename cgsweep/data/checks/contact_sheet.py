"""Lays out a few images of each cell, as the model will see them."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from cgsweep.data.dataset import TEST, Dataset

_SIDE, _GAP = 96, 4
_MOST_CLASSES, _MOST_DOMAINS, _IMAGES_A_ROW = 12, 6, 12


class ContactSheet(NamedTuple):
    """An RGB picture with a row for each of `classes` and a column for each of `domains`."""

    pixels: np.ndarray
    classes: list[str]
    domains: list[str]
    title: str


def contact_sheet(dataset: Dataset) -> ContactSheet:
    """Return the centre squares of some images of each cell. No test image is shown."""
    shown = np.flatnonzero(~np.isin(dataset.splits, TEST))
    # The order of the content's hash gives a sample that is the same each time.
    shown = shown[np.argsort(dataset.inputs.content_keys[shown], kind="stable")]
    labels, domains = dataset.labels[shown], dataset.domain_codes[shown]
    rows, columns = _spread(labels, _MOST_CLASSES), _spread(domains, _MOST_DOMAINS)
    per_cell = _IMAGES_A_ROW // len(columns)
    step = _SIDE + _GAP
    cell_width = per_cell * step + 3 * _GAP
    sheet = Image.new("RGB", (len(columns) * cell_width, len(rows) * step), "white")
    for y, label in enumerate(rows):
        for x, domain in enumerate(columns):
            for at, row in enumerate(shown[(labels == label) & (domains == domain)][:per_cell]):
                square = ImageOps.fit(dataset.inputs.read(row), (_SIDE - 2, _SIDE - 2))
                # The border shows where a white image is.
                square = ImageOps.expand(square, 1, "#bbbbbb")
                sheet.paste(square, (x * cell_width + 2 * _GAP + at * step, y * step + _GAP // 2))
    title = "What the model sees, without test images"
    if (mapping := getattr(dataset.inputs, "mapping", None)) is not None:
        title += f": {mapping.describe()}"
    classes = [dataset.classes[code] for code in rows]
    names = [dataset.domains[code] if code >= 0 else "no domain label" for code in columns]
    return ContactSheet(np.asarray(sheet), classes, names, title)


def _spread(codes: np.ndarray, most: int) -> np.ndarray:
    """Return the distinct codes, or `most` of them at even steps."""
    distinct = np.unique(codes)
    return distinct[np.linspace(0, len(distinct) - 1, min(most, len(distinct))).astype(int)]
