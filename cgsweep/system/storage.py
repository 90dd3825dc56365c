"""Shared storage (CGSWEEP_STORAGE): a folder or an S3 prefix that every node can reach."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cgsweep.core.errors import UnavailableError
from cgsweep.system.atomic import replacing

_CHUNK = 8 * 2**20
_CHUNKS_IN_FLIGHT = 8


@dataclass(frozen=True)
class Storage:
    """Reads and writes files by names that use "/". Every write is atomic."""

    url: str

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        with (
            self._at(name) as (system, path),
            suppress(FileNotFoundError, NotADirectoryError),
            system.open_input_stream(path, compression=None) as source,
        ):
            return bytes(source.read())
        return None

    def write(self, name: str, content: bytes) -> None:
        with self._writing(name) as target:
            target.write(content)

    def upload(self, file: Path, name: str) -> None:
        with file.open("rb") as source, self._writing(name) as target:
            for count, chunk in enumerate(iter(lambda: source.read(_CHUNK), b""), 1):
                target.write(chunk)
                # Writes to S3 return at once, and wait in memory until they are sent.
                if count % _CHUNKS_IN_FLIGHT == 0:
                    target.flush()

    def download(self, name: str, file: Path) -> None:
        with (
            self._at(name) as (system, path),
            system.open_input_stream(path, compression=None) as source,
            replacing(file) as draft,
            draft.open("wb") as target,
        ):
            shutil.copyfileobj(source, target, _CHUNK)

    def files(self, folder: str) -> dict[str, Any]:
        """Return pyarrow's `FileInfo` of each file under a folder, by its relative name."""
        from pyarrow.fs import FileSelector

        with self._at(folder) as (system, path):
            found = system.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
        files = [each for each in found if each.is_file and each.extension != "draft"]
        return {each.path[len(path) + 1 :]: each for each in files}

    def delete(self, name: str) -> None:
        with self._at(name) as (system, path), suppress(FileNotFoundError):
            system.delete_file(path)

    def delete_folder(self, folder: str) -> None:
        with self._at(folder) as (system, path), suppress(FileNotFoundError):
            system.delete_dir(path)

    @contextmanager
    def _writing(self, name: str) -> Iterator[Any]:
        with self._at(name) as (system, path):
            if self.url.startswith("s3://"):
                with system.open_output_stream(path, compression=None) as target:
                    yield target
            else:
                with replacing(Path(path)) as draft, draft.open("wb") as target:
                    yield target

    @contextmanager
    def _at(self, name: str) -> Iterator[tuple[Any, str]]:
        """Yield the file system and the full path, and explain any error in their use."""
        try:
            system, root = _open(self.url)
            yield system, f"{root}/{name}"
        except OSError as error:
            reason = " ".join(str(error).split())[:250].rstrip(".")
            raise UnavailableError(
                f"The storage {self.url} cannot be used: {reason}. Check CGSWEEP_STORAGE, and "
                "for S3 the bucket, the credentials and AWS_ENDPOINT_URL."
            ) from error


@cache
def _open(url: str) -> tuple[Any, str]:
    from pyarrow import fs

    if not url.startswith("s3://"):
        return fs.LocalFileSystem(), url
    root = url.removeprefix("s3://")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if region is None:
        region = "us-east-1" if endpoint else fs.resolve_s3_region(root.partition("/")[0])
    # The defaults, 1 s and 3 s, would interrupt a sweep whenever the server is busy.
    timeouts = {"connect_timeout": 10, "request_timeout": 60}
    return fs.S3FileSystem(endpoint_override=endpoint, region=region, **timeouts), root
