"""Data that grows, shrinks or is reordered is not sent through the encoder again."""

from dataclasses import replace

import numpy as np
import pytest

from cgsweep.cache.cache import Cache
from cgsweep.cache.shared import SharedCache
from cgsweep.data.inputs import ImageArrays, ImageFiles, Texts
from cgsweep.data.rasters import PixelMapping
from cgsweep.stages import features
from cgsweep.stages.decoded import Decoded
from cgsweep.stages.features import Features, Pretrained
from cgsweep.stages.row_cache import ROW_DIGESTS
from cgsweep.stages.stage import BuildContext
from cgsweep.system.storage import Storage
from cgsweep.training.reading import Reader
from tests import tiny
from tests.stages.tasks import task_of

OLD, ALL = np.arange(5, 115), np.arange(120)
NEW = [0, 1, 2, 3, 4, 115, 116, 117, 118, 119]


@pytest.fixture
def encoded(monkeypatch):
    """The rows that went through an encoder."""
    rows_read, extract = [], Reader.features
    monkeypatch.setattr(
        Reader, "features", lambda self, rows: rows_read.extend(rows) or extract(self, rows)
    )
    return rows_read


def stage_of(task, rows, inputs=None):
    return task.features.but(inputs=(inputs or task.inputs).take(rows))


def values(context, stage):
    return np.load(context.get(stage).folder / "features.npy")


def from_scratch(tmp_path, stage):
    expected = values(BuildContext(Cache(tmp_path / "empty")), stage)
    assert len(np.unique(expected, axis=0)) > len(expected) / 2
    return pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["files", "arrays", "texts"])
def test_only_new_rows_are_encoded(context, cnn_task, text_task, encoded, tmp_path, kind):
    task = text_task if kind == "texts" else cnn_task
    inputs = task.inputs
    if kind == "arrays":
        inputs = ImageArrays(np.stack([np.asarray(inputs.read(row)) for row in ALL]))
    context.get(stage_of(task, OLD, inputs))
    encoded.clear()
    grown = stage_of(task, ALL, inputs)
    found = values(context, grown)
    assert encoded == NEW
    assert found == from_scratch(tmp_path, grown)


def test_removed_reordered_and_repeated_rows_need_no_encoder(context, cnn_task, monkeypatch):
    whole = values(context, cnn_task.features)
    monkeypatch.delattr(Pretrained, "load")
    rows = np.r_[np.random.default_rng(0).permutation(120)[:90], 7, 7]
    assert np.array_equal(values(context, stage_of(cnn_task, rows)), whole[rows])


def test_rows_are_gathered_from_several_entries(context, cnn_task, encoded, tmp_path):
    for rows in (ALL[:70], ALL[50:118]):
        context.get(stage_of(cnn_task, rows))
    encoded.clear()
    found = values(context, cnn_task.features)
    assert encoded == [118, 119]
    assert found == from_scratch(tmp_path, cnn_task.features)


def test_other_weights_and_other_sizes_share_nothing(context, cnn_task, images, encoded, tmp_path):
    context.get(stage_of(cnn_task, OLD))
    for other in (
        task_of(images, tiny.timm_cnn(tmp_path / "other", seed=1)),
        task_of(images, cnn_task.backbone.name, image_size=24),
    ):
        encoded.clear()
        context.get(other.features)
        assert len(encoded) == 120


def test_another_pixel_mapping_shares_nothing(context, cnn_task, encoded):
    mapped = replace(cnn_task.inputs, mapping=PixelMapping(bands=(3, 2, 1)))
    context.get(cnn_task.features)
    encoded.clear()
    context.get(stage_of(cnn_task, OLD, mapped))
    assert len(encoded) == len(OLD)
    encoded.clear()
    context.get(stage_of(cnn_task, ALL, mapped))
    assert encoded == NEW


def test_a_row_is_matched_on_its_whole_digest(context, cnn_task, encoded, monkeypatch):
    files = cnn_task.inputs  # The changed digest below is no file's.
    monkeypatch.setattr(
        type(files), "content", lambda _, n: (files.root / files.paths[n]).read_bytes()
    )
    context.get(cnn_task.features)
    encoded.clear()
    digests = cnn_task.inputs.file_digests.copy()
    digests[3, -1] ^= 1
    context.get(cnn_task.features.but(inputs=replace(cnn_task.inputs, file_digests=digests)))
    assert encoded == [3]


def test_a_pair_of_texts_is_not_taken_for_another(context, text_task, encoded):
    context.get(text_task.features.but(inputs=Texts(["a cat", "dog"], ["one", "old"])))
    encoded.clear()
    context.get(text_task.features.but(inputs=Texts(["a", "dog", "dog"], ["cat one", "old", "a"])))
    assert encoded == [0, 2]


def test_a_plug_ins_own_inputs_share_nothing(context, cnn_task, encoded):
    class Mirrored(ImageFiles):
        def read(self, row):
            return super().read(row).rotate(180)

    context.get(stage_of(cnn_task, OLD))
    encoded.clear()
    files = cnn_task.inputs
    context.get(cnn_task.features.but(inputs=Mirrored(files.root, files.paths, files.file_digests)))
    assert len(encoded) == 120


@pytest.mark.parametrize("lost", ["features.npy", ROW_DIGESTS])
def test_a_damaged_earlier_entry_is_not_used(context, cnn_task, encoded, lost):
    (context.get(stage_of(cnn_task, OLD)).folder / lost).write_bytes(b"cut")
    encoded.clear()
    context.get(cnn_task.features)
    assert len(encoded) == 120


def test_parts_on_other_nodes_copy_from_shared_storage(cnn_task, encoded, tmp_path, monkeypatch):
    def node(name):
        return BuildContext(SharedCache(tmp_path / name, Storage(str(tmp_path / "storage"))))

    monkeypatch.setattr(features, "PART_ROWS", 50)
    grown: Features = cnn_task.features
    assert len(grown.parts_to_build(node("driver").cache)) == 3
    earlier = node("a").get(stage_of(cnn_task, OLD))
    assert grown.parts_to_build(node("driver").cache) == []
    assert not (tmp_path / "driver/entries" / earlier.key).exists()

    encoded.clear()
    node("b").get(grown.parts()[2])
    found = values(node("c"), grown)
    assert sorted(encoded) == NEW
    assert found == from_scratch(tmp_path, grown)


def test_only_new_images_are_decoded(context, cnn_task, monkeypatch):
    crop, inputs = cnn_task.backbone.architecture.crop, cnn_task.inputs
    expected = np.stack([crop.apply(inputs.read(row)) for row in ALL])
    context.get(Decoded(inputs=inputs.take(OLD), crop=crop))
    opened, read = [], ImageFiles.read
    monkeypatch.setattr(ImageFiles, "read", lambda self, row: opened.append(row) or read(self, row))
    grown = Decoded(inputs=inputs, crop=crop)
    context.get(grown)
    assert opened == NEW
    assert np.array_equal(grown.load(context), expected)
