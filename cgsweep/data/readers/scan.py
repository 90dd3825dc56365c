"""Reads each image file once, and remembers its digest, its values and whether it decodes.

The records of one root's files lie in an index: a Parquet file that is replaced whole, without a
lock. An index that is lost, damaged or cannot be written only costs the time to read them again.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cgsweep.data import ImageFiles, Request
from cgsweep.data.images import UnreadableImage, file_problem, is_heic, open_image
from cgsweep.data.inputs import EncodedImages, ImageBytes
from cgsweep.data.mapping import summarise
from cgsweep.system.atomic import replacing
from cgsweep.system.progress import Progress

_THREADS = min(16, 2 * (os.cpu_count() or 1))
_BATCH_SIZE = 32
_SAVE_EVERY_SECONDS = 60


class _FileRecord(NamedTuple):
    stamp: bytes = b""
    """The file's size, times and inode. It is empty if the file must be checked again next time."""
    digest: bytes = bytes(32)
    reason: str = ""
    summary: str = ""


_Records = dict[str, _FileRecord]
Images = TypeVar("Images", bound=EncodedImages)


def scan_images(images: Images, request: Request) -> tuple[Images, dict[int, str]]:
    """Return the images with digests and summaries, and the reason for each unreadable row."""
    # Revision 1 has no summaries. Options for the mapping need one of ordinary pictures too.
    detail = 1 if request.revision == 1 else 2 if images.mapping is None else 3
    name = hashlib.sha256(os.fsencode(images.root.resolve())).hexdigest()[:32]
    index = request.index_folder / f"{name}.v{detail}.parquet"
    records = _load_index(index)

    def examine(content: bytes) -> str:
        if request.revision != 1:
            return summarise(content, always=images.mapping is not None)
        if is_heic(content):
            raise UnreadableImage("it is not an image in a known format")
        open_image(content, draft=True)
        return ""

    if isinstance(images, ImageBytes):
        keys: Sequence[str] = [hashlib.sha256(content).hexdigest() for content in images.contents]
        contents = dict(zip(keys, images.contents, strict=True))
        stale = {key: b"" for key in contents if key not in records}
        source: Callable[[str], Path | bytes] = contents.__getitem__
    else:
        keys, source = images.paths, images.root.joinpath
        stale = _find_stale(images, records, request.progress)
    if stale:
        _read_all(
            list(stale),
            lambda key: _read(source(key), stale[key], examine),
            records,
            index,
            request.progress,
        )
    found = [records[key] for key in keys]
    digests = np.frombuffer(b"".join(record.digest for record in found), np.uint8)
    unreadable = {row: record.reason for row, record in enumerate(found) if record.reason}
    summaries = None if request.revision == 1 else [record.summary for record in found]
    return replace(images, file_digests=digests.reshape(-1, 32), summaries=summaries), unreadable


def scan_files(files: ImageFiles, request: Request) -> tuple[np.ndarray, dict[int, str]]:
    """Return each file's SHA-256 as uint8 rows × 32, and the reason for each unreadable row."""
    scanned, unreadable = scan_images(files, request)
    assert scanned.file_digests is not None
    return scanned.file_digests, unreadable


def _find_stale(files: EncodedImages, records: _Records, progress: Progress) -> dict[str, bytes]:
    """Return the current stamps of the files that are new or have changed."""
    stale = {}
    last_change = 0
    known_stamps = cache(lambda: {record.stamp for record in records.values()})

    def has_changed(old: bytes, new: bytes) -> bool:
        if old == new:
            return False
        # Renaming a folder changes no file's times, so only the inode tells like files apart.
        # Some network file systems renumber files, and so only another file's inode counts.
        return old.split()[:3] != new.split()[:3] or new in known_stamps()

    for done, path in enumerate(files.paths):
        if done % 4096 == 0:
            progress("Looking for changed files", done, len(files))
        try:
            # Path objects would triple the time of a scan that finds no change.
            status = os.stat(os.path.join(files.root, path))  # noqa: PTH116, PTH118
        except (OSError, ValueError) as error:
            records[path] = _FileRecord(reason=_access_reason(error))
            continue
        stamp = _stamp(status)
        if reason := file_problem(status):
            records[path] = _FileRecord(reason=reason)
        elif path not in records or has_changed(records[path].stamp, stamp):
            stale[path] = stamp
            last_change = max(last_change, status.st_ctime_ns)
    progress("Looking for changed files", len(files), len(files))
    # Wait, because a second write within one tick of the clock would not change the stamp.
    tick = 0.02 if last_change % 10**9 else 2.0
    time.sleep(min(tick, max(0.0, last_change / 1e9 + tick - time.time())))
    return stale


def _stamp(status: os.stat_result) -> bytes:
    # A copy can restore the modification time, but not the change time.
    return b"%x %x %x %x" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _access_reason(error: OSError | ValueError) -> str:
    if isinstance(error, FileNotFoundError):
        return "the file does not exist"
    return (getattr(error, "strerror", None) or "it is not a valid path").lower()


def _read_all(
    paths: list[str],
    read_one: Callable[[str], _FileRecord],
    records: _Records,
    index: Path,
    progress: Progress,
) -> None:
    def read(batch: list[str]) -> _Records:
        return {path: read_one(path) for path in batch}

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


def _read(source: Path | bytes, stamp: bytes, examine: Callable[[bytes], str]) -> _FileRecord:
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                content = file.read()
                if _stamp(os.fstat(file.fileno())) != stamp:  # It was replaced since it was listed.
                    stamp = b""
        else:
            content = source
        summary = examine(content)
    except UnreadableImage as error:
        return _FileRecord(stamp, reason=error.reason)
    except OSError as error:
        return _FileRecord(reason=_access_reason(error))
    return _FileRecord(stamp, hashlib.sha256(content).digest(), summary=summary)


def _load_index(index: Path) -> _Records:
    with suppress(OSError, ValueError, pa.ArrowException), index.open("rb") as file:
        return {
            os.fsdecode(path): _FileRecord(*record)
            for batch in pq.ParquetFile(file, page_checksum_verification=True).iter_batches()
            for path, *record in zip(*batch.to_pydict().values(), strict=True)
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
