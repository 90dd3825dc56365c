"""Scientific images keep their contrast, and one value is one grey in every file."""

import io
import shutil
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from cgsweep.core.errors import InputError
from cgsweep.data import Split, rasters
from cgsweep.data.images import open_image
from cgsweep.data.loading import check_dataset, load_dataset
from cgsweep.data.rasters import PixelMapping
from tests.data.samples import load, notes, request_for, reviews, write_csv

HEIC = Path(__file__).with_name("red_over_blue.heic")
RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def write_set(root, encode, suffix=".tif", count=8):
    """Write 2 × 2 × `count` files. `encode` gets values in 0 to 1, of which the first is 0.5."""
    for at, (domain, name, number) in enumerate(product("ab", "xy", range(count))):
        values = np.random.default_rng(at).uniform(0, 1 if at % 2 else 0.7, (8, 8))
        values[0, 0] = 0.5
        (root / domain / name).mkdir(parents=True, exist_ok=True)
        (root / domain / name / f"{number}{suffix}").write_bytes(encode(values))
    return root


def floats(low, high):
    return lambda values: tiff((low + (high - low) * values).astype(np.float32))


def pixels(dataset):
    return np.stack([dataset.inputs.read(row) for row in range(len(dataset.inputs))]).astype(int)


def twelve_bit(values):
    return (values * 4095).astype(np.uint16)


@pytest.mark.parametrize(
    ("encode", "suffix", "limits"),
    [
        pytest.param(floats(-25, 0), ".tif", (-28, 0), id="decibels"),
        pytest.param(floats(290, 310), ".tif", (288, 312), id="kelvin"),
        pytest.param(floats(0, 1), ".tif", (0, 1), id="reflectance"),
        pytest.param(lambda x: tiff(x * 1e-9), ".tif", (0, 5 * 2**-32), id="tiny doubles"),
        pytest.param(
            lambda x: tiff((x * 2000 - 1000).astype(np.int16), compression="lzw"),
            ".tif",
            (-1024, 1024),
            id="signed",
        ),
        pytest.param(lambda x: imagecodecs.png_encode(twelve_bit(x)), ".png", (0, 4096), id="png"),
        pytest.param(
            lambda x: imagecodecs.png_encode(twelve_bit(np.dstack([x] * 3))),
            ".png",
            (0, 4096),
            id="colour png",
        ),
        pytest.param(
            lambda x: imagecodecs.jpeg2k_encode(twelve_bit(np.dstack([x] * 3)), reversible=True),
            ".jp2",
            (0, 4096),
            id="jpeg 2000",
        ),
    ],
)
def test_contrast_is_kept_and_one_value_is_one_grey(tmp_path, encode, suffix, limits):
    dataset = load(write_set(tmp_path / "d", encode, suffix), "none")
    seen = pixels(dataset)
    assert dataset.inputs.mapping.range == limits
    assert np.ptp(seen, axis=(1, 2, 3)).min() > 110
    assert np.ptp(seen[:, 0, 0]) == 0
    assert f"{limits[1]:.12g} becomes white" in notes(dataset)
    assert not dataset.inputs.blank.any()


def test_one_file_past_the_others_range_changes_no_grey(tmp_path):
    root = write_set(tmp_path / "d", floats(0, 1))
    for number in range(10):
        peaked = np.float32(RAMP * (1.02 if number == 0 else 1 - number / 100))
        peaked[0, 0] = 0.5
        (root / f"a/x/more{number}.tif").write_bytes(tiff(peaked))
    assert set(pixels(load(root, "none"))[:, 0, 0, 0]) == {128}


def with_given_splits(root, test):
    write_set(root / "train", floats(290, 310))
    write_set(root / "val", test, count=1)
    return write_set(root / "test", test, count=8).parent


def test_only_training_rows_decide_the_range_and_blank_images_are_named(tmp_path):
    dataset = load(with_given_splits(tmp_path / "d", floats(1000, 2000)))
    assert dataset.inputs.mapping.range == (288, 312)
    assert np.array_equal(dataset.inputs.blank, dataset.splits != Split.TRAIN)
    assert "Images that come out blank: 36 (test/a/x/0.tif" in notes(dataset)


def test_dead_frames_leave_the_range_alone(tmp_path):
    root = write_set(tmp_path / "d", floats(290, 310))
    for number in range(8):
        (root / f"a/x/dead{number}.tif").write_bytes(floats(number, number)(RAMP))
    images = load(root, "none").inputs
    assert (images.mapping.range, images.blank.sum()) == ((288, 312), 8)


def test_a_few_more_rows_keep_the_mapping(tmp_path):
    def encode(values):
        return tiff(np.float32(300 + 3 * np.tan(2.5 * values - 1.25)))

    before = load(write_set(tmp_path / "d", encode, count=25), "none").inputs.mapping
    assert load(write_set(tmp_path / "d", encode, count=26), "none").inputs.mapping == before


@pytest.mark.parametrize(
    ("missing", "tags"), [(np.nan, []), (-9999, []), (-3.4e38, []), (0, [(42113, "s", 0, "0")])]
)
def test_missing_values_are_black_and_leave_the_range_alone(tmp_path, missing, tags):
    def encode(values):
        kelvin = np.float32(290 + 20 * values)
        kelvin[-1] = missing
        return tiff(kelvin, extratags=tags)

    dataset = load(write_set(tmp_path / "d", encode), "none")
    assert dataset.inputs.mapping.range == (288, 312)
    assert not pixels(dataset)[:, -1].any()


def bands(count, dtype=np.uint16):
    """Each band is a ramp down the rows, 10 above the band before it."""
    return (np.arange(20)[:, None, None] + 10 * np.arange(count) + np.zeros((1, 16, 1))).astype(
        dtype
    )


def planes(values):
    return np.moveaxis(values, 2, 0)


GREY_BANDS = {"photometric": "minisblack", "metadata": None}


@pytest.mark.parametrize(
    ("content", "chosen"),
    [
        pytest.param(tiff(bands(4), photometric="rgb", extrasamples=[0]), None, id="infrared"),
        pytest.param(tiff(bands(4, np.uint8), planarconfig="contig", **GREY_BANDS), None, id="8"),
        pytest.param(tiff(bands(4), photometric="rgb"), (4, 1, 2), id="infrared called alpha"),
        pytest.param(imagecodecs.png_encode(bands(4, np.uint8)), (1, 2, 3), id="png"),
        pytest.param(tiff(bands(13), planarconfig="contig", **GREY_BANDS), (4, 3, 2), id="13"),
        pytest.param(
            tiff(planes(bands(13)), planarconfig="separate", **GREY_BANDS), (13, 8, 2), id="planar"
        ),
        pytest.param(tiff(bands(13)), (4, 3, 2), id="array, bands last"),
        pytest.param(tiff(planes(bands(13))), (4, 3, 2), id="array, bands first"),
        pytest.param(tiff(planes(bands(5)), imagej=True), (5,), id="microscope"),
        pytest.param(
            tiff(planes(bands(3)), photometric="rgb", planarconfig="separate"), None, id="rgb"
        ),
    ],
)
def test_the_chosen_bands_are_shown_the_right_way_up(content, chosen):
    image = open_image(content, PixelMapping(bands=chosen, range=(0, 255)))
    expected = bands(13)[..., [band - 1 for band in ((chosen or (1, 2, 3)) * 3)[:3]]]
    assert np.array_equal(image, expected)


def test_a_declared_alpha_is_alpha():
    values = np.zeros((2, 2, 4), np.uint16)
    values[0, :, 3] = 65535
    image = open_image(tiff(values, photometric="rgb", extrasamples=[2]), PixelMapping())
    assert np.asarray(image)[:, 0].tolist() == [[0, 0, 0], [255, 255, 255]]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_white_is_zero_is_inverted(dtype):
    values = bands(1, dtype)[..., 0]
    image = open_image(tiff(values, photometric="miniswhite"), PixelMapping(range=(0, 255)))
    assert np.array_equal(np.asarray(image)[..., 0], 255 - values)


def test_a_tiffs_orientation_is_applied():
    values = bands(1)[..., 0]
    image = open_image(tiff(values, extratags=[(274, "H", 1, 6)]), PixelMapping(range=(0, 255)))
    assert np.array_equal(np.asarray(image)[..., 0], np.rot90(values, -1))


def stacked(count, **options):
    return lambda x: tiff(
        twelve_bit(np.dstack([x / (1 + band) for band in range(count)])), **options
    )


def test_options_override_the_mapping_and_the_default_is_stated(tmp_path):
    root = write_set(tmp_path / "d", stacked(13, planarconfig="contig", **GREY_BANDS))
    usual, chosen = load(root), load(root, bands="4,3,2", range="0, 2550")
    assert "with 13 bands, bands 1, 2, 3 become" in notes(usual)
    assert chosen.inputs.read(0).getpixel((0, 0)) == (51, 68, 102)
    assert chosen.inputs.digest != usual.inputs.digest
    with pytest.raises(InputError, match=r"a/x/0\.tif: it has no band 14, only 13"):
        load(root, bands=14)


def test_an_alpha_that_looks_like_a_measurement_is_pointed_out(tmp_path):
    root = write_set(tmp_path / "d", stacked(4, photometric="rgb"))
    assert "near-infrared, pass --data bands=1,2,3" in notes(load(root))
    assert "near-infrared" not in notes(load(root, bands="1,2,3"))


@pytest.mark.parametrize(
    "options", [{"bands": "0,1,2"}, {"bands": "1,2"}, {"range": "5,1"}, {"range": "0,inf"}]
)
def test_a_bad_option_is_explained(photos, options):
    with pytest.raises(InputError, match=f"data option '{next(iter(options))}' cannot be"):
        load(photos, **options)


def test_image_options_are_refused_for_texts(tmp_path):
    with pytest.raises(InputError, match="are for images"):
        load(write_csv(tmp_path / "t.csv", reviews()), range="0,1")


def test_the_digest_changes_only_where_the_pixels_do(photos, tmp_path):
    def digests(root, **options):
        return {load(root, **options).inputs.digest, stored(root).inputs.digest}

    def stored(root):
        return load_dataset(request_for(root, revision=1))

    def png(white):
        return lambda values: imagecodecs.png_encode((values * white).astype(np.uint16))

    assert len(digests(photos)) == len(digests(photos, range="0,255")) == 1
    assert len(digests(write_set(tmp_path / "16", png(65535), ".png"))) == 1
    assert len(digests(photos, range="0,100")) == len(digests(photos, bands="3,2,1")) == 2
    assert len(digests(write_set(tmp_path / "12", png(4095), ".png"))) == 2
    assert pixels(stored(tmp_path / "12")).max() == 16
    assert np.array_equal(pixels(load(photos, bands="3,2,1")), pixels(load(photos))[..., ::-1])


def test_blank_pictures_are_found_and_faint_jpegs_are_not_blank(photos):
    Image.new("RGB", (8, 8), "red").save(photos / "art/cat/red.png")
    Image.new("RGBA", (8, 8)).save(photos / "art/cat/clear.png")
    Image.fromarray(np.uint8(np.eye(8) * 255)).save(photos / "art/cat/line.jpg")
    images = load(photos).inputs
    blank = [images.paths[row] for row in np.flatnonzero(images.blank)]
    assert blank == ["art/cat/clear.png", "art/cat/red.png"] and images.mapping is None


def test_heic_is_read(photos):
    shutil.copy(HEIC, photos / "art/cat/phone.HEIC")
    images = load(photos).inputs
    image = np.asarray(images.read(images.paths.index("art/cat/phone.HEIC")))
    assert np.abs(image[[0, -1], 0].astype(int) - [(200, 30, 30), (30, 30, 200)]).max() < 12


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        pytest.param(tiff(bands(13))[:3000], "damaged|truncated", id="half an array"),
        pytest.param(tiff(np.float32(RAMP))[:-9], "damaged|truncated", id="cut"),
        pytest.param(tiff(np.complex64(RAMP)), "not real numbers", id="complex"),
        pytest.param(tiff(bands(15), planarconfig="contig", **GREY_BANDS), "14 bands", id="bands"),
        pytest.param(tiff(np.ones((99, 99), np.float32)), "5,000 values", id="values"),
        pytest.param(HEIC.read_bytes()[:300], "damaged|truncated|known format", id="half a heic"),
    ],
)
def test_an_unusable_file_is_named_with_the_reason(tmp_path, monkeypatch, content, reason):
    monkeypatch.setattr(rasters, "MAX_BANDS", 14)
    monkeypatch.setattr(rasters, "MAX_IMAGE_NUMBERS", 5000)
    root = write_set(tmp_path / "d", floats(0, 1), count=3)
    (root / "a/x/bad.tif").write_bytes(content)
    with pytest.raises(InputError, match=f"a/x/bad.tif: .*({reason})"):
        load(root)
    assert len(check_dataset(request_for(root)).unreadable) == 1
