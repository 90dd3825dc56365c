"""Fetches one file over HTTP, resuming where an earlier attempt stopped."""

import hashlib
import re
from http import HTTPStatus
from pathlib import Path

import requests

from cgsweep.core.errors import InputError
from cgsweep.data.release import Remote
from cgsweep.system.progress import Progress

ATTEMPTS = 5
CHUNK_BYTES = 1 << 16
TIMEOUT_SECONDS = (10, 60)
"""To connect, and between two chunks."""


class TransferError(InputError):
    """A file did not arrive. The caller adds how to get it by hand."""


def fetch(remote: Remote, folder: Path, progress: Progress) -> Path:
    """The file's path in `folder`, where it appears only once it is whole and verified."""
    target = folder / remote.filename
    if target.exists() and has_digest(target, remote.digest):
        return target
    folder.mkdir(parents=True, exist_ok=True)
    partial = _Partial(target)
    for attempts_left in reversed(range(ATTEMPTS)):
        before = partial.size
        try:
            _receive(remote, partial, progress)
            break
        except requests.RequestException as error:
            # Only a transfer that is getting somewhere is worth another attempt.
            if partial.size == before or not attempts_left:
                kept = " What arrived is kept for the next attempt." if partial.size else ""
                raise TransferError(
                    f"Cannot download {remote.url}: {_reason(error)}.{kept}"
                ) from None
    if not has_digest(partial.content, remote.digest):
        partial.discard()
        raise TransferError(
            f"The file from {remote.url} does not have the digest {remote.digest}, and was deleted."
        )
    partial.content.replace(target)
    partial.discard()
    return target


def has_digest(path: Path, digest: str | None) -> bool:
    if digest is None:
        return True
    algorithm, _, expected = digest.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


class _Partial:
    """The bytes so far, and the server's name for the version that they belong to."""

    def __init__(self, target: Path) -> None:
        self.content = target.with_name(f"{target.name}.part")
        self.version = target.with_name(f"{target.name}.version")

    @property
    def size(self) -> int:
        return self.content.stat().st_size if self.content.exists() else 0

    def resume_headers(self) -> dict[str, str]:
        if not self.size:
            return {}
        headers = {"Range": f"bytes={self.size}-"}
        if self.version.exists():
            headers["If-Range"] = self.version.read_text()
        return headers

    def continues(self, response: requests.Response) -> bool:
        start = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        return start is not None and int(start[1]) == self.size

    def restart(self, response: requests.Response) -> None:
        self.discard()
        etag = response.headers.get("ETag", "W/")
        # If-Range admits no weak tag.
        if version := response.headers.get("Last-Modified") if etag.startswith("W/") else etag:
            self.version.write_text(version)

    def discard(self) -> None:
        self.content.unlink(missing_ok=True)
        self.version.unlink(missing_ok=True)


def _receive(remote: Remote, partial: _Partial, progress: Progress) -> None:
    # Offsets count the bytes on the wire, so the server must not compress them afresh.
    headers = {"Accept-Encoding": "identity", **partial.resume_headers()}
    with requests.get(remote.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as reply:
        resumed = reply.status_code == HTTPStatus.PARTIAL_CONTENT and partial.continues(reply)
        if not resumed:
            refused = (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            if partial.size and reply.status_code in refused:
                partial.discard()
                return _receive(remote, partial, progress)
            reply.raise_for_status()
            if reply.headers.get("Content-Type", "").startswith("text/html"):
                raise TransferError(f"{remote.url} answers with a web page instead of the file.")
            partial.restart(reply)
        done = partial.size
        length = reply.headers.get("Content-Length", "")
        total = done + int(length) if length.isdecimal() else 0
        with partial.content.open("ab") as file:
            for chunk in reply.iter_content(CHUNK_BYTES):
                done += file.write(chunk)
                progress(f"Downloading {remote.filename}", done, total)
    return None


def _reason(error: requests.RequestException) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the host answers {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the host's certificate cannot be verified"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke"
    return "the host does not answer"
