"""Unpacks an archive, writing nothing outside the folder that it is given."""

import shutil
import tarfile
import zipfile
import zlib
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath

from cgsweep.core.errors import InputError, describe
from cgsweep.system.progress import Progress

ARCHIVE_SUFFIXES = (".zip", ".tar.gz")


class ArchiveError(InputError):
    """An archive is damaged or unsafe."""


def unpack(archive: Path, folder: Path, progress: Progress) -> None:
    folder.mkdir(parents=True)
    try:
        if archive.suffix == ".zip":
            _unzip(archive, folder, progress)
        else:
            _untar(archive, folder, progress)
    except (tarfile.TarError, zipfile.BadZipFile, BadGzipFile, zlib.error, EOFError) as error:
        raise ArchiveError(f"{archive.name} is damaged ({describe(error)}).") from None


def _unzip(archive: Path, folder: Path, progress: Progress) -> None:
    with zipfile.ZipFile(archive) as opened:
        members = opened.infolist()
        for done, member in enumerate(members, start=1):
            _check_name(member.filename, archive)
            opened.extract(member, folder)
            progress(f"Unpacking {archive.name}", done, len(members))


def _untar(archive: Path, folder: Path, progress: Progress) -> None:
    size = archive.stat().st_size
    with archive.open("rb") as file, tarfile.open(fileobj=file) as opened:
        for member in opened:
            _check_name(member.name, archive)
            if not (member.isfile() or member.isdir()):
                raise ArchiveError(f"{archive.name} holds {member.name!r}, a link or a device.")
            target = folder / member.name
            (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
            if content := opened.extractfile(member):
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
            progress(f"Unpacking {archive.name}", file.tell(), size)
        # tarfile takes a cut header for the end; gzip notices, but only at its own end.
        while opened.fileobj.read(1 << 20):
            pass


def _check_name(name: str, archive: Path) -> None:
    path = PurePosixPath(name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise ArchiveError(f"{archive.name} holds {name!r}, which lies outside its folder.")
