"""Fits one mapping from values to pixels to a data set's training images, and finds blank ones.

It works from a summary of each image, which the file index keeps, so it opens no file.
"""

import json
import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from cgsweep.core.errors import InputError
from cgsweep.data.images import decode_image, explaining, upright_rgb
from cgsweep.data.inputs import EncodedImages, Inputs
from cgsweep.data.names import printable, some
from cgsweep.data.rasters import PixelMapping, Raster, UnusableRaster
from cgsweep.system.formatting import plural

_BLANK_GREY_LEVELS = 2
"""An image is blank if its darkest and brightest pixels are at most this far apart."""
_MOST_VALUES_SORTED = 2**18
_FEWEST_IMAGES_TO_TRIM = 20


class _Levels(NamedTuple):
    """A band's extreme values, and those without the darkest and the brightest 0.1%."""

    least: float
    low: float
    high: float
    most: float


class _Summary(NamedTuple):
    dtype: str
    bands: list[_Levels | None]
    """The levels of each band, or None where all its values are missing."""
    alpha: int | None
    white_is_zero: bool
    translucent: bool
    """Whether most pixels are neither opaque nor clear."""
    picture: bool
    """Whether it is an ordinary 8-bit picture, which needs no mapping."""
    blank_picture: bool


def summarise(content: bytes, always: bool) -> str:
    """Decode an image and return a summary of its values, or raise UnreadableImage.

    Unless `always` is set, it is empty for an ordinary picture with nothing to point out.
    """
    with explaining(content):
        image = decode_image(content, draft=not always)
        if isinstance(image, Image.Image) and not always:
            if not _is_blank(image) and not _is_translucent(image):
                return ""
            image = decode_image(content)  # A draft may look blank where the whole is not.
        raster = image if isinstance(image, Raster) else Raster.from_image(image)
        summary = _Summary(
            raster.values.dtype.name,
            [_levels(raster.band(index)) for index in range(raster.band_count)],
            raster.alpha,
            raster.white_is_zero,
            _is_translucent(raster),
            isinstance(image, Image.Image),
            isinstance(image, Image.Image) and _is_blank(image),
        )
    return json.dumps(summary)


def _is_blank(picture: Image.Image) -> bool:
    extremes = np.array(upright_rgb(picture).getextrema())
    return bool((extremes[:, 1] - extremes[:, 0]).max() <= _BLANK_GREY_LEVELS)


def _is_translucent(image: Image.Image | Raster) -> bool:
    if isinstance(image, Image.Image):
        return image.has_transparency_data and _is_translucent(Raster.from_image(image))
    if image.alpha is None:
        return False
    opacity = image.opacity()
    return bool(((opacity > 0) & (opacity < 1)).mean() > 0.5)


def _levels(band: np.ndarray) -> _Levels | None:
    values = band[~np.isnan(band)]
    if not len(values):
        return None
    sample = np.sort(values[:: math.ceil(len(values) / _MOST_VALUES_SORTED)])
    trimmed = len(sample) // 1000
    return _Levels(*map(float, (values.min(), sample[trimmed], sample[-1 - trimmed], values.max())))


def _parse(text: str) -> _Summary:
    dtype, bands, *rest = json.loads(text)
    return _Summary(dtype, [band and _Levels(*band) for band in bands], *rest)


def fit_mapping(inputs: Inputs, train: np.ndarray) -> tuple[Inputs, list[str]]:
    """Return scanned images with their mapping and their blank rows, and notes that state both.

    `train` is a mask of the rows that the range is fitted to. Bands and a range that the user gave
    are in the images' mapping already. Other inputs are returned as they are.
    """
    if not isinstance(inputs, EncodedImages) or inputs.summaries is None:
        return inputs, []
    summaries = {row: _parse(text) for row, text in enumerate(inputs.summaries) if text}
    mapping = inputs.mapping or PixelMapping()
    levels = {}
    for row, summary in summaries.items():
        try:
            indices = mapping.band_indices(len(summary.bands), summary.alpha)
        except UnusableRaster as error:
            name = printable(inputs.paths[row])
            raise InputError(f"Cannot read {name}: {error}. Check --data bands=.") from None
        levels[row] = [band for index in indices if (band := summary.bands[index])]

    deep = [row for row, summary in summaries.items() if summary.dtype != "uint8"]
    if mapping.range is not None:
        mapping = mapping.but(scales_8_bit=not deep)
    elif fitted_to := [row for row in deep if train[row] and levels[row]]:
        types = {summaries[row].dtype for row in fitted_to}
        mapping = mapping.but(range=_fit_range([levels[row] for row in fitted_to], types))

    blank = np.zeros(len(inputs), bool)
    for row, summary in summaries.items():
        blank[row] = _comes_out_blank(summary, levels[row], mapping)
    rasters = [summary for summary in summaries.values() if not summary.picture]
    notes = _mapping_notes(inputs, rasters, mapping) if rasters or inputs.mapping else []
    notes += _warnings(inputs, summaries, mapping, blank)
    needed = _changes_pixels(mapping, rasters)
    return replace(inputs, mapping=mapping if needed else None, summaries=None, blank=blank), notes


def _fit_range(images: list[list[_Levels]], types: set[str]) -> tuple[float, float]:
    """Return a range that holds nearly all values. It is rounded, so new rows seldom move it."""
    varied = [bands for bands in images if any(band.least < band.most for band in bands)]
    if 2 * len(varied) > len(images):  # A few dead frames say nothing about the others' values.
        images = varied
    lows = sorted(min(band.low for band in bands) for bands in images)
    highs = sorted(max(band.high for band in bands) for bands in images)
    trimmed = math.ceil(len(images) / 100) if len(images) >= _FEWEST_IMAGES_TO_TRIM else 0
    low, high = lows[trimmed], highs[-1 - trimmed]
    if low >= high:  # Nearly all values are the same, so the rare ones are the signal.
        low = min(band.least for bands in images for band in bands)
        high = max(band.most for bands in images for band in bands)
    # A power of two between an eighth and a quarter of the span leaves at most a third unused.
    step = 2.0 ** math.floor(math.log2((high - low or abs(high) or 1) / 4))
    low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    high = max(high, low + step)
    return low, min(high, 65535) if types == {"uint16"} and low < 65535 else high


def _changes_pixels(mapping: PixelMapping, rasters: list[_Summary]) -> bool:
    """Return whether the mapping gives other pixels than Pillow alone, which needs none."""
    if mapping.bands or (mapping.scales_8_bit and mapping.range != (0, 255)):
        return True
    kinds = {(each.dtype, len(each.bands), each.white_is_zero) for each in rasters}
    return bool(kinds) and (kinds != {("uint16", 1, False)} or mapping.range != (0, 65535))


def _comes_out_blank(summary: _Summary, levels: list[_Levels], mapping: PixelMapping) -> bool:
    if summary.picture and not (mapping.bands or mapping.scales_8_bit):
        return summary.blank_picture
    black, white = mapping.black_and_white(np.dtype(summary.dtype))
    spans = (min(band.most, white) - max(band.least, black) for band in levels)
    return 255 * max(spans, default=0) <= _BLANK_GREY_LEVELS * (white - black)


def _mapping_notes(
    images: EncodedImages, rasters: list[_Summary], mapping: PixelMapping
) -> list[str]:
    notes = []
    if mapping.range is not None:
        types = some(sorted({each.dtype for each in rasters} - {"uint8"})) or "8-bit"
        stated = (
            f"In every {types} image, {mapping.range[0]:.12g} becomes black and "
            f"{mapping.range[1]:.12g} becomes white."
        )
        if images.mapping is None or images.mapping.range is None:
            stated += " This range was fitted to the training rows; --data range=LOW,HIGH sets it."
        notes.append(stated)
    if inverted := sum(each.white_is_zero for each in rasters):
        notes.append(f"Images that declare low values to be white are inverted: {inverted:,}.")
    if mapping.bands is not None:
        shown = "red, green and blue" if len(mapping.bands) == 3 else "grey"
        notes.append(f"The bands shown as {shown}: {some(map(str, mapping.bands))}.")
        return notes
    counts = Counter(len(each.bands) - (each.alpha is not None) for each in rasters)
    for count in sorted(counts.keys() - {1, 3}):
        first = some(str(index + 1) for index in mapping.band_indices(count, None))
        notes.append(
            f"In the {plural(counts[count], 'image')} with {count} bands, bands {first} become "
            "red, green and blue. Choose others with --data bands=R,G,B."
        )
    return notes


def _warnings(
    images: EncodedImages, summaries: dict[int, _Summary], mapping: PixelMapping, blank: np.ndarray
) -> list[str]:
    def listed(rows: list[int]) -> str:
        return f"{len(rows):,} ({some((printable(images.paths[row]) for row in rows), 3)})"

    notes = []
    translucent = [row for row, summary in summaries.items() if summary.translucent]
    if translucent and mapping.bands is None:
        notes.append(
            f"Images that are mostly half transparent: {listed(translucent)}. If their alpha band "
            "is a measurement, such as near-infrared, pass --data bands=1,2,3."
        )
    if blank.any():
        fix = "Check --data range= and bands=, or remove them." if mapping.range else "Check them."
        notes.append(f"Images that come out blank: {listed(np.flatnonzero(blank).tolist())}. {fix}")
    return notes
