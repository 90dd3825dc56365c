"""Seeded properties of the small parsers: what is written is read back, and the rest is refused."""

import io
import shlex
from contextlib import suppress
from itertools import product
from pathlib import Path
from urllib.parse import quote

import numpy as np
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cgsweep import InputError, SweepSpec
from cgsweep.cli.options import _assignments
from cgsweep.core.settings import without_passwords
from cgsweep.data.dataset import Attribute, Grid
from cgsweep.data.images import UnreadableImage, open_image
from cgsweep.data.rasters import PixelMapping
from cgsweep.data.readers.image_options import ImageOptions
from cgsweep.data.readers.layout import Layout, recognise
from cgsweep.data.source import Request
from cgsweep.data.splits.holdout import held_out_cells

QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)
BASE = {"method": "cfa", "dataset": "digits"}


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=6).map("".join)


@QUICK
@given(st.tuples(*[st.integers(0, 99)] * 3, st.integers(1, 99)), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(parts, gap):
    days, hours, minutes, seconds = parts
    text = gap.join(f"{count}{unit}" for count, unit in zip(parts, "dHms", strict=True))
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    assert SweepSpec.parse(BASE | {"budget": text}).budget == total


@QUICK
@given(joined("1", "0", ".", "h", "m", "-", "e", " ", "٣", "²", "9" * 400, "nan", "\n"))
def test_any_duration_is_positive_and_finite_or_refused(text):
    with suppress(InputError):
        assert 0 < SweepSpec.parse(BASE | {"budget": text}).budget < float("inf")


@QUICK
@given(st.dictionaries(st.text("ab_-é", min_size=1), st.text("a1=,:{}é")))
def test_assignments_are_read_back(values):
    assert _assignments([f" {name} = {x}" for name, x in values.items()], "--set") == values


@QUICK
@given(st.text(min_size=1).map(quote), st.sampled_from(["postgresql://u:{}@h/db", "x?password={}"]))
def test_a_password_leaves_no_trace(password, url):
    assert without_passwords(f"At {url.format(password)} it") == f"At {url.format('***')} it"


@QUICK
@given(joined("class", "Domain", "split", "*", "/", " ", "images", "it's", "CLASS/"))
def test_a_layout_is_refused_or_its_option_means_the_same(text):
    with suppress(InputError):
        layout = Layout.parse(text)
        _, option = shlex.split(layout.option())
        assert Layout.parse(option.removeprefix("layout=")).place(("a",) * 3) == layout.place(
            ("a",) * 3
        )


@QUICK
@given(st.integers(2, 4), st.integers(2, 4), st.none() | st.integers(0, 2), st.booleans())
def test_a_whole_tree_is_recognised_wherever_its_splits_lie(domains, classes, split_at, wrapped):
    levels = [[f"site{n}" for n in range(domains)], [f"kind{n}" for n in range(classes)]]
    if split_at is not None:
        levels.insert(split_at, ["train", "val", "test"])
    folders = list(product(*[["images"]] * wrapped, *levels))
    layout = recognise(folders)
    for folder in folders:
        place = layout.place(folder)
        assert place.domain[:4] + place.name[:4] == "sitekind"
        assert (place.split.name == "TRAIN") == (split_at is None or "train" in folder)


@QUICK
@given(
    st.sets(
        st.lists(
            st.sampled_from(["a", "b", "train", "test", "images"]), min_size=1, max_size=4
        ).map(tuple),
        min_size=1,
    )
)
def test_any_tree_is_refused_or_has_a_class_level(folders):
    with suppress(InputError):
        layout = recognise(folders)
        assert any([layout.place(folder) for folder in folders])  # noqa: C419


GRID = Grid(("cat", "a:b", "0.2", "*"), (Attribute("domain", ("art", "none", "x:y", "é")),))


def held_out(*entries):
    return held_out_cells(Request("data", Path(), Path(), Path("/none"), holdout=entries), GRID)


@QUICK
@given(st.sets(st.sampled_from(list(product(GRID.domains, GRID.classes))), min_size=1, max_size=3))
def test_named_cells_are_read_back_whatever_their_names_hold(cells):
    assert held_out(*(f" {domain}:{name}" for domain, name in cells)).keys() == cells


@QUICK
@given(joined("art", "cat", ":", "*", "0.2", "1e999", "%", "-", "zero-shot:", ".csv", "none", "/"))
def test_any_holdout_is_refused_or_leaves_cells_to_train_on(text):
    with suppress(InputError):
        assert held_out(text).keys() < set(product(GRID.domains, GRID.classes))


@QUICK
@given(joined("1", "3", "0", ",", "-", " ", ".5", "nan", "1e999"))
def test_any_bands_or_range_is_usable_or_refused(text):
    with suppress(InputError):
        bands = ImageOptions.parse({"bands": text}).bands
        assert len(bands) in (1, 3) and min(bands) >= 1
    with suppress(InputError):
        low, high = ImageOptions.parse({"range": text}).range
        assert -np.inf < low < high < np.inf


def _samples():
    values = np.arange(4 * 4 * 5, dtype=np.uint16).reshape(4, 4, 5) * 50
    tiff, png = io.BytesIO(), io.BytesIO()
    tifffile.imwrite(tiff, values, photometric="minisblack", planarconfig="contig")
    Image.fromarray(values[..., 0]).save(png, "PNG")
    return tiff.getvalue(), png.getvalue()


@QUICK
@given(
    st.sampled_from(_samples()),
    st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=2)), max_size=3),
)
def test_a_damaged_scientific_image_is_read_or_named_unreadable(content, edits):
    for position, new in edits:
        at = int(position * len(content))
        content = content[:at] + new + content[at + len(new) :]
    try:
        assert open_image(content, PixelMapping(bands=(1,), range=(0, 4000))).mode == "RGB"
    except UnreadableImage:
        assert edits
