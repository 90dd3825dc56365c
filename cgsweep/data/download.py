"""Puts a published data set into the data root."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from cgsweep.core.errors import InputError
from cgsweep.data.release import PublishedSource, Release, Remote
from cgsweep.data.source import SOURCES
from cgsweep.data.transfer import TransferError, fetch
from cgsweep.data.unpack import ARCHIVE_SUFFIXES, ArchiveError, unpack
from cgsweep.system.progress import Progress

STAGING = ".downloads"
"""In the data root, so that a finished folder moves into place by a rename."""


def download(name: str, data_root: Path, progress: Progress) -> Path:
    """The folder of a complete copy. If there is one already, the network is not used."""
    source = SOURCES.load(name.partition(":")[0])
    if not issubclass(source, PublishedSource):
        raise InputError(f"The data set {name} needs no download. Launch a sweep on it as it is.")
    return obtain(source.release_for(name), data_root, progress)


def obtain(release: Release, data_root: Path, progress: Progress) -> Path:
    if folder := release.find(data_root):
        return folder
    if not release.remotes:
        raise InputError(
            f"The data set {release.name} must be downloaded by hand. "
            + release.instructions(data_root)
        )
    home = release.home(data_root)
    try:
        with _staging(data_root, release.name) as staging:
            for remote in release.remotes:
                if release.missing(home, remote.gives):
                    _install(remote, release, staging, home, progress)
    except (TransferError, ArchiveError) as error:
        raise InputError(f"{error} {release.instructions(data_root)}") from None
    except OSError as error:
        raise InputError(
            f"Cannot store {release.name} in {data_root}: {error.strerror}. "
            "Make room there, or choose another --data-root."
        ) from None
    return release.locate(data_root)


@contextmanager
def _staging(data_root: Path, name: str) -> Iterator[Path]:
    """A folder that one process has at a time, and that outlives only a failure."""
    folder = data_root / STAGING / name.replace(":", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        folder.mkdir(exist_ok=True)
        yield folder
        shutil.rmtree(folder)


def _install(
    remote: Remote, release: Release, staging: Path, home: Path, progress: Progress
) -> None:
    file = fetch(remote, staging, progress)
    if not file.name.endswith(ARCHIVE_SUFFIXES):
        home.mkdir(parents=True, exist_ok=True)
        file.replace(home / file.name)
        return
    unpacked = staging / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    try:
        unpack(file, unpacked, progress)
        _move(_content(unpacked, remote, release), home, release.missing(home))
    except ArchiveError:
        file.unlink()
        raise
    finally:
        shutil.rmtree(unpacked, ignore_errors=True)
    file.unlink()


def _content(unpacked: Path, remote: Remote, release: Release) -> Path:
    """The folder that holds what was expected. Some archives wrap it in another, some do not."""
    for folder in (unpacked, *sorted(unpacked.glob("*/")), *sorted(unpacked.glob("*/*/"))):
        if not release.missing(folder, remote.gives):
            return folder
    expected = ", ".join(release.missing(unpacked, remote.gives))
    raise ArchiveError(f"The archive from {remote.url} has no folder with {expected}.")


def _move(content: Path, home: Path, missing: list[str]) -> None:
    """Each entry appears whole or not at all, and none of the user's is replaced."""
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        content.rename(home)
        return
    for entry in [*(path.name for path in content.iterdir()), *missing]:
        if (content / entry).exists() and not (home / entry).exists():
            (home / entry).parent.mkdir(parents=True, exist_ok=True)
            (content / entry).rename(home / entry)
