"""Opens any image as upright 8-bit RGB."""

import io
import logging
import os
import stat
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cgsweep.core.errors import InputError, describe
from cgsweep.data.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS
from cgsweep.data.rasters import (
    PixelMapping,
    Raster,
    UnusableRaster,
    check_size,
    is_deep,
    read_deep_colour,
    read_tiff,
)

ImageSource = Path | bytes | Image.Image | Raster

_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2",),
}
PILLOW_SUFFIXES = tuple(suffix for each in _SUFFIXES_BY_FORMAT.values() for suffix in each)
IMAGE_SUFFIXES = (*PILLOW_SUFFIXES, ".heic", ".heif", ".hif")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Our own limit replaces Pillow's warning, which starts lower. Damaged EXIF data is harmless.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", message=".*EXIF", module=r"PIL\.")
# tifffile logs every odd tag of every file. A file that it cannot read raises an error.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class UnreadableImage(InputError):
    def __init__(self, reason: str, name: str = "the image") -> None:
        super().__init__(reason, name)
        self.reason, self.name = reason, name

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}."


def open_image(
    source: ImageSource, mapping: PixelMapping | None = None, *, draft: bool = False
) -> Image.Image:
    """Return an image as upright RGB, or raise UnreadableImage with the reason.

    Without a mapping, Pillow alone reads the image. With `draft`, a JPEG is read to its end but
    decoded at an eighth of its size, which is enough to tell whether it is whole.
    """
    with explaining(source):
        if mapping is None:
            assert not isinstance(source, Raster)
            return upright_rgb(_open_with_pillow(source, draft))
        image = decode_image(source, draft=draft)
        if isinstance(image, Raster):
            return mapping.apply(image)
        if mapping.bands or mapping.scales_8_bit:
            return mapping.apply(Raster.from_image(image))
        return upright_rgb(image)


def decode_image(source: ImageSource, *, draft: bool = False) -> Image.Image | Raster:
    """Return an ordinary 8-bit picture as a Pillow image, and any other as its stored values."""
    if isinstance(source, Raster):
        return source
    content = read_file(source) if isinstance(source, Path) else source
    if isinstance(content, Image.Image):
        image = content
    else:
        if content.startswith(_TIFF_SIGNATURES) and (raster := read_tiff(content)):
            return raster
        image = _open_with_pillow(content, draft)
        if raster := read_deep_colour(content, image):
            return raster
    return Raster.from_image(image) if is_deep(image) else image


def is_heic(content: bytes) -> bool:
    """Return whether a file is a HEIC image. AVIF has the same container, with other brands."""
    return content[4:8] == b"ftyp" and any(brand in content[8:40] for brand in _HEIC_BRANDS)


@contextmanager
def explaining(source: ImageSource) -> Iterator[None]:
    """Turn whatever a decoder raises into an UnreadableImage that gives the reason."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many kinds.
        name = str(source) if isinstance(source, Path) else "the image"
        raise UnreadableImage(_reason(error), name) from None


def read_file(path: Path) -> bytes:
    if problem := file_problem(path.stat()):
        raise UnusableRaster(problem)
    return path.read_bytes()


def file_problem(status: os.stat_result) -> str:
    """Return the reason why a file with this status is not opened, or an empty text."""
    if not stat.S_ISREG(status.st_mode):
        return "it is not a file"
    if status.st_size > MAX_IMAGE_BYTES:
        return f"it is larger than {MAX_IMAGE_BYTES:,} bytes, the limit"
    return "" if status.st_size else "the file is empty"


def _open_with_pillow(source: Path | bytes | Image.Image, draft: bool) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    content = read_file(source) if isinstance(source, Path) else source
    # Naming the formats keeps out those that Pillow hands to another program, such as EPS.
    formats = list(_SUFFIXES_BY_FORMAT)
    if is_heic(content):
        _register_heif()
        formats = ["HEIF"]
    image = Image.open(io.BytesIO(content), formats=formats)
    check_size(image.width, image.height)
    if draft:
        image.draft(None, (1, 1))
    return image


@cache
def _register_heif() -> None:
    import pi_heif

    pi_heif.register_heif_opener()


def _reason(error: Exception) -> str:
    if isinstance(error, UnreadableImage):
        return error.reason
    if isinstance(error, UnusableRaster):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MAX_IMAGE_PIXELS:,} pixels, the limit"
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a known format"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if "truncated" in str(error).lower():
        return "the image is truncated"
    return f"the image is damaged ({describe(error)})"


def upright_rgb(image: Image.Image) -> Image.Image:
    """Return a Pillow image as upright 8-bit RGB, on white where it is transparent."""
    image.load()
    image = ImageOps.exif_transpose(image)
    if is_deep(image):
        image = _eight_bit(image)
    if image.has_transparency_data:
        # Dropping alpha would show whatever colour the transparent pixels happen to hold.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale to 8 bits. Pillow's own conversion clips at 255, which turns the image white."""
    pixels = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
    brightest = float(pixels.max())
    scales = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    white = next((scale for scale in scales if brightest <= scale), brightest)
    return Image.fromarray((pixels.clip(0) * (255 / white)).round().astype(np.uint8))
