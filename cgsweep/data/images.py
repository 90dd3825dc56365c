"""Opens any image as upright 8-bit RGB."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cgsweep.core.errors import InputError, describe
from cgsweep.data.limits import MAX_IMAGE_PIXELS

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
IMAGE_SUFFIXES = tuple(suffix for each in _SUFFIXES_BY_FORMAT.values() for suffix in each)

# Our own limit replaces Pillow's warning, which starts lower. Damaged EXIF data is harmless.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", message=".*EXIF", module=r"PIL\.")


class UnreadableImage(InputError):
    def __init__(self, reason: str, name: str = "the image") -> None:
        super().__init__(reason, name)
        self.reason, self.name = reason, name

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}."


def open_image(source: Path | bytes | Image.Image, *, draft: bool = False) -> Image.Image:
    """Return an image as upright RGB, or raise UnreadableImage with the reason.

    With `draft`, a JPEG is read to its end but decoded at an eighth of its size, which is enough
    to tell whether it is whole.
    """
    try:
        if isinstance(source, Image.Image):
            return _upright_rgb(source)
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        # Naming the formats keeps out those that Pillow hands to another program, such as EPS.
        with Image.open(file, formats=list(_SUFFIXES_BY_FORMAT)) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            if draft:
                image.draft(None, (1, 1))
            return _upright_rgb(image)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        name = str(source) if isinstance(source, Path) else "the image"
        raise UnreadableImage(_reason(error), name) from None


def _reason(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MAX_IMAGE_PIXELS:,} pixels, the limit"
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a known format"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if "truncated" in str(error).lower():
        return "the image is truncated"
    return f"the image is damaged ({describe(error)})"


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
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
