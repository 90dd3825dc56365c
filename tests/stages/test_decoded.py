"""Decoded images: in parts, on each node's disk, and within the room that there is."""

import errno
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from cgsweep.cache.cache import Cache
from cgsweep.cache.shared import SharedCache
from cgsweep.data.inputs import ImageFiles
from cgsweep.stages import activations, decoded
from cgsweep.stages.decoded import Decoded
from cgsweep.stages.stage import BuildContext
from cgsweep.system.storage import Storage
from tests.stages.tasks import plan, same, weights

ALL = np.random.default_rng(0).permutation(120)
IMAGE_BYTES = 3 * 16 * 16
QUICK = {"steps": 2, "lp_iterations": 5}


@pytest.fixture
def stage(cnn_task, monkeypatch):
    """120 images, in four parts."""
    monkeypatch.setattr(decoded, "PART_ROWS", 32)
    return cnn_task.features.decoded


@pytest.fixture(scope="module")
def expected(cnn_task):
    crop = cnn_task.backbone.architecture.crop
    return np.stack([crop.apply(cnn_task.inputs.read(row)) for row in ALL])


@pytest.fixture
def opened(monkeypatch):
    """The rows whose files have been read."""
    rows, read = [], ImageFiles.read
    monkeypatch.setattr(ImageFiles, "read", lambda self, row: rows.append(row) or read(self, row))
    return rows


def stored_images(root):
    return sum(len(np.load(file, mmap_mode="r")) for file in root.rglob("pixels.npy"))


def limit_disk(monkeypatch, images):
    """Give every cache's folder a disk of its own, which holds so many images."""

    def usage(root):
        return SimpleNamespace(free=(images - stored_images(root)) * IMAGE_BYTES)

    monkeypatch.setattr(shutil, "disk_usage", usage)


def limit_quota(monkeypatch, module, allows):
    """Fail the writing of an array as a quota does, with the disk's free space unchanged."""
    start = module.open_array_file

    def open_array_file(path, dtype, shape):
        file = start(path, dtype, shape)
        if not allows():
            file.close()
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return file

    monkeypatch.setattr(module, "open_array_file", open_array_file)


def test_nodes_decode_a_part_each_and_then_read_their_own_copies(stage, tmp_path, expected, opened):
    storage = Storage(str(tmp_path / "storage"))
    nodes = [BuildContext(SharedCache(tmp_path / name, storage)) for name in "abc"]
    for node, part in zip(nodes, stage.parts_to_build(nodes[0].cache), strict=False):
        node.get(part)
    assert [part.rows for part in stage.parts_to_build(nodes[0].cache)] == [(96, 120)]
    assert nodes[0].get(stage).size == 0
    assert sorted(opened) == list(range(120))
    assert [stored_images(node.cache.root) for node in nodes] == [32 + 24, 32, 32]

    stage.bring(nodes[1])
    pixels = stage.load(nodes[1])
    shutil.rmtree(storage.url)
    assert stored_images(nodes[1].cache.root) == 120
    assert np.array_equal(pixels[ALL], expected) and len(opened) == 120


def test_a_node_with_a_small_disk_reads_the_rest_from_the_files(
    stage, tmp_path, expected, opened, monkeypatch
):
    storage = Storage(str(tmp_path / "storage"))
    BuildContext(SharedCache(tmp_path / "large", storage)).get(stage)
    opened.clear()
    limit_disk(monkeypatch, 130)
    small = BuildContext(SharedCache(tmp_path / "small", storage))
    stage.bring(small)
    assert np.array_equal(stage.load(small)[ALL], expected)
    assert stored_images(small.cache.root) == 64 and sorted(opened) == list(range(64, 120))


@pytest.mark.parametrize(("disk", "stored"), [(240, 120), (239, 96), (130, 64), (63, 0)])
def test_images_take_at_most_half_of_the_disk_and_train_the_same_model(
    context, tmp_path, cnn_task, stage, monkeypatch, disk, stored
):
    model = plan("ft", cnn_task, **QUICK)
    limit_disk(monkeypatch, disk)
    context.threads = 2
    found = weights(context, model)
    assert stored_images(context.cache.root) == stored
    note = stage.shortfall(context.cache)
    assert note is None if stored == 120 else note.startswith(f"{120 - stored} of the 120 images")
    monkeypatch.setattr(decoded, "PART_ROWS", 120)
    limit_disk(monkeypatch, 240)
    assert same(found, weights(BuildContext(Cache(tmp_path / "whole")), model))


def test_there_is_no_fixed_cap(context, cnn_task, monkeypatch):
    huge = Decoded(inputs=cnn_task.inputs, crop=cnn_task.features.decoded.crop.but(size=2**15))
    monkeypatch.setattr(decoded, "PART_ROWS", 32)
    monkeypatch.setattr(shutil, "disk_usage", lambda root: SimpleNamespace(free=10**12))
    assert all(part.fits(context.cache) for part in huge.parts())  # 387 GB


def test_the_bound_on_a_nodes_cache_is_seen(context, stage, monkeypatch):
    monkeypatch.setenv("CGSWEEP_NODE_CACHE_GB", str(100 * IMAGE_BYTES / 1e9))
    context.get(stage)
    assert stored_images(context.cache.root) == 64


@pytest.mark.parametrize(("part_rows", "stored"), [(16, 48), (120, 0)])
def test_a_quota_is_no_error_and_half_of_it_is_given_back(
    context, stage, expected, monkeypatch, part_rows, stored
):
    monkeypatch.setattr(decoded, "PART_ROWS", part_rows)
    arrays = context.cache.root.rglob
    limit_quota(monkeypatch, decoded, lambda: part_rows * len([*arrays("pixels.npy")]) <= 100)
    context.get(stage)
    assert stored_images(context.cache.root) == stored and stage.shortfall(context.cache)
    assert not stored or np.array_equal(stage.load(context)[ALL], expected)


def test_activations_under_a_quota_are_not_stored(context, cnn_task, monkeypatch):
    model = plan("ft", cnn_task, adapt="last:1", **QUICK)
    limit_quota(monkeypatch, activations, lambda: False)
    context.get(model)
    assert context.get(model.activations).size == 0
    assert "no room" in model.activations.shortfall(context.cache)


def test_the_first_releases_single_file_is_still_used(
    context, cnn_task, expected, opened, monkeypatch
):
    stage = cnn_task.features.decoded
    assert context.get(stage).result == {"stored": True}
    opened.clear()
    monkeypatch.setattr(decoded, "PART_ROWS", 32)
    stage.bring(context)
    assert stage.parts_to_build(context.cache) == [] and not stage.shortfall(context.cache)
    assert np.array_equal(stage.load(context)[ALL], expected) and opened == []


def test_grown_data_decodes_only_its_new_images(context, stage, expected, opened):
    context.get(stage.but(inputs=stage.inputs.take(np.arange(10, 120))))
    opened.clear()
    context.get(stage)
    assert np.array_equal(stage.load(context)[ALL], expected) and opened == list(range(10))


def test_a_damaged_part_is_decoded_again(context, stage, expected, opened):
    context.get(stage)
    file = context.get(stage.parts()[1]).folder / "pixels.npy"
    file.write_bytes(file.read_bytes()[:-1])
    opened.clear()
    stage.bring(context)
    assert opened == list(range(32, 64))
    assert np.array_equal(stage.load(context)[ALL], expected) and len(opened) == 32
