"""A tree is read with its true classes, domains and splits, or refused with the choices."""

import re
import shlex
from itertools import product

import numpy as np
import pytest

from cgsweep.core.errors import InputError
from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.data import Split
from cgsweep.data.dataset import TEST
from cgsweep.data.loading import load_dataset
from cgsweep.data.readers import folder
from cgsweep.data.readers.folder import FolderSource
from cgsweep.sweep.launching.confinement import ConfinedLoader
from tests.data.samples import load, notes, request_for, write_image

DOMAINS, CLASSES = ("art", "photo"), ("cat", "dog", "train")
SPLITS = {"train": Split.TRAIN, "val": Split.ID_VAL, "test": Split.ID_TEST}


def touch_tree(root, *patterns, classes=CLASSES):
    """Make empty files, since listing opens none. Each is named domain-class-split-number."""
    for pattern, d, c, s, n in product(patterns, DOMAINS, classes, SPLITS, range(2)):
        path = root / pattern.format(d=d, c=c, s=s, n=n) / f"{d}-{c}-{s}-{n}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return root


def read(root, **options):
    return FolderSource.parse(options).read(request_for(root))


def assert_true_to_the_names(rows, layout):
    truth = [path.rpartition("/")[2].split("-") for path in rows.inputs.paths]
    domains, classes, splits, _ = zip(*truth, strict=True)
    assert len(truth) == 36
    assert tuple(rows.classes[code] for code in rows.labels) == classes
    if "DOMAIN" in layout.upper():
        assert tuple(rows.attributes[0].values[x] for x in rows.attribute_codes[:, 0]) == domains
    else:
        assert rows.attributes[0].values == () and (rows.attribute_codes == -1).all()
    if "SPLIT" in layout.upper():
        assert rows.splits.tolist() == [SPLITS[split] for split in splits]
    else:
        assert rows.splits is None


@pytest.mark.parametrize(
    ("pattern", "layout"),
    [
        ("{d}/{c}", "DOMAIN/CLASS"),
        ("{d}/{s}/{c}", "DOMAIN/SPLIT/CLASS"),
        ("{s}/{d}/{c}", "SPLIT/DOMAIN/CLASS"),
        ("{d}/{c}/{s}", "DOMAIN/CLASS/SPLIT"),
        ("{d}/images/{c}", "DOMAIN/*/CLASS"),
        ("{d}/{s}/images/{c}", "DOMAIN/SPLIT/*/CLASS"),
        ("{d}/{c}/images", "DOMAIN/CLASS"),
        ("{d}/{c}/visit {c}{n}", "DOMAIN/CLASS"),
        ("unpacked/{d}/{c}", "*/DOMAIN/CLASS"),
        ("seg_{s}2017/{d}/{c}", "SPLIT/DOMAIN/CLASS"),
        ("{c}", "CLASS"),
        ("images/{c}", "*/CLASS"),
        ("{s}/{c}", "SPLIT/CLASS"),
        ("{c}/{s}", "CLASS/SPLIT"),
    ],
)
def test_a_usual_layout_is_recognised_and_named(tmp_path, pattern, layout):
    rows = read(touch_tree(tmp_path / "d", pattern))
    assert_true_to_the_names(rows, layout)
    assert f"read as {layout}," in rows.notes[0]


@pytest.mark.parametrize(
    ("pattern", "layout"),
    [
        ("{c}/{d}", "class/domain"),
        ("{d}/camera{n}/{c}", "DOMAIN/*/CLASS/*"),
        ("{d}/{s}/{c}", "domain/*/label"),
    ],
)
def test_a_layout_can_be_given(tmp_path, pattern, layout):
    assert_true_to_the_names(read(touch_tree(tmp_path / "d", pattern), layout=layout), layout)


@pytest.mark.parametrize(
    ("patterns", "right"),
    [
        (["{d}/camera{n}/{c}"], "domain/*/class"),
        (["{d}/{c}/year{n}"], "domain/class"),
        (["{d}/images/{c}", "{d}/masks/{c}"], "domain/images/class"),
        (["{s}/{d}/{c}", "extra/{d}/{c}"], "split/domain/class"),
    ],
)
def test_an_ambiguous_tree_is_refused_with_a_choice_that_works(tmp_path, patterns, right):
    root = touch_tree(tmp_path / "d", *patterns)
    with pytest.raises(InputError, match="Cannot tell the layout") as raised:
        read(root)
    assert f"  --data layout={shlex.quote(right)}" in str(raised.value).splitlines()
    assert_true_to_the_names(read(root, layout=right), right)


@pytest.mark.parametrize("pattern", ["{d}_{s}/{c}", "{d}/{c}/{s}{n}"])
def test_splits_inside_other_names_are_not_trained_on_silently(tmp_path, pattern):
    with pytest.raises(InputError, match="named like splits"):
        read(touch_tree(tmp_path / "d", pattern))


def test_a_test_folder_beside_a_classes_images_is_not_trained_on(photos):
    for name in ("art/cat/test/a.png", "photo/dog/Test/b.png"):
        write_image(photos / name)
    dataset = load(photos)
    tested = [dataset.inputs.paths[row] for row in dataset.rows(*TEST)]
    assert tested == ["art/cat/test/a.png", "photo/dog/Test/b.png"]
    assert len(dataset.inputs) == 122 and "DOMAIN/CLASS/SPLIT" in notes(dataset)


def test_only_training_folders_have_their_splits_drawn(tmp_path):
    assert read(touch_tree(tmp_path / "d", "{d}/train/{c}")).splits is None


def test_classes_with_subfolders_are_pointed_out(tmp_path):
    root = touch_tree(tmp_path / "d", "{c}/visit {c}{n}")
    assert "--data layout=class" in read(root).notes[1]


@pytest.mark.parametrize("layout", ["domain", "class/class", "/class", "", "domian/class"])
def test_a_bad_layout_is_explained(photos, layout):
    with pytest.raises(InputError, match="layout"):
        read(photos, layout=layout)


def test_the_service_refuses_a_link_out_before_it_explains_a_layout(tmp_path):
    outside = touch_tree(tmp_path / "outside", "{d}/secret{n}/{c}")
    (tmp_path / "data").mkdir()
    for domain in DOMAINS:
        (tmp_path / "data" / domain).symlink_to(outside / domain)
    loader = ConfinedLoader(Settings.from_environment())
    with pytest.raises(InputError, match="outside the service's data root"):
        loader.dataset(SweepSpec(method="lp", dataset="."), tmp_path / "data", tmp_path / "data")


def test_a_stored_sweep_reads_a_tree_as_it_did(photos):
    before = load_dataset(request_for(photos, revision=1))
    write_image(photos / "art/cat/test/a.png")
    (photos / "art/cat/b.heic").touch()
    dataset = load_dataset(request_for(photos, revision=1))
    assert set(dataset.inputs.paths) == {*before.inputs.paths, "art/cat/test/a.png"}
    assert len(dataset.rows(*TEST)) >= len(before.rows(*TEST)) > 1


@pytest.mark.parametrize("pattern", [r"visit (\w+)", r"visit \w+"])
def test_a_pattern_finds_the_groups(tmp_path, pattern):
    rows = read(touch_tree(tmp_path / "d", "{d}/{c}/visit {c}{n}"), group=pattern)
    visits = [path.split("/")[2] for path in rows.inputs.paths]
    assert len(set(zip(visits, rows.groups, strict=True))) == len(set(rows.groups)) == 6


def test_subfolders_are_possible_groups_under_a_pattern_that_works(tmp_path):
    root = touch_tree(tmp_path / "d", "{d}/{c}/{d}{c}{n}")
    ((pattern, groups),) = read(root).possible_groups.items()
    assert np.array_equal(read(root, group=pattern).groups, groups) and len(set(groups)) == 12
    assert not read(root, group="none").possible_groups


def test_images_that_the_pattern_misses_are_counted(photos):
    rows = read(photos, group=r"cat/(\d)")
    assert len(set(rows.groups)) == 10 + 90
    assert "each taken as its own group: 90" in rows.notes[-1]


@pytest.mark.parametrize(
    ("pattern", "message"), [("patient", "matches no path"), ("(", "Cannot use")]
)
def test_a_bad_pattern_is_explained(photos, pattern, message):
    with pytest.raises(InputError, match=f"{message}.*regular expression"):
        read(photos, group=pattern)


def test_a_pattern_that_takes_too_long_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_MOST_SECONDS_A_MATCH", 0.01)
    root = touch_tree(tmp_path / "d", "{d}/{c}/" + "a" * 60)
    with pytest.raises(InputError, match=re.escape("timed out")):
        read(root, group="(a|aa)+$")
