"""Reads each image file once, and remembers its digest and whether it decodes."""

import hashlib
import os
import stat
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cgsweep.data.images import UnreadableImage, open_image
from cgsweep.data.inputs import ImageFiles
from cgsweep.data.limits import MAX_IMAGE_BYTES
from cgsweep.data.source import Request
from cgsweep.system.progress import Progress

_INDEX_VERSION = 1
_THREADS = min(16, 2 * (os.cpu_count() or 1))
_BATCH_SIZE = 32
_SAVE_EVERY_SECONDS = 60
_NO_DIGEST = bytes(32)


class _FileRecord(NamedTuple):
    stamp: bytes
    """The file's size and times. It is empty if the file must be checked again next time."""
    digest: bytes
    reason: str


def scan_files(files: ImageFiles, request: Request) -> tuple[np.ndarray, dict[int, str]]:
    """Return each file's SHA-256 as uint8 rows × 32, and the reason for each unreadable row."""
    index = _FileIndex(request.index_folder, files.root)
    if stale := _find_stale(files.root, files.paths, index.entries, request.progress):
        _read_all(files.root, stale, index, request.progress)
    entries = [index.entries[path] for path in files.paths]
    digests = np.frombuffer(b"".join(entry.digest for entry in entries), np.uint8)
    unreadable = {row: entry.reason for row, entry in enumerate(entries) if entry.reason}
    return digests.reshape(len(files), len(_NO_DIGEST)), unreadable


def _find_stale(
    root: Path, paths: Sequence[str], entries: dict[str, _FileRecord], progress: Progress
) -> dict[str, bytes]:
    """Return the current stamps of the files that are new or have changed."""
    stale = {}
    last_change = 0
    for done, path in enumerate(paths):
        if done % 4096 == 0:
            progress("Looking for changed files", done, len(paths))
        try:
            # Path objects would triple the time of a scan that finds no change.
            status = os.stat(os.path.join(root, path))  # noqa: PTH116, PTH118
        except (OSError, ValueError) as error:
            entries[path] = _FileRecord(b"", _NO_DIGEST, _access_reason(error))
            continue
        # A copy can restore the modification time, but not the change time.
        stamp = b"%x %x %x" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if reason := _status_reason(status):
            entries[path] = _FileRecord(b"", _NO_DIGEST, reason)
        elif path not in entries or entries[path].stamp != stamp:
            stale[path] = stamp
            last_change = max(last_change, status.st_ctime_ns)
    progress("Looking for changed files", len(paths), len(paths))
    _wait_for_clock_tick(last_change)
    return stale


def _status_reason(status: os.stat_result) -> str:
    if not stat.S_ISREG(status.st_mode):
        return "it is not a file"
    if status.st_size > MAX_IMAGE_BYTES:
        return f"it is larger than {MAX_IMAGE_BYTES:,} bytes, the limit"
    return "" if status.st_size else "the file is empty"


def _access_reason(error: OSError | ValueError) -> str:
    if isinstance(error, FileNotFoundError):
        return "the file does not exist"
    return (getattr(error, "strerror", None) or "it is not a valid path").lower()


def _wait_for_clock_tick(last_change_ns: int) -> None:
    """Wait, because a second write within one tick of the clock would not change the stamp."""
    tick = 0.02 if last_change_ns % 10**9 else 2.0
    time.sleep(min(tick, max(0.0, last_change_ns / 1e9 + tick - time.time())))


def _read_all(root: Path, stale: dict[str, bytes], index: "_FileIndex", progress: Progress) -> None:
    def read(batch: list[str]) -> dict[str, _FileRecord]:
        return {path: _read(root / path, stale[path]) for path in batch}

    paths = list(stale)
    batches = (paths[at : at + _BATCH_SIZE] for at in range(0, len(paths), _BATCH_SIZE))
    done, saved = 0, time.monotonic()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for entries in pool.map(read, batches):
            index.entries.update(entries)
            done += len(entries)
            progress("Checking images", done, len(paths))
            if time.monotonic() - saved > _SAVE_EVERY_SECONDS:
                index.save()
                saved = time.monotonic()
    finally:
        pool.shutdown(cancel_futures=True)
        index.save()


def _read(path: Path, stamp: bytes) -> _FileRecord:
    try:
        content = path.read_bytes()
        open_image(content, draft=True)
    except UnreadableImage as error:
        return _FileRecord(stamp, _NO_DIGEST, error.reason)
    except OSError as error:
        return _FileRecord(b"", _NO_DIGEST, _access_reason(error))
    return _FileRecord(stamp, hashlib.sha256(content).digest(), "")


class _FileIndex:
    """The records of one root's files, in a Parquet file that is replaced whole, without a lock.

    Of two processes that save at once, the later wins. An index that is lost, damaged or cannot
    be written only costs the time to read the images again.
    """

    def __init__(self, folder: Path, root: Path) -> None:
        name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:32]
        self._file = folder / f"{name}.v{_INDEX_VERSION}.parquet"
        try:
            self.entries = self._load()
        except (OSError, ValueError, pa.ArrowException):
            self.entries = {}

    def _load(self) -> dict[str, _FileRecord]:
        with self._file.open("rb") as file:
            batches = pq.ParquetFile(file, page_checksum_verification=True).iter_batches()
            return {
                os.fsdecode(path): _FileRecord(stamp, digest, reason)
                for batch in batches
                for path, stamp, digest, reason in zip(*batch.to_pydict().values(), strict=True)
            }

    def save(self) -> None:
        columns = {"path": pa.array(map(os.fsencode, self.entries), pa.large_binary())}
        for position, name in enumerate(_FileRecord._fields):
            columns[name] = pa.array([entry[position] for entry in self.entries.values()])
        draft = self._file.with_suffix(f".{uuid.uuid4().hex}.draft")
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # Remove the drafts of killed processes. If one is still alive, its save is skipped.
            for other in self._file.parent.glob(f"{self._file.stem}.*.draft"):
                other.unlink(missing_ok=True)
            with draft.open("wb") as file:
                pq.write_table(pa.table(columns), file, write_page_checksum=True)
            draft.replace(self._file)
