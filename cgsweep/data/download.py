"""Downloads a published data set and unpacks it into the data root."""

import errno
import hashlib
import shutil
import tarfile
import zipfile
import zlib
from gzip import BadGzipFile
from http import HTTPStatus
from pathlib import Path, PurePosixPath

import requests
from filelock import FileLock
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from cgsweep.core.errors import InputError, describe
from cgsweep.data.release import PublishedSource, Release, RemoteFile
from cgsweep.data.source import SOURCES
from cgsweep.system import formatting
from cgsweep.system.progress import Progress

ATTEMPTS = 5
CHUNK_BYTES = 1 << 16
_UNPACKED = "unpacked"
_TIMEOUT_SECONDS = (10, 60)  # To connect, and between two chunks.
_PARTIAL, _BAD_RANGE = HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE


class DownloadError(InputError):
    """A file did not arrive, or is damaged or unsafe. The caller adds how to get it by hand."""


def download(name: str, data_root: Path, progress: Progress) -> Path:
    """Return the folder of a named data set, downloading it unless a complete copy exists."""
    source = SOURCES.load(name.partition(":")[0])
    if not issubclass(source, PublishedSource):
        raise InputError(f"The data set {name} needs no download. Launch a sweep on it as it is.")
    return install(source.release_for(name), data_root, progress)


def install(release: Release, data_root: Path, progress: Progress) -> Path:
    """Download the files that the local copy of a release lacks, and return its folder."""
    if folder := release.find(data_root):
        return folder
    by_hand = release.instructions(data_root)
    if not release.remotes:
        raise InputError(f"The data set {release.name} must be downloaded by hand. {by_hand}")
    target = release.destination(data_root)
    # Inside the data root, so that a finished folder moves into place by a rename.
    staging = data_root / ".downloads" / release.name.replace(":", "-")
    try:
        staging.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{staging}.lock"):
            staging.mkdir(exist_ok=True)
            shutil.rmtree(staging / _UNPACKED, ignore_errors=True)  # A killed process left it.
            for remote in release.remotes:
                if release.missing(target, remote.provides):
                    _add(fetch(remote, staging, progress), remote, release, target, progress)
            shutil.rmtree(staging)
    except DownloadError as error:
        raise InputError(f"{error} {by_hand}") from None
    except OSError as error:
        raise InputError(
            f"Cannot store {release.name} in {data_root}: {error.strerror}. "
            "Make room there, or choose another --data-root."
        ) from None
    return release.locate(data_root)


def fetch(remote: RemoteFile, folder: Path, progress: Progress) -> Path:
    """Download one file into a folder. It gets its name only once it is whole and verified."""
    file = folder / remote.filename
    if file.exists() and has_digest(file, remote.digest):
        _check_room(remote, folder, size := file.stat().st_size, size)
        return file
    part, version = Path(f"{file}.part"), Path(f"{file}.version")
    try:
        _resume(remote, part, version, progress)
    except (requests.RequestException, ConnectionAbortedError) as error:
        kept = " What arrived is kept for the next attempt." if part.exists() else ""
        raise DownloadError(f"Cannot download {remote.url}: {_reason(error)}.{kept}") from None
    version.unlink(missing_ok=True)
    if not has_digest(part, remote.digest):
        part.unlink()
        raise DownloadError(
            f"The file from {remote.url} does not have the digest {remote.digest}, and was deleted."
        )
    return part.replace(file)


def has_digest(path: Path, digest: str | None) -> bool:
    if digest is None:
        return True
    algorithm, _, expected = digest.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


@retry(
    retry=retry_if_exception_type(ConnectionAbortedError),
    stop=stop_after_attempt(ATTEMPTS),
    reraise=True,
)
def _resume(remote: RemoteFile, part: Path, version: Path, progress: Progress) -> None:
    """Append the rest of a file to `part`. `version` holds the server's tag for those bytes."""
    done = part.stat().st_size if part.exists() else 0
    _check_room(remote, part.parent, done)
    # Offsets count the bytes on the wire, so the server must not compress them.
    headers = {"Accept-Encoding": "identity"}
    if done:
        headers["Range"] = f"bytes={done}-"
        if version.exists() and (tag := version.read_text()):
            headers["If-Range"] = tag
    with requests.get(remote.url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as reply:
        continues = reply.headers.get("Content-Range", "").startswith(f"bytes {done}-")
        if not (reply.status_code == _PARTIAL and continues):
            if done and reply.status_code in (_PARTIAL, _BAD_RANGE):
                part.unlink()
                raise ConnectionAbortedError
            reply.raise_for_status()
            if reply.headers.get("Content-Type", "").startswith("text/html"):
                raise DownloadError(f"{remote.url} answers with a web page instead of the file.")
            done = 0
            part.unlink(missing_ok=True)
            etag, modified = reply.headers.get("ETag", "W/"), reply.headers.get("Last-Modified", "")
            # If-Range does not accept a weak ETag.
            version.write_text(modified if etag.startswith("W/") else etag)
        length = reply.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else 0
        _check_room(remote, part.parent, done, total)
        try:
            with part.open("ab") as file:
                for chunk in reply.iter_content(CHUNK_BYTES):
                    done += file.write(chunk)
                    progress(f"Downloading {remote.filename}", done, total)
        except requests.RequestException as error:
            raise ConnectionAbortedError from error


def _check_room(remote: RemoteFile, folder: Path, done: int, total: int = 0) -> None:
    """Raise OSError unless the rest of a file fits, and an archive's content beside it."""
    # An archive's content is at least about as large as the archive.
    needed = max(remote.room, total * (2 if remote.is_archive else 1)) - done
    if needed > (free := shutil.disk_usage(folder).free):
        purpose = "downloading and unpacking it takes" if remote.is_archive else "it takes"
        amount = f"{'another ' * bool(done)}{formatting.size(needed)}"
        raise OSError(errno.ENOSPC, f"{purpose} {amount}, and {formatting.size(free)} are free")


def _reason(error: OSError) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the host answers {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the host's certificate cannot be verified"
    if isinstance(error, ConnectionAbortedError):
        return "the connection broke"
    return "the host does not answer"


def _add(
    file: Path, remote: RemoteFile, release: Release, target: Path, progress: Progress
) -> None:
    """Move a downloaded file, or the content of an archive, into the data set's folder."""
    if not remote.is_archive:
        target.mkdir(parents=True, exist_ok=True)
        file.replace(target / file.name)
        return
    unpacked = file.with_name(_UNPACKED)
    try:
        _unpack(file, unpacked, progress)
        # Some archives wrap the data set in one or two folders.
        folders = (unpacked, *sorted(unpacked.glob("*/")), *sorted(unpacked.glob("*/*/")))
        content = next((f for f in folders if not release.missing(f, remote.provides)), None)
        if content is None:
            expected = ", ".join(release.missing(unpacked, remote.provides))
            raise DownloadError(f"The archive from {remote.url} has no folder with {expected}.")
        # Entries move by renaming, so that each appears whole. Existing ones are not replaced.
        for entry in [".", *(path.name for path in content.iterdir()), *release.missing(target)]:
            if (content / entry).exists() and not (target / entry).exists():
                (target / entry).parent.mkdir(parents=True, exist_ok=True)
                (content / entry).rename(target / entry)
    except DownloadError:
        file.unlink()
        raise
    finally:
        shutil.rmtree(unpacked, ignore_errors=True)
    file.unlink()


def _unpack(archive: Path, folder: Path, progress: Progress) -> None:
    """Extract an archive, refusing links, devices and paths that leave the folder."""
    size = archive.stat().st_size

    def check(name: str) -> None:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise DownloadError(f"{archive.name} holds {name!r}, which lies outside its folder.")
        progress(f"Unpacking {archive.name}", file.tell(), size)

    def check_tar(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo:
        check(member.name)
        if not (member.isfile() or member.isdir()):
            raise DownloadError(f"{archive.name} holds {member.name!r}, a link or a device.")
        # Without a mode the umask applies, so that others can read a shared data root.
        return tarfile.data_filter(member, destination).replace(mode=None)  # type: ignore[arg-type]

    try:
        with archive.open("rb") as file:
            if archive.suffix == ".zip":
                zipped = zipfile.ZipFile(file)
                for name in zipped.namelist():
                    check(name)
                    zipped.extract(name, folder)
            else:
                with tarfile.open(fileobj=file) as tarred:
                    tarred.extractall(folder, filter=check_tar)
                    # tarfile takes a cut header for the end. gzip notices it, if read to its end.
                    while tarred.fileobj.read(1 << 20):
                        pass
    except (tarfile.TarError, zipfile.BadZipFile, BadGzipFile, zlib.error, EOFError) as error:
        raise DownloadError(f"{archive.name} is damaged ({describe(error)}).") from None
