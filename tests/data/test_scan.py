import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cgsweep.data.loading import load_dataset
from cgsweep.data.readers import scan
from tests.data.samples import load, request_for, write_image


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that have been read."""
    seen = []
    read = scan._read
    monkeypatch.setattr(scan, "_read", lambda path, *rest: seen.append(path) or read(path, *rest))
    return seen


def test_only_changed_files_are_read_again(photos, reads):
    first = load(photos)
    assert len(reads) == 120
    reads.clear()
    assert load(photos).fingerprint == first.fingerprint
    assert reads == []
    added = write_image(photos / "art/cat/new.png")
    load(photos)
    assert reads == [added]


def test_a_changed_added_or_removed_file_changes_the_digest(photos):
    file = write_image(photos / "art/cat/a.bmp")
    digests = [load(photos).inputs.digest]

    # The same size and, as after `cp -p`, the same modification time.
    before = file.stat()
    content = file.read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    digests.append(load(photos).inputs.digest)

    write_image(photos / "art/cat/b.png")
    digests.append(load(photos).inputs.digest)
    (photos / "art/dog/0.png").unlink()
    digests.append(load(photos).inputs.digest)
    assert len(set(digests)) == 4


def test_a_repaired_file_is_read_again(photos):
    (photos / "art/cat/0.png").write_text("damaged")
    assert len(load_dataset(request_for(photos, skip_unreadable=True)).labels) == 119
    write_image(photos / "art/cat/0.png")
    assert len(load(photos).labels) == 120


@pytest.mark.parametrize("damage", ["emptied", "halved", "overwritten"])
def test_a_damaged_index_is_rebuilt(photos, damage):
    expected = load(photos).fingerprint
    (index,) = (photos.parent / "index").iterdir()
    whole = index.read_bytes()
    half = len(whole) // 2
    damaged = {"emptied": b"", "halved": whole[:half]}
    index.write_bytes(damaged.get(damage, whole[:half] + bytes(16) + whole[half + 16 :]))
    index.with_suffix(".left-by-a-kill.draft").touch()
    assert load(photos).fingerprint == expected
    assert list(index.parent.iterdir()) == [index]


def test_an_index_that_cannot_be_written_is_not_needed(photos):
    (photos.parent / "index").write_text("a file where the folder should be")
    assert len(load(photos).labels) == 120


def test_an_interrupted_scan_keeps_what_it_has_read(photos, reads):
    def interrupt(what, done, total):
        if what == "Checking images" and done >= 64:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load_dataset(request_for(photos, progress=interrupt))
    reads.clear()
    load(photos)
    assert len(reads) == 120 - 64


def test_concurrent_scans_agree_and_leave_a_whole_index(photos, reads):
    with ThreadPoolExecutor(4) as pool:
        assert len({dataset.fingerprint for dataset in pool.map(load, [photos] * 4)}) == 1
    reads.clear()
    load(photos)
    assert reads == []
