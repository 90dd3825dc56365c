"""Damage that leaves a file's size and times alone, to an entry on disk or in shared storage."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from cgsweep.cache.cache import MANIFEST, Cache
from cgsweep.cache.checksums import BLOCK_BYTES
from cgsweep.cache.repair import MAX_REPAIRS, repairing
from cgsweep.cache.shared import SharedCache
from cgsweep.core.errors import DamagedError
from cgsweep.core.records import Point
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.system.storage import Storage
from cgsweep.training.checkpoints import CURVE, STATE, Checkpoints
from tests.damage import flip

BUILT = []
ROWS = "rows.npy"


class Table(Stage):
    shape: tuple[int, ...] = (300, 50)

    def values(self):
        return np.arange(np.prod(self.shape), dtype=np.float32).reshape(self.shape)

    def build(self, context, folder):
        BUILT.append(self.shape)
        np.save(folder / ROWS, self.values())
        return {"accuracy": 0.75}

    def is_read_right(self, cache):
        found = repairing(lambda: BuildContext(cache).get(self).array(ROWS)[:])
        return np.array_equal(found, self.values())


@pytest.fixture
def cache(tmp_path):
    BUILT.clear()
    return Cache(tmp_path / "cache")


@pytest.mark.parametrize("shape", [(5,), (9000,), (4064, 1), (700, 33), (40, 3, 70, 70)])
def test_any_rows_are_those_that_numpy_reads(cache, shape):
    stage, random = Table(shape=shape), np.random.default_rng(0)
    array, count = BuildContext(cache).get(stage).array(ROWS), shape[0]
    few, many = random.integers(count, size=3), random.integers(count, size=2 * count)
    for rows in (few, many, np.array([count - 1]), few[:0], slice(2, None), slice(3, 3)):
        np.testing.assert_array_equal(array[rows], stage.values()[rows], strict=True)
    with pytest.raises(IndexError):
        array[np.array([count])]


@pytest.mark.parametrize("name", [ROWS, f"{ROWS}.crc32"])
@pytest.mark.parametrize("place", [0, 10, -1])
def test_one_flipped_bit_is_repaired(cache, name, place):
    flip(BuildContext(cache).get(Table()).folder / name, place)
    assert Table().is_read_right(cache) and len(BUILT) == 2
    assert cache.damaged == {Table().key: Table.key_name}


def test_no_flipped_bit_in_a_manifest_goes_unnoticed(cache):
    path = BuildContext(cache).get(Table()).folder / MANIFEST
    for place in range(path.stat().st_size):
        flip(path, place)
        assert cache.find(Table().key) is None, path.read_bytes()
        flip(path, place)
    assert cache.find(Table().key)


def test_an_entry_under_another_key_is_not_taken(cache):
    folder, other = BuildContext(cache).get(Table()).folder, Table(shape=(2, 2))
    shutil.copytree(folder, folder.with_name(other.key))
    assert other.is_read_right(cache)


@pytest.mark.parametrize("damage", [flip, lambda path: os.truncate(path, 2 * BLOCK_BYTES)])
def test_an_open_array_verifies_what_it_reads_each_time_and_nothing_else(cache, damage):
    entry, first, last = BuildContext(cache).get(Table()), np.array([0]), np.array([299])
    array = entry.array(ROWS)
    assert array[last][0, -1] == 14_999
    damage(entry.folder / ROWS)
    assert array[first][0, -1] == 49
    with pytest.raises(DamagedError):
        array[last]
    assert cache.find(entry.key) is None


def test_a_late_reader_does_not_discard_the_repaired_entry(cache):
    entry = BuildContext(cache).get(Table())
    late = entry.array(ROWS)
    flip(entry.folder / ROWS)
    assert Table().is_read_right(cache)
    with pytest.raises(DamagedError):
        late[:]
    assert Table().is_read_right(cache) and len(BUILT) == 2


def test_a_disk_that_damages_every_copy_ends_the_repairs(cache):
    def read():
        entry = BuildContext(cache).get(Table())
        flip(entry.fetch() / ROWS)
        return entry.folder

    with pytest.raises(DamagedError, match="Check the disk"):
        repairing(read)
    assert len(BUILT) == MAX_REPAIRS + 1


@pytest.mark.parametrize("name", [ROWS, f"{ROWS}.crc32"])
def test_a_damaged_copy_is_fetched_again_and_a_damaged_upload_built_again(cache, tmp_path, name):
    storage = Storage(str(tmp_path / "storage"))
    first, second = (SharedCache(tmp_path / node, storage) for node in "ab")
    flip(BuildContext(first).get(Table()).folder / name)
    assert Table().is_read_right(first) and len(BUILT) == 1 and first.damaged

    flip(next(Path(storage.url).rglob(name)))
    assert Table().is_read_right(second) and len(BUILT) == 2 and second.damaged
    assert Table().is_read_right(first) and len(BUILT) == 2


@pytest.mark.parametrize("name", [STATE, CURVE])
def test_a_damaged_checkpoint_is_never_continued(cache, name):
    def load():
        step, parts = Checkpoints.of(cache, "key", None).load()
        return step and (step, parts["model"]["weight"].tolist())

    saved = Checkpoints.of(cache, "key", None)
    saved.save_curve([Point(step=3, fraction=0.5, metrics={"val/accuracy": 0.25})])
    saved.save(3, {"model": {"weight": torch.ones(2)}})
    path, whole = saved.folder / name, (3, [1, 1])
    assert load() == whole and not cache.damaged
    for place in range(path.stat().st_size):
        flip(path, place)
        assert load() == 0, place
        flip(path, place)
    assert load() == whole and cache.damaged
    path.unlink()
    assert load() == 0
