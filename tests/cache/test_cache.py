import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from cgsweep.cache.cache import MANIFEST
from cgsweep.cache.keys import canonical
from cgsweep.core.errors import InputError
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.system.atomic import replacing, write_atomically

BUILT = []


class Note(Stage):
    text: str = "hello"
    weight: float = 1
    parent: "Note | None" = None

    def build(self, context, folder):
        BUILT.append(self.text)
        (folder / "note.txt").write_text(self.text)
        if self.parent:
            context.get(self.parent)
        if self.text == "slow":
            time.sleep(0.2)
        if self.text == "full disk":
            raise OSError("No space left on device")
        return {"length": len(self.text)}


@pytest.fixture(autouse=True)
def forget_builds():
    BUILT.clear()


def test_an_entry_is_built_once_and_describes_itself(context):
    context.get(Note())
    entry = BuildContext(context.cache).get(Note())
    assert BUILT == ["hello"]
    assert (entry.stage, entry.result, entry.size) == (f"{__name__}.Note", {"length": 5}, 5)
    assert entry.fields == {"text": "hello", "weight": 1.0, "parent": None} | {
        "@source": Note.source_digest
    }
    assert list(context.cache.entries()) == [entry]


DAMAGE = {
    "truncated file": lambda folder: (folder / "note.txt").write_text("he"),
    "deleted file": lambda folder: (folder / "note.txt").unlink(),
    "deleted folder": shutil.rmtree,
    "deleted cache": lambda folder: shutil.rmtree(folder.parents[1]),
    "deleted manifest": lambda folder: (folder / MANIFEST).unlink(),
    "truncated manifest": lambda folder: (folder / MANIFEST).write_text('{"format": 1, "fi'),
    "binary manifest": lambda folder: (folder / MANIFEST).write_bytes(b"\xff\xfe\0"),
    "other manifest": lambda folder: (folder / MANIFEST).write_text('{"format": 1, "files": []}'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again(context, damage):
    DAMAGE[damage](context.get(Note()).folder)
    assert list(context.cache.entries()) == []
    assert (context.get(Note()).folder / "note.txt").read_text() == "hello"
    assert BUILT == ["hello", "hello"]


def test_a_killed_builds_files_do_not_reach_the_next(context):
    left = context.cache.root / "entries" / Note().key
    left.mkdir(parents=True)
    (left / "half.npy").write_text("half")
    assert {path.name for path in context.get(Note()).folder.iterdir()} == {"note.txt", MANIFEST}


def test_a_failed_build_leaves_nothing(context):
    with pytest.raises(OSError, match="No space"):
        context.get(Note(text="full disk"))
    assert list((context.cache.root / "entries").iterdir()) == []


def test_an_entry_of_a_newer_format_is_refused_and_kept(context):
    path = context.get(Note()).folder / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        context.get(Note())
    assert path.exists()


def test_builders_at_once_build_once(context):
    start = threading.Barrier(4)

    def get(_):
        start.wait()
        return BuildContext(context.cache).get(Note(text="slow")).result

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(get, range(4))) == [{"length": 4}] * 4
    assert BUILT == ["slow"]


def test_waiting_for_another_builder_counts_as_progress(context):
    waiting = threading.Event()
    second = BuildContext(context.cache, progress=lambda *_: waiting.set())
    with ThreadPoolExecutor(1) as pool:
        with context.cache.locked(Note().key):
            entry = pool.submit(second.get, Note())
            assert waiting.wait(30)
        assert entry.result().result == {"length": 5}


def test_an_entry_in_the_making_is_not_removed(context):
    key = context.get(Note()).key
    with context.cache.locked(key), ThreadPoolExecutor(1) as pool:
        assert not pool.submit(context.cache.remove, key).result()
    assert context.cache.find(key)
    assert context.cache.remove(key)
    assert context.cache.find(key) is None


def test_an_entrys_seconds_leave_out_its_parents(context):
    parent = Note(text="slow")
    assert context.get(Note(parent=parent)).seconds < 0.2 <= context.get(parent).seconds


def test_a_key_follows_fields_parents_and_version(monkeypatch):
    stages = [Note(), Note(weight=2), Note(parent=Note()), Note(parent=Note(weight=2))]
    keys = {stage.key for stage in stages}
    assert len(keys) == 4
    assert Note(weight=1).key == Note(weight=1.0).key == Note().key
    monkeypatch.setattr(Note, "version", 2)
    assert Note().key not in keys


@pytest.mark.parametrize("value", [Path("data"), {1, 2}, {1: 2}, float("nan"), np.zeros(2), print])
def test_a_value_with_no_stable_form_cannot_be_in_a_key(value):
    with pytest.raises(TypeError, match="cache key"):
        canonical({"field": [value]})


def test_a_failed_write_keeps_the_old_content(tmp_path):
    path = tmp_path / "file"
    write_atomically(path, "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("ne")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_folder_appears_whole(tmp_path):
    with replacing(tmp_path / "model") as draft:
        draft.mkdir()
        (draft / "weights").write_text("w")
        assert not (tmp_path / "model").exists()
    assert (tmp_path / "model" / "weights").read_text() == "w"
