import hashlib
import io
import random
import shutil
import socket
import tarfile
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cgsweep.core.errors import InputError
from cgsweep.data.download import ATTEMPTS, CHUNK_BYTES, DownloadError, download, fetch, install
from cgsweep.data.release import Release, RemoteFile
from cgsweep.data.source import SOURCES
from cgsweep.system.progress import silent
from tests.miniatures import MINIATURES

CONTENT = random.Random(0).randbytes(8 * CHUNK_BYTES)
FILES = {"table.csv": b"a,b\n", "images/1.png": CONTENT}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files):
    """A content given as a string becomes a link to that target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def toy(host, name, archive):
    remote = RemoteFile(host.serve(name, archive))
    return Release("toy", ("toy",), ("table.csv", "images"), (remote,), by_hand="Ask Ada.")


@pytest.fixture
def remote(host):
    return RemoteFile(host.serve("file", CONTENT), f"md5:{hashlib.md5(CONTENT).hexdigest()}")


@pytest.fixture
def interrupted(remote, root):
    """The user stops a transfer after two chunks."""

    def stop(what, done, total):
        if done >= 2 * CHUNK_BYTES:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(remote, root, stop)
    assert not (root / "file").exists()


def test_transfer_resumes_and_reports_the_total_size(interrupted, remote, host, root):
    reports = []
    fetch(remote, root, lambda what, done, total: reports.append((done, total)))
    assert files_in(root) == {"file": CONTENT}
    assert host.asked[1] == ("file", f"bytes={2 * CHUNK_BYTES}-")
    assert reports[0] == (3 * CHUNK_BYTES, len(CONTENT))
    assert reports[-1] == (len(CONTENT), len(CONTENT))


def test_host_without_ranges_starts_over(interrupted, remote, host, root):
    host.ranges = False
    assert fetch(remote, root, silent).read_bytes() == CONTENT


def test_file_that_changed_meanwhile_is_not_spliced(interrupted, remote, host, root):
    host.serve("file", CONTENT[::-1])
    assert fetch(replace(remote, digest=None), root, silent).read_bytes() == CONTENT[::-1]


def test_part_that_is_too_long_starts_over(remote, root):
    (root / "file.part").write_bytes(CONTENT + b"more")
    assert fetch(remote, root, silent).read_bytes() == CONTENT


def test_broken_connections_are_retried_and_what_arrived_is_kept(remote, host, root):
    host.hang_up_after = CHUNK_BYTES
    with pytest.raises(DownloadError, match=r"connection broke\. What arrived is kept"):
        fetch(remote, root, silent)
    assert len(host.asked) == ATTEMPTS
    assert fetch(remote, root, silent).read_bytes() == CONTENT
    assert len(host.asked) == len(CONTENT) // CHUNK_BYTES


def test_wrong_digest_leaves_nothing(remote, host, root):
    host.serve("file", CONTENT[::-1])
    with pytest.raises(DownloadError, match="does not have the digest md5:"):
        fetch(remote, root, silent)
    assert files_in(root) == {}


def test_web_page_is_not_taken_for_the_file(remote, host, root):
    host.content_type = "text/html; charset=utf-8"
    with pytest.raises(DownloadError, match="a web page"):
        fetch(remote, root, silent)


def test_closed_port(root):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        remote = RemoteFile(f"http://127.0.0.1:{bound.getsockname()[1]}/file")
        with pytest.raises(DownloadError, match="does not answer"):
            fetch(remote, root, silent)


@pytest.mark.parametrize("wrapper", ["", "./", "release-1.0/"])
@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar.gz", tarred)])
def test_archive_becomes_the_folder_and_is_fetched_once(name, pack, wrapper, host, root):
    release = toy(host, name, pack({wrapper + path: content for path, content in FILES.items()}))
    assert install(release, root, silent) == install(release, root, silent) == root / "toy"
    assert files_in(root) == {f"toy/{path}": content for path, content in FILES.items()}
    assert len(host.asked) == 1


@pytest.mark.parametrize(
    ("name", "archive", "message"),
    [
        ("a.zip", zipped({**FILES, "../../../stray": b""}), "outside its folder"),
        ("a.tar.gz", tarred({**FILES, "../../../stray": b""}), "outside its folder"),
        ("a.tar.gz", tarred({**FILES, "a\\..\\..\\stray": b""}), "outside its folder"),
        ("a.tar.gz", tarred({**FILES, "up": ".."}), "a link"),
        ("a.zip", zipped(FILES)[:-100], "is damaged"),
        ("a.tar.gz", tarred(FILES)[:-5000], "is damaged"),
        ("a.tar.gz", tarred(FILES)[:-4], "is damaged"),
        ("a.zip", zipped({"table.csv": b""}), "no folder with images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archive_leaves_nothing(name, archive, message, host, root, tmp_path):
    with pytest.raises(InputError, match=f"{message}.* Ask Ada"):
        install(toy(host, name, archive), root, silent)
    assert files_in(tmp_path) == {}
    assert not (root / "toy").exists()


def test_interrupted_unpacking_shows_no_folder_and_keeps_the_archive(host, root):
    def stop(what, done, total):
        if what.startswith("Unpacking"):
            raise KeyboardInterrupt

    release = toy(host, "a.tar.gz", tarred(FILES))
    with pytest.raises(KeyboardInterrupt):
        install(release, root, stop)
    assert not (root / "toy").exists()
    assert files_in(install(release, root, silent)) == FILES
    assert len(host.asked) == 1


def test_partial_copy_is_completed_and_not_overwritten(host, root):
    (root / "toy").mkdir()
    (root / "toy/table.csv").write_bytes(b"mine")
    folder = install(toy(host, "a.zip", zipped(FILES)), root, silent)
    assert files_in(folder) == {**FILES, "table.csv": b"mine"}


def test_host_down_gives_manual_instructions(host, root):
    release = toy(host, "a.zip", b"")
    host.files.clear()
    with pytest.raises(InputError, match=r"answers 503.* Ask Ada\. The layout must be"):
        install(release, root, silent)


def test_data_root_that_cannot_be_written(host, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="another --data-root"):
        install(toy(host, "a.zip", zipped(FILES)), tmp_path / "file", silent)


@pytest.mark.parametrize("name", ["domainnet", "multinli", "nicopp", "fmow"])
def test_named_data_set_arrives_whole_and_only_gaps_are_fetched(
    name, host, root, tmp_path, monkeypatch
):
    source = SOURCES.load(name)
    MINIATURES[name](tmp_path / "published")
    files = files_in(source.release.locate(tmp_path / "published"))
    remotes, expected = [], {}
    for real in source.release.remotes:
        part = {path: files[path] for path in files if path.startswith(real.provides or "")}
        expected |= part
        pack = zipped if real.filename.endswith(".zip") else tarred
        content = part.get(real.filename) or pack(part)
        remotes.append(replace(real, url=host.serve(real.filename, content), room=0))
    monkeypatch.setattr(source, "release", replace(source.release, remotes=tuple(remotes)))

    folder = download(name, root, silent)
    assert files_in(folder) == expected
    gap = folder / source.release.required[-1]
    shutil.rmtree(gap) if gap.is_dir() else gap.unlink()
    assert files_in(download(name, root, silent)) == expected
    assert len(host.asked) == len(remotes) + 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("officehome", r"by hand\. Get the zip file from https://"),
        ("wilds:yelp", "does not distribute"),
        ("digits", "needs no download"),
        ("waterbird", "Did you mean 'waterbirds'"),
    ],
)
def test_what_cannot_be_downloaded(name, message, root):
    with pytest.raises(InputError, match=message):
        download(name, root, silent)


def leave_free(monkeypatch, count):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=count))


def test_fmow_is_refused_before_any_request_if_it_cannot_be_unpacked(host, root, monkeypatch):
    release = SOURCES.load("fmow").release
    remote = replace(release.remotes[0], url=host.serve("fmow.tar.gz", CONTENT))
    leave_free(monkeypatch, 70e9)  # The archive alone would fit.
    with pytest.raises(InputError, match=r"takes 108\.0 GB, and 70\.0 GB are free\. Make room"):
        install(replace(release, remotes=(remote,)), root, silent)
    assert host.asked == []


def test_the_room_for_another_archive_follows_from_its_length(host, root, monkeypatch):
    release = toy(host, "toy.zip", archive := zipped(FILES))
    leave_free(monkeypatch, 2 * len(archive) - 1)
    with pytest.raises(InputError, match="downloading and unpacking it takes"):
        install(release, root, silent)
    assert not any(CONTENT[:9] in content for content in files_in(root).values())

    # What an earlier attempt has downloaded needs no more room.
    (root / ".downloads" / "toy" / "toy.zip.part").write_bytes(archive[:1])
    assert files_in(install(release, root, silent)) == FILES
