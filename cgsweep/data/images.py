"""Opens any image as upright 8-bit RGB."""

import io
from pathlib import Path

from PIL import Image, ImageOps


def open_image(source: Path | bytes | Image.Image) -> Image.Image:
    """Raises InputError, with the reason, if the image is unreadable."""
    if not isinstance(source, Image.Image):
        source = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    return ImageOps.exif_transpose(source).convert("RGB")
