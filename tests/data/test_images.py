import io
import pickle

import numpy as np
import pytest
from PIL import Image

from cgsweep.core.errors import InputError
from cgsweep.data import images
from cgsweep.data.images import open_image
from tests.data.samples import write_image


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def flat(mode, colour):
    return Image.new(mode, (4, 4), colour)


RED_PALETTE = flat("RGB", (255, 0, 0)).quantize()


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        pytest.param(saved(flat("L", 90), "PNG"), (90, 90, 90), id="grey"),
        pytest.param(saved(flat("1", 1), "PNG"), (255, 255, 255), id="one bit"),
        pytest.param(saved(RED_PALETTE, "GIF"), (255, 0, 0), id="palette"),
        pytest.param(saved(RED_PALETTE, "PNG", transparency=0), (255,) * 3, id="clear palette"),
        pytest.param(saved(flat("RGBA", (0, 0, 0, 0)), "PNG"), (255,) * 3, id="clear"),
        pytest.param(saved(flat("LA", (0, 128)), "PNG"), (127,) * 3, id="half clear grey"),
        pytest.param(saved(flat("CMYK", (255, 0, 0, 0)), "JPEG"), (0, 255, 255), id="cmyk"),
        pytest.param(saved(flat("I;16", 32896), "PNG"), (128,) * 3, id="16 bits"),
        pytest.param(saved(flat("I;16", 200), "PNG"), (1,) * 3, id="dark 16 bits"),
        pytest.param(saved(flat("I;16B", 32896), "TIFF"), (128,) * 3, id="big-endian"),
        pytest.param(saved(flat("F", 0.2), "TIFF"), (51,) * 3, id="float"),
    ],
)
def test_every_mode_becomes_the_rgb_that_a_viewer_shows(content, colour):
    image = open_image(content)
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image, int) - colour).max() <= 1


def test_exif_rotation_is_applied():
    lying = Image.new("RGB", (2, 1))
    lying.putpixel((0, 0), (255, 0, 0))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = open_image(saved(lying, "PNG", exif=exif))
    assert upright.size == (1, 2)
    assert upright.getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp"])
def test_half_a_file_is_refused(tmp_path, suffix, draft):
    path = write_image(tmp_path / f"half{suffix}", side=64)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"half\..*(truncated|damaged)"):
        open_image(path, draft=draft)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header_alone():
    for side in (11_000, 60_000):
        with pytest.raises(InputError, match=f"{images.MAX_IMAGE_PIXELS:,} pixels"):
            open_image(b"P6 %d %d 255\n" % (side, side))


def test_the_error_crosses_process_boundaries(tmp_path):
    with pytest.raises(InputError, match="no such file") as raised:
        open_image(tmp_path / "gone.png")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
