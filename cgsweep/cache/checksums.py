"""CRC-32 checksums of an entry's files and of its manifest.

A file is summed in blocks, and its checksum is that of the table of its blocks' sums. An array
keeps that table beside it, so that reading some rows verifies only their blocks.
"""

import errno
import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from safetensors import SafetensorError, safe_open

BLOCK_BYTES = 2**14
TABLE_SUFFIX = ".crc32"
TABLE_DTYPE = "<u4"
_READ_BYTES = 64 * BLOCK_BYTES


def block_sums(content: memoryview) -> list[int]:
    starts = range(0, len(content), BLOCK_BYTES)
    return [zlib.crc32(content[start : start + BLOCK_BYTES]) for start in starts]


def write_checksums(folder: Path) -> dict[str, int]:
    """Write the table of each array in a folder, and return the checksums of all files."""
    checksums = {}
    for path in filter(Path.is_file, sorted(folder.rglob("*"))):
        name, table = path.relative_to(folder).as_posix(), _table(path)
        checksums[name] = zlib.crc32(table)
        if name.endswith(".npy"):
            (folder / f"{name}{TABLE_SUFFIX}").write_bytes(table)
    return checksums


def file_checksum(path: Path) -> int:
    return zlib.crc32(_table(path))


def content_checksum(content: bytes) -> int:
    return zlib.crc32(_table_of(content))


def files_match(folder: Path, checksums: dict[str, int]) -> bool:
    try:
        return all(file_checksum(folder / name) == stored for name, stored in checksums.items())
    except OSError as error:
        if means_damage(error):
            return False
        raise


def tables_match(folder: Path, checksums: dict[str, int]) -> bool:
    arrays = (name for name in checksums if name.endswith(".npy"))
    tables = {name: (folder / f"{name}{TABLE_SUFFIX}").read_bytes() for name in arrays}
    return all(zlib.crc32(table) == checksums[name] for name, table in tables.items())


def is_well_formed(path: Path) -> bool:
    """Return whether a file that has no checksum passes the checks of its own format."""
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".npy":
            np.load(path, mmap_mode="r")
        elif path.suffix == ".safetensors":
            safe_open(path, "numpy")
        elif path.suffix == ".npz":
            with ZipFile(path) as archive:
                return archive.testzip() is None
    except (FileNotFoundError, ValueError, BadZipFile, SafetensorError, zlib.error):
        return False
    return True


def means_damage(error: OSError) -> bool:
    """Return whether a file is lost. Other errors, such as a refused access, say nothing of it."""
    return error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EIO, errno.ESTALE)


def seal(key: str, manifest: dict[str, Any]) -> str:
    """Return a manifest as JSON. Its first field is the checksum of the key and of the others."""
    others = json.dumps(manifest, indent=1, allow_nan=False).removeprefix("{")
    return _with_checksum(key, others.encode()).decode()


def is_sealed(key: str, written: bytes) -> bool:
    return written == _with_checksum(key, written.partition(b",")[2])


def _with_checksum(key: str, others: bytes) -> bytes:
    return b'{\n "checksum": %d,%b' % (zlib.crc32(key.encode() + others), others)


def _table(path: Path) -> bytes:
    with path.open("rb") as file:
        return b"".join(map(_table_of, iter(lambda: file.read(_READ_BYTES), b"")))


def _table_of(content: bytes) -> bytes:
    return np.array(block_sums(memoryview(content)), TABLE_DTYPE).tobytes()
