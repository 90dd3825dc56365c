"""Images that hold measurements, and the mapping that turns them into 8-bit RGB."""

import io
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from PIL import ExifTags, Image, ImageOps
from pydantic import AfterValidator, BeforeValidator

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.data.limits import MAX_BANDS, MAX_IMAGE_NUMBERS, MAX_IMAGE_PIXELS
from cgsweep.data.names import split_commas

if TYPE_CHECKING:
    import tifffile

# These mark missing values in many files that do not declare them.
_FILL_VALUES = (-9999, -32768, -(2**31))
_LARGEST_VALUE = 1e30
_GDAL_NO_DATA = 42113


class UnusableRaster(InputError):
    """An image is whole, but cannot be used. The message is the reason, as a clause."""


@dataclass(frozen=True)
class Raster:
    """An image's values as the file stores them, as height × width × bands."""

    values: np.ndarray
    alpha: int | None = None
    """The index of the band that the file declares to be opacity."""
    white_is_zero: bool = False
    no_data: float | None = None
    orientation: int = 1
    """The EXIF code of the turn that makes the image upright."""

    @classmethod
    def from_image(cls, image: Image.Image) -> Self:
        """Take the values of a Pillow image, whose 8-bit modes become RGB or RGBA."""
        image.load()
        image = ImageOps.exif_transpose(image)
        if is_deep(image):
            return cls(np.atleast_3d(np.asarray(image)))
        if image.has_transparency_data:
            return cls(np.asarray(image.convert("RGBA")), alpha=3)
        return cls(np.asarray(image.convert("RGB")))

    @property
    def band_count(self) -> int:
        return int(self.values.shape[2])

    def band(self, index: int) -> np.ndarray:
        """Return one band as floats, with NaN where a value is missing."""
        stored = self.values[..., index]
        # Double precision is kept where the file may need it.
        values = stored.astype(np.promote_types(stored.dtype, np.float32))
        missing = np.isin(values, _FILL_VALUES) | (np.abs(values) > _LARGEST_VALUE)
        if self.no_data is not None:
            missing |= values == self.no_data
        values[missing] = np.nan
        return values

    def opacity(self) -> np.ndarray:
        """Return the alpha band, from 0 to 1."""
        assert self.alpha is not None
        opaque = np.iinfo(self.values.dtype).max if self.values.dtype.kind in "iu" else 1
        return np.asarray(np.nan_to_num(self.band(self.alpha) / opaque).clip(0, 1))


def is_deep(image: Image.Image) -> bool:
    """Return whether a Pillow image has more than 8 bits a value."""
    return image.mode.startswith(("I", "F"))


def _check_bands(bands: tuple[int, ...]) -> tuple[int, ...]:
    if len(bands) not in (1, 3) or min(bands) < 1:
        raise ValueError("give one band or three, counted from 1, such as bands=4,3,2")
    return bands


def _check_range(limits: tuple[float, ...]) -> tuple[float, ...]:
    if len(limits) != 2 or not -_LARGEST_VALUE < limits[0] < limits[1] < _LARGEST_VALUE:
        raise ValueError("give the value of black and a higher one of white, such as range=-25,0")
    return limits


Bands = Annotated[tuple[int, ...], BeforeValidator(split_commas), AfterValidator(_check_bands)]
Range = Annotated[tuple[float, ...], BeforeValidator(split_commas), AfterValidator(_check_range)]


class PixelMapping(Frozen):
    """Turns the values of every image of a data set into 8-bit RGB in the same way."""

    bands: Bands | None = None
    """The bands for red, green and blue, or one for grey, counted from 1. By default, the first."""
    range: Range | None = None
    """The values that become black and white. Values outside it are clipped."""
    scales_8_bit: bool = False
    """Whether `range` applies to 8-bit images too."""

    def band_indices(self, band_count: int, alpha: int | None) -> list[int]:
        """Return the indices of the three bands that become red, green and blue."""
        if self.bands is None:
            chosen = [index for index in range(band_count) if index != alpha]
        elif max(self.bands) > band_count:
            raise UnusableRaster(f"it has no band {max(self.bands)}, only {band_count}")
        else:
            chosen = [band - 1 for band in self.bands]
        return (chosen * 3)[:3]

    def black_and_white(self, dtype: np.dtype) -> tuple[float, ...]:
        """Return the range for values of this type."""
        if self.range is not None and (dtype != np.uint8 or self.scales_8_bit):
            return self.range
        return 0, np.iinfo(dtype).max if dtype.kind in "iu" else 1

    def apply(self, raster: Raster) -> Image.Image:
        """Return the upright RGB image. Missing values are black, and transparency is white."""
        black, white = self.black_and_white(raster.values.dtype)
        indices = self.band_indices(raster.band_count, raster.alpha)
        # Whoever names the bands may know that the declared alpha is a measurement.
        opacity = raster.opacity() if raster.alpha is not None and self.bands is None else None
        channels = {}
        for index in set(indices):
            grey = (raster.band(index).clip(black, white) - black) / (white - black)
            grey = np.nan_to_num(1 - grey if raster.white_is_zero else grey)
            if opacity is not None:
                grey = grey * opacity + 1 - opacity
            channels[index] = (grey * 255).round().astype(np.uint8)
        image = Image.fromarray(np.dstack([channels[index] for index in indices]))
        image.getexif()[ExifTags.Base.Orientation] = raster.orientation
        return ImageOps.exif_transpose(image)

    def describe(self) -> str:
        """Return the mapping as the data options that give it."""
        options = {"bands": self.bands, "range": self.range}
        written = (
            f"{name}={','.join(f'{value:.12g}' for value in values)}"
            for name, values in options.items()
            if values
        )
        return " ".join(written) or "the first three bands"


def check_size(width: int, height: int, band_count: int = 1) -> None:
    """Refuse an image that is past a limit. Call this before its pixels are decoded."""
    if width * height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
    if band_count > MAX_BANDS:
        raise UnusableRaster(f"it has more than {MAX_BANDS:,} bands, the limit")
    if width * height * band_count > MAX_IMAGE_NUMBERS:
        raise UnusableRaster(f"its bands hold more than {MAX_IMAGE_NUMBERS:,} values, the limit")


def read_tiff(content: bytes) -> Raster | None:
    """Read the first image of a TIFF file. Return None for an ordinary 8-bit picture."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as tiff:
        page = tiff.pages.first
        kinds = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
        alpha = next((at for at, kind in kinds if kind != tifffile.EXTRASAMPLE.UNSPECIFIED), None)
        values = _read_band_pages(tiff)
        if values is None:
            if _is_picture(page, alpha):
                return None
            check_size(page.imagewidth, page.imagelength, page.samplesperpixel * page.imagedepth)
            # The axes are separate bands, depth, height, width and interleaved bands.
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
            values = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if values.dtype.kind not in "iuf":
            raise UnusableRaster(f"its values are of the type {values.dtype}, not real numbers")
        return Raster(
            values,
            alpha,
            page.photometric == tifffile.PHOTOMETRIC.MINISWHITE,
            _declared_no_data(page),
            int(page.tags.valueof(ExifTags.Base.Orientation, 1)),
        )


def _is_picture(page: "tifffile.TiffPage", alpha: int | None) -> bool:
    from tifffile import PHOTOMETRIC

    colours = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
    if page.photometric not in colours:  # Palette, CMYK and YCbCr.
        return True
    shallow = page.dtype in (np.uint8, np.bool_)
    return shallow and page.samplesperpixel == colours[page.photometric] + (alpha is not None)


def _read_band_pages(tiff: "tifffile.TiffFile") -> np.ndarray | None:
    """Read one image that fills several pages, as microscopes and `tifffile.imwrite` write it."""
    if not (tiff.is_shaped or tiff.is_imagej or tiff.is_ome):
        return None
    series: Any = tiff.series[0]
    if series.axes not in ("CYX", "QYX") or series.shape[0] == 1:
        return None
    # An array that was saved as it is may have its bands first or last.
    bands_last = series.axes == "QYX" and series.shape[2] < series.shape[0]
    band_count = series.shape[2 if bands_last else 0]
    check_size(math.prod(series.shape) // band_count, 1, band_count)
    values = series.asarray(maxworkers=1)
    return np.asarray(values if bands_last else np.moveaxis(values, 0, 2))


def _declared_no_data(page: "tifffile.TiffPage") -> float | None:
    with suppress(ValueError):
        return float(page.tags.valueof(_GDAL_NO_DATA, ""))
    return None


def read_deep_colour(content: bytes, image: Image.Image) -> Raster | None:
    """Read a colour PNG or JPEG 2000 of over 8 bits, which Pillow would cut to 8. Else None."""
    png_bit_depth = content[24:25]
    is_deep_png = image.format == "PNG" and png_bit_depth == b"\x10"
    if is_deep(image) or not (is_deep_png or image.format == "JPEG2000"):
        return None
    import imagecodecs

    check_size(image.width, image.height, len(image.getbands()))
    values = (imagecodecs.png_decode if is_deep_png else imagecodecs.jpeg2k_decode)(content)
    if values.dtype == np.uint8:
        return None
    # JPEG 2000 has no fixed place for alpha, and its fourth band is usually a measurement.
    alpha = values.shape[2] - 1 if is_deep_png and values.shape[2] != 3 else None
    return Raster(values, alpha, orientation=image.getexif().get(ExifTags.Base.Orientation, 1))
