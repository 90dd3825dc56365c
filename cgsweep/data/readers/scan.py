"""Reads each image file once, and remembers its digest and whether it decodes.

The records of one root's files lie in an index: a Parquet file that is replaced whole, without a
lock. An index that is lost, damaged or cannot be written only costs the time to read them again.
"""

import hashlib
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cgsweep.data import ImageFiles, Request
from cgsweep.data.images import UnreadableImage, open_image
from cgsweep.data.limits import MAX_IMAGE_BYTES
from cgsweep.system.atomic import replacing
from cgsweep.system.progress import Progress

_INDEX_VERSION = 1
_THREADS = min(16, 2 * (os.cpu_count() or 1))
_BATCH_SIZE = 32
_SAVE_EVERY_SECONDS = 60


class _FileRecord(NamedTuple):
    stamp: bytes = b""
    """The file's size and times. It is empty if the file must be checked again next time."""
    digest: bytes = bytes(32)
    reason: str = ""


_Records = dict[str, _FileRecord]


def scan_files(files: ImageFiles, request: Request) -> tuple[np.ndarray, dict[int, str]]:
    """Return each file's SHA-256 as uint8 rows × 32, and the reason for each unreadable row."""
    name = hashlib.sha256(os.fsencode(files.root.resolve())).hexdigest()[:32]
    index = request.index_folder / f"{name}.v{_INDEX_VERSION}.parquet"
    records = _load_index(index)
    if stale := _find_stale(files, records, request.progress):
        _read_all(files.root, stale, records, index, request.progress)
    found = [records[path] for path in files.paths]
    digests = np.frombuffer(b"".join(record.digest for record in found), np.uint8)
    unreadable = {row: record.reason for row, record in enumerate(found) if record.reason}
    return digests.reshape(-1, 32), unreadable


def _find_stale(files: ImageFiles, records: _Records, progress: Progress) -> dict[str, bytes]:
    """Return the current stamps of the files that are new or have changed."""
    stale = {}
    last_change = 0
    for done, path in enumerate(files.paths):
        if done % 4096 == 0:
            progress("Looking for changed files", done, len(files))
        try:
            # Path objects would triple the time of a scan that finds no change.
            status = os.stat(os.path.join(files.root, path))  # noqa: PTH116, PTH118
        except (OSError, ValueError) as error:
            records[path] = _FileRecord(reason=_access_reason(error))
            continue
        # A copy can restore the modification time, but not the change time.
        stamp = b"%x %x %x" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if reason := _status_reason(status):
            records[path] = _FileRecord(reason=reason)
        elif path not in records or records[path].stamp != stamp:
            stale[path] = stamp
            last_change = max(last_change, status.st_ctime_ns)
    progress("Looking for changed files", len(files), len(files))
    # Wait, because a second write within one tick of the clock would not change the stamp.
    tick = 0.02 if last_change % 10**9 else 2.0
    time.sleep(min(tick, max(0.0, last_change / 1e9 + tick - time.time())))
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


def _read_all(
    root: Path, stale: dict[str, bytes], records: _Records, index: Path, progress: Progress
) -> None:
    def read(batch: list[str]) -> _Records:
        return {path: _read(root / path, stale[path]) for path in batch}

    paths = list(stale)
    batches = (paths[at : at + _BATCH_SIZE] for at in range(0, len(paths), _BATCH_SIZE))
    done, saved = 0, time.monotonic()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for batch in pool.map(read, batches):
            records.update(batch)
            done += len(batch)
            progress("Checking images", done, len(paths))
            if time.monotonic() - saved > _SAVE_EVERY_SECONDS:
                _save_index(records, index)
                saved = time.monotonic()
    finally:
        pool.shutdown(cancel_futures=True)
        _save_index(records, index)


def _read(path: Path, stamp: bytes) -> _FileRecord:
    try:
        content = path.read_bytes()
        open_image(content, draft=True)
    except UnreadableImage as error:
        return _FileRecord(stamp, reason=error.reason)
    except OSError as error:
        return _FileRecord(reason=_access_reason(error))
    return _FileRecord(stamp, hashlib.sha256(content).digest())


def _load_index(index: Path) -> _Records:
    with suppress(OSError, ValueError, pa.ArrowException), index.open("rb") as file:
        return {
            os.fsdecode(path): _FileRecord(stamp, digest, reason)
            for batch in pq.ParquetFile(file, page_checksum_verification=True).iter_batches()
            for path, stamp, digest, reason in zip(*batch.to_pydict().values(), strict=True)
        }
    return {}


def _save_index(records: _Records, index: Path) -> None:
    columns = {"path": pa.array(map(os.fsencode, records), pa.large_binary())}
    for position, name in enumerate(_FileRecord._fields):
        columns[name] = pa.array([record[position] for record in records.values()])
    with suppress(OSError):
        # Remove the drafts of killed processes. If one is still alive, its save is skipped.
        for other in index.parent.glob(f"*{index.stem}.*.draft"):
            other.unlink(missing_ok=True)
        with replacing(index) as draft, draft.open("wb") as file:
            pq.write_table(pa.table(columns), file, write_page_checksum=True)
