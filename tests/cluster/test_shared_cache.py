"""Two nodes, each with a folder of its own, and one storage."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import Timeout

from cgsweep.cache import shared
from cgsweep.cache.cache import MANIFEST, Cache
from cgsweep.cache.shared import SharedCache
from cgsweep.core.errors import InputError, UnavailableError
from cgsweep.core.settings import check_url
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.system.storage import Storage
from cgsweep.training.checkpoints import Paused

MEGABYTE = 2**20
BUILT = []


class Blob(Stage):
    name: str = "a"
    size: int = 10

    def build(self, context, folder):
        BUILT.append(self.name)
        (folder / "deep").mkdir()
        (folder / "deep" / "blob").write_bytes(self.name.encode() * self.size)
        if self.name == "s":
            time.sleep(0.3)
        return {"size": self.size}


@pytest.fixture(autouse=True)
def forget_builds():
    BUILT.clear()


@pytest.fixture
def storage(tmp_path):
    return Storage(str(tmp_path / "storage"))


@pytest.fixture
def node(tmp_path, storage):
    return lambda name: SharedCache(tmp_path / name, storage)


def content(cache, stage):
    return (BuildContext(cache).get(stage).folder / "deep" / "blob").read_bytes()


def copies(cache):
    return {entry.fields["name"] for entry in Cache(cache.root).entries()}


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_one_node_reads_what_another_built_and_downloads_only_on_need(node):
    BuildContext(node("a")).get(Blob())
    assert BuildContext(node("b")).get(Blob()).result == {"size": 10}
    assert copies(node("b")) == set()
    assert content(node("b"), Blob()) == b"a" * 10
    assert copies(node("b")) == {"a"} and BUILT == ["a"]


def test_nodes_that_ask_at_once_build_once(node, storage):
    together = threading.Barrier(6)

    def ask(number):
        together.wait()
        return content(node(f"node{number % 3}"), Blob(name="s"))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(ask, range(6))) == {b"s" * 10}
    assert BUILT == ["s"] and storage.files("locks") == {}


def test_a_dead_holders_claim_lapses(node, storage):
    key = Blob().key
    storage.write(f"locks/{key}.dead", b"held")
    with pytest.raises(Timeout), node("a").locked(key):
        pass
    assert not node("a").remove(key)
    age(Path(storage.url) / "locks" / f"{key}.dead", shared.LAPSE_SECONDS + 1)
    with node("a").locked(key):
        assert f"{key}.dead" not in storage.files("locks")


def test_a_live_holder_renews_its_claim(node, storage, monkeypatch):
    monkeypatch.setattr(shared, "LAPSE_SECONDS", 0.3)
    with node("a").locked("key"):
        monkeypatch.setattr(shared, "LAPSE_SECONDS", 1000)
        (claim,) = (Path(storage.url) / "locks").glob("key.*")
        age(claim, 5000)
        assert eventually(lambda: time.time() - claim.stat().st_mtime < 1000)
        with pytest.raises(Timeout), node("b").locked("key"):
            pass


def eventually(holds):
    return any(holds() or time.sleep(0.02) for _ in range(3000))


def test_checkpoints_follow_a_build_to_another_node(node, storage, monkeypatch):
    monkeypatch.setattr(shared, "_CHECKPOINT_SECONDS", 0.02)
    first, second = node("a"), node("b")
    with pytest.raises(KeyboardInterrupt), first.building("key"):
        first.checkpoints("key").mkdir(parents=True)
        (first.checkpoints("key") / "state").write_text("step 1")
        # While it runs, since a node that loses power sends nothing at the end.
        assert eventually(lambda: storage.read("checkpoints/key/state") == b"step 1")
        (first.checkpoints("key") / "curve").write_text("1 point")
        raise KeyboardInterrupt
    assert second.unfinished() == {"key": 13}

    with second.building("key"):
        found = {file.name: file.read_text() for file in second.checkpoints("key").iterdir()}
        second.publish("key", "Stage", {}, {}, 0)
    assert found == {"state": "step 1", "curve": "1 point"}
    assert first.unfinished() == {} and first.find("key")


def test_a_pause_counts_only_once_its_checkpoint_is_stored(node, monkeypatch):
    def pause(key):
        with cache.building(key):
            cache.checkpoints(key).mkdir(parents=True)
            (cache.checkpoints(key) / "curve").write_text("[]")
            raise Paused

    def refuse(*_):
        raise UnavailableError("The storage is down.")

    monkeypatch.setattr(shared, "_CHECKPOINT_SECONDS", 1000)
    cache = node("a")
    with pytest.raises(Paused):
        pause("key")
    assert node("b").read_checkpoint("key", "curve") == b"[]"
    monkeypatch.setattr(type(cache.storage), "upload", refuse)
    with pytest.raises(UnavailableError):
        pause("other")
    assert node("b").read_checkpoint("other", "curve") == b""


def test_a_nodes_copy_is_bounded_and_drops_what_was_used_longest_ago(node, monkeypatch):
    monkeypatch.setenv("CGSWEEP_NODE_CACHE_GB", str(2.5 * MEGABYTE / 1e9))
    cache, blobs = node("a"), {name: Blob(name=name, size=MEGABYTE) for name in "abcd"}
    for name, seconds in (("a", 3000), ("b", 2000)):
        age(BuildContext(cache).get(blobs[name]).folder / MANIFEST, seconds)
    content(cache, blobs["a"])
    content(cache, blobs["c"])
    assert copies(cache) == {"a", "c"}
    # A trial may be about to open what was just used, so the bound yields.
    content(cache, blobs["b"])
    assert copies(cache) == {"a", "b", "c"} and BUILT == ["a", "b", "c"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: next(entry.rglob("blob")).write_bytes(b"a"),
        lambda entry: next(entry.rglob("blob")).unlink(),
        lambda entry: (entry / MANIFEST).write_bytes(b'{"form\xff'),
        lambda entry: (entry / MANIFEST).unlink(),
    ],
    ids=["short file", "lost file", "broken manifest", "upload cut short"],
)
def test_a_damaged_entry_in_the_storage_is_built_again(node, storage, damage):
    content(node("a"), Blob())
    damage(Path(storage.url) / "entries" / Blob().key)
    assert node("a").find(Blob().key) is None
    assert content(node("b"), Blob()) == content(node("a"), Blob()) == b"a" * 10
    assert BUILT == ["a", "a"] and len(storage.files("entries")) == 2


def test_a_damaged_copy_is_downloaded_again(node):
    (BuildContext(node("a")).get(Blob()).folder / "deep" / "blob").write_bytes(b"")
    assert content(node("a"), Blob()) == b"a" * 10
    shutil.rmtree(node("a").root)
    assert content(node("a"), Blob()) == b"a" * 10 and BUILT == ["a"]


def test_an_entry_that_one_node_removes_is_gone_for_all(node):
    content(node("a"), Blob())
    assert node("b").keys() == [Blob().key]
    assert node("b").remove(Blob().key)
    assert node("a").find(Blob().key) is None and node("a").keys() == []


def test_each_node_chooses_its_own_folder(node, tmp_path, monkeypatch):
    monkeypatch.setenv("CGSWEEP_NODE_CACHE", str(tmp_path / "disk"))
    assert node("driver").on_this_node() == node("disk")


def test_a_storage_that_cannot_be_written_names_its_variable(node, storage):
    Path(storage.url).write_text("a file")
    with pytest.raises(UnavailableError, match="CGSWEEP_STORAGE"):
        content(node("a"), Blob())


@pytest.mark.parametrize("url", ["gs://bucket", "s3://", "s3://key:hidden@bucket", "s3://b?x=1"])
def test_other_urls_are_refused_without_being_shown(url):
    with pytest.raises(InputError, match="s3://BUCKET/PREFIX") as refusal:
        check_url(url)
    assert "hidden" not in str(refusal.value)
