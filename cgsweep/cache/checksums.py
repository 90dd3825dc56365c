"""CRC-32 checksums of an entry's files and of its manifest.

An array also has a table of its running checksum at the start and after each block. Any run of
blocks is then verified in one call, which continues the checksum from the run's start.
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


def write_checksums(folder: Path) -> dict[str, int]:
    """Write the table of each array in a folder, and return the checksums of all files."""
    checksums = {}
    for path in filter(Path.is_file, sorted(folder.rglob("*"))):
        name, running = path.relative_to(folder).as_posix(), _running(path, BLOCK_BYTES)
        checksums[name] = running[-1]
        if name.endswith(".npy"):
            table = np.array(running, TABLE_DTYPE).tobytes()
            (folder / f"{name}{TABLE_SUFFIX}").write_bytes(table)
            checksums[f"{name}{TABLE_SUFFIX}"] = zlib.crc32(table)
    return checksums


def file_checksum(path: Path) -> int:
    return _running(path, _READ_BYTES)[-1]


def files_match(folder: Path, checksums: dict[str, int]) -> bool:
    try:
        return all(file_checksum(folder / name) == stored for name, stored in checksums.items())
    except OSError as error:
        if means_damage(error):
            return False
        raise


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


def _running(path: Path, step: int) -> list[int]:
    checksums = [0]
    with path.open("rb", buffering=_READ_BYTES) as file:
        while content := file.read(step):
            checksums.append(zlib.crc32(content, checksums[-1]))
    return checksums
