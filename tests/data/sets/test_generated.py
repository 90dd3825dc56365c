import gzip
import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.stats import norm

from cgsweep.core.errors import InputError
from cgsweep.data.checks.findings import Findings
from cgsweep.data.dataset import Split
from cgsweep.data.release import RemoteFile
from cgsweep.data.sets import digits
from cgsweep.data.sets.color_fashion import ColorFashion
from cgsweep.data.sets.gaussians import Gaussians
from tests.miniatures import MINIATURES

TINY = {"rows_per_group": 2, "test_rows_per_group": 2}


def sizes(dataset):
    return np.bincount(dataset.splits, minlength=len(Split))[1:].tolist()


def cells(dataset, *splits):
    rows = dataset.rows(*splits)
    pairs = zip(dataset.domain_codes[rows], dataset.labels[rows], strict=True)
    return {(dataset.domains[domain], dataset.classes[label]) for domain, label in pairs}


def test_digits_are_split_and_coloured_as_documented(load):
    dataset = load("digits", options={}, revision=1)
    assert sizes(dataset) == [900, 300, 300, 597, 597]
    unseen = (dataset.domain_codes - dataset.labels) % 3 == 2
    assert (unseen == np.isin(dataset.splits, (Split.OOD_VAL, Split.OOD_TEST))).all()
    lit = dataset.inputs.pixels.any(axis=(1, 2))
    assert (lit == np.eye(3, dtype=bool)[dataset.domain_codes]).all()
    grey = dataset.inputs.pixels.max(axis=3)
    assert (grey[dataset.rows(Split.ID_TEST)] == grey[dataset.rows(Split.OOD_TEST)]).all()
    once = grey[dataset.rows(Split.TRAIN, Split.ID_VAL, Split.ID_TEST)]
    assert len({image.tobytes() for image in once}) == 1797


@pytest.mark.parametrize("name", ["digits", "color-fashion", "gaussians"])
def test_validation_and_test_get_their_own_cells_in_every_draw(name, miniature, load):
    miniature(name)
    draws = [load(name, draw=draw) for draw in range(3)]
    assert len({frozenset(cells(each, Split.TRAIN)) for each in draws}) == 3
    for dataset in draws:
        val, test = cells(dataset, Split.OOD_VAL), cells(dataset, Split.OOD_TEST)
        assert val
        assert test
        assert not val & test
        assert not len(Findings(dataset).unreachable)
        assert dataset.defaults.objective == "val/all_cells_accuracy"


def test_digits_equal_scikit_learns_with_or_without_its_file(monkeypatch):
    images, labels = digits._source_digits()
    monkeypatch.setattr(digits, "find_spec", lambda name: None)
    public_images, public_labels = digits._source_digits()
    assert (images == public_images).all()
    assert (labels == public_labels).all()


def test_digits_are_enlarged_as_pillow_would():
    small = np.random.default_rng(0).random((8, 8), dtype=np.float32)
    expected = 255 * np.array(Image.fromarray(small).resize((32, 32), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(digits._enlarge(small), expected, atol=0.501)


@pytest.mark.parametrize(
    ("name", "options", "cell"),
    [
        ("digits", {}, ("red", "3")),
        ("color-fashion", {"size": 240}, ("red", "dress")),
        ("color-cifar", {}, ("red", "cat")),
        ("gaussians", {"design": "B", **TINY}, ("a3", "y3")),
    ],
)
def test_holdout_replaces_the_mask(name, options, cell, miniature, load):
    dataset = miniature(name, options=options, holdout=(":".join(cell),))
    assert cells(dataset, Split.OOD_VAL, Split.OOD_TEST) == {cell}
    assert len(cells(dataset, Split.TRAIN)) == len(dataset.classes) * len(dataset.domains) - 1
    assert not cells(load(name, options=options, holdout=("none",)), Split.OOD_VAL, Split.OOD_TEST)


@pytest.mark.skipif(not ColorFashion.release.installed[0].exists(), reason="needs Debian's package")
def test_real_fashion_mnist_has_the_documented_split(load):
    train, id_val, ood_val, id_test, ood_test = sizes(load("color-fashion", options={}))
    assert (train, id_val, id_test, ood_val + ood_test) == (2000, 350, 675, 1475)


def test_fashion_mnist_is_downloaded_once(host, load, tmp_path, monkeypatch):
    MINIATURES["color-fashion"](tmp_path)
    remotes = tuple(
        RemoteFile(host.serve(file.name, file.read_bytes()), provides=(f"{file.stem}.gz",))
        for file in (tmp_path / "fashion-mnist").iterdir()
    )
    release = replace(ColorFashion.release, remotes=remotes, installed=())
    monkeypatch.setattr(ColorFashion, "release", release)
    local = load("color-fashion", data_root=tmp_path).fingerprint
    assert load("color-fashion").fingerprint == load("color-fashion").fingerprint == local
    assert len(host.asked) == 2


@pytest.mark.parametrize(
    "damage",
    [lambda raw: raw[:2000], lambda raw: gzip.decompress(raw)[:2000], lambda raw: b"<html>" * 9],
)
def test_damaged_idx_file_is_named(damage, root, load):
    MINIATURES["color-fashion"](root)
    file = root / "fashion-mnist" / "train-images-idx3-ubyte.gz"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=r"idx3-ubyte\.gz .* is damaged"):
        load("color-fashion")


def test_more_fashion_than_there_is(miniature):
    with pytest.raises(InputError, match="240 entries, fewer than the 4,500"):
        miniature("color-fashion", options={})


def test_color_cifar_is_grey_in_one_channel_and_even_over_colours(miniature, root):
    dataset = miniature("color-cifar")
    batch = pickle.loads(
        (root / "cifar-10-batches-py/data_batch_1").read_bytes().replace(b"y.core", b"y._core")
    )
    photo = Image.fromarray(batch["data"][0].reshape(3, 32, 32).transpose(1, 2, 0))
    first = dataset.inputs.pixels[0]
    np.testing.assert_allclose(first[..., 0].astype(int), np.array(photo.convert("L")), atol=1)
    assert not first[..., 1:].any()
    assert set(np.bincount(dataset.labels * 3 + dataset.domain_codes)) == {12}
    assert cells(dataset, Split.OOD_TEST) == {("blue", "automobile")}


def test_color_cifar_refuses_another_pickle(root, load):
    MINIATURES["color-cifar"](root)
    (root / "cifar-10-batches-py/test_batch").write_bytes(pickle.dumps({"fine_labels": [1]}))
    with pytest.raises(InputError, match="test_batch is not a batch of CIFAR-10"):
        load("color-cifar")


def test_design_a(load):
    dataset = load("gaussians", options={"design": "a"})
    assert sizes(dataset) == [6000, 15_000, 5000, 30_000, 10_000]
    assert cells(dataset, Split.OOD_TEST) == {("a1", "y1")}
    test = dataset.rows(Split.ID_TEST, Split.OOD_TEST)
    by_hand = ((dataset.inputs.vectors[test, 0] > 1) == dataset.labels[test]).mean()
    assert Gaussians(design="A").bayes_accuracy() == by_hand
    assert by_hand == pytest.approx(norm.cdf(1), abs=0.006)
    assert f"{by_hand:.4f}" in dataset.notes[0]


def test_design_b(load):
    dataset = load("gaussians", options={"design": "B"})
    assert cells(dataset, Split.TRAIN) == {
        (f"a{(y + step) % 10}", f"y{y}") for y in range(10) for step in (0, 1)
    }
    y, a = dataset.labels, dataset.domain_codes
    means = 2 * (np.eye(20)[y] + np.eye(20)[10 + a]) + 0.5 * (y + a)[:, None] / np.sqrt(20)
    noise = dataset.inputs.vectors - means
    np.testing.assert_allclose(noise.mean(axis=0), 0, atol=0.02)
    np.testing.assert_allclose(np.cov(noise.T), np.eye(20), atol=0.03)
    assert Gaussians(design="B").bayes_accuracy() == pytest.approx(0.741, abs=0.01)


@pytest.mark.parametrize(("m", "d"), [(2, 10), (3, 4), (5, 2)])
def test_dropped_groups_are_nested_and_reachable(m, d, load):
    some, most = (
        load("gaussians", options={"m": m, "d": d, "dropped": dropped, **TINY})
        for dropped in (0.5, 0.99)
    )
    assert len(most.attributes) == m - 1
    assert len(cells(some, Split.TRAIN)) == d**m // 2
    assert len(cells(most, Split.TRAIN)) == 1 + m * (d - 1)
    assert cells(most, Split.TRAIN) < cells(some, Split.TRAIN)
    assert not len(Findings(most).unreachable)
    tests = [each.inputs.vectors[-2 * d**m :] for each in (some, most)]
    np.testing.assert_array_equal(*tests)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "A", "d": 3}, "Design A fixes d"),
        ({"m": 4}, "10,000 groups"),
        ({"dimensions": 19}, "at least m · d = 20"),
        ({"rows_per_group": 10**6}, "Lower rows_per_group"),
        ({"amplitud": 1}, "Did you mean 'amplitude'"),
    ],
)
def test_impossible_gaussians(options, message, load):
    with pytest.raises(InputError, match=message):
        load("gaussians", options=options)
