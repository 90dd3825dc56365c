"""Entries on disk. An entry exists once its manifest does, and the manifest is written last.

Files are verified each time they are read, and never on the strength of an earlier check.
"""

import json
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cgsweep.cache.arrays import StoredArray
from cgsweep.cache.checksums import (
    TABLE_SUFFIX,
    files_match,
    is_sealed,
    is_well_formed,
    seal,
    write_checksums,
)
from cgsweep.core.errors import DamagedError, InputError
from cgsweep.system.atomic import flush, write_atomically

FORMAT = 1
MANIFEST = "manifest.json"
GROUP_SIZE = 32
_DAMAGED = (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class CacheEntry:
    key: str
    stage: str
    fields: dict[str, Any]
    result: dict[str, Any]
    seconds: float
    """The time that building it took, without its parents."""
    size: int
    created_at: datetime
    files: tuple[str, ...] = field(repr=False)
    checksums: dict[str, int] | None = field(repr=False)
    """The checksum of each file. The first release stored none."""
    fetch: Callable[[], Path] = field(repr=False, compare=False)
    discard: Callable[[], DamagedError] = field(repr=False, compare=False)
    _handed_out: set[Path] = field(default_factory=set, repr=False, compare=False)

    @property
    def folder(self) -> Path:
        """The folder, once all of its files are verified. `array` reads part of a large one."""
        folder = self.fetch()
        self._verify(folder, self.files)
        self._handed_out.add(folder)
        return folder

    def verify_after_use(self) -> None:
        """Raise if `folder` was damaged after its check, since it may have been read so."""
        for folder in self._handed_out if self.checksums else ():
            # Files that have gone were evicted or pruned.
            self._verify(folder, [name for name in self.files if (folder / name).exists()])

    def copy_files(self, target: Path, *patterns: str) -> None:
        """Copy the files whose names match a pattern into a folder, and verify the copies."""
        folder = self.fetch()
        names = [name for name in self.files if any(fnmatch(name, each) for each in patterns)]
        try:
            for name in names:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, target / name)
        except FileNotFoundError:
            raise self.discard() from None
        self._verify(target, names)

    def array(self, name: str) -> StoredArray:
        """Open a .npy file, whose rows are then verified as they are read."""
        checksum = None if self.checksums is None else self.checksums.get(name + TABLE_SUFFIX, -1)
        return StoredArray(self.fetch() / name, checksum, self.discard)

    def _verify(self, folder: Path, names: Sequence[str]) -> None:
        if (sums := self.checksums) is None:
            whole = all(is_well_formed(folder / name) for name in names)
        else:
            whole = files_match(folder, {name: sums[name] for name in names if name in sums})
        if not whole:
            raise self.discard()


@dataclass(frozen=True)
class Cache:
    root: Path
    damaged: dict[str, str] = field(default_factory=dict, compare=False, kw_only=True)
    """The stage of each damaged entry that this object has met, by its key."""

    def on_this_node(self) -> Self:
        """Return this cache as a worker on the current machine should use it."""
        return self

    def find(self, key: str) -> CacheEntry | None:
        """Return an entry, or None if it is absent, or its manifest or a file's size is wrong."""
        if not (written := self._read_manifest(key)):
            return None
        stage = "an entry's manifest"
        try:
            manifest = _parse_manifest(key, written)
            stage = manifest["stage"]
            if self._sizes(key, manifest) == manifest["files"]:
                return CacheEntry(
                    key=key,
                    stage=stage,
                    fields=manifest["fields"],
                    result=manifest["result"],
                    seconds=manifest["seconds"],
                    size=sum(manifest["files"].values()),
                    created_at=datetime.fromisoformat(manifest["created_at"]),
                    files=tuple(manifest["files"]),
                    checksums=manifest.get("checksums"),
                    fetch=lambda: self._fetch(key, written),
                    discard=lambda: self._discard_damaged(key, stage, written),
                )
        except InputError:
            raise
        except _DAMAGED:
            pass
        if self._read_manifest(key) == written:  # Otherwise it is only being deleted.
            self.damaged[key] = stage
        return None

    def keys(self) -> list[str]:
        """Return the keys of all entries, including damaged and half-written ones."""
        return sorted(folder.name for folder in (self.root / "entries").glob("*"))

    def entries(self) -> Iterator[CacheEntry]:
        return filter(None, map(self.find, self.keys()))

    def read_file(self, entry: CacheEntry, name: str) -> bytes:
        """Return one file of an entry without fetching the others. It is empty unless verified."""
        with suppress(*_DAMAGED):
            content = self._read(self._entry_file(entry.key, name))
            if entry.checksums and zlib.crc32(content) == entry.checksums[name]:
                return content
        return b""

    def group(self, name: str) -> Iterator[CacheEntry]:
        """Yield the entries that were added to a group and still exist, the newest first."""
        return filter(None, map(self.find, self._group_keys(name)))

    def add_to_group(self, name: str, key: str) -> None:
        """List an entry in a group, so that it is found without reading every manifest.

        A group is only a hint: it keeps its newest keys, and of two added at once one may be lost.
        """
        keys = dict.fromkeys([key, *self._group_keys(name)])
        self._write(f"groups/{name}", "\n".join(list(keys)[:GROUP_SIZE]))

    def unfinished(self) -> dict[str, int]:
        """Return the size in bytes of the checkpoints under each key."""
        sizes: Counter[str] = Counter()
        for file in (self.root / "checkpoints").glob("*/*"):
            with suppress(FileNotFoundError):
                sizes[file.parent.name] += file.stat().st_size
        return sizes

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Hold the lock for building an entry, or raise `Timeout` at once if it is taken.

        The system frees the lock if its holder is killed.
        """
        with FileLock(self.root / "locks" / key, timeout=0):
            yield

    @contextmanager
    def building(self, key: str) -> Iterator[Path]:
        """Yield an empty folder for the entry's files. Hold the lock, and publish before leaving.

        The files of a build that stops are deleted, and its checkpoints stay.
        """
        folder = self._folder(key)
        self._delete(folder)
        try:
            folder.mkdir(parents=True)
            yield folder
        except BaseException:
            self._delete(folder)
            raise

    def checkpoints(self, key: str) -> Path:
        """Return the folder in which an unfinished build keeps its checkpoints."""
        return self.root / "checkpoints" / key

    def read_checkpoint(self, key: str, name: str) -> bytes:
        """Return a file that an unfinished build has saved, or nothing if there is none."""
        with suppress(FileNotFoundError):
            return self._read(f"checkpoints/{key}/{name}")
        return b""

    def drop_checkpoint(self, key: str, name: str) -> None:
        (self.checkpoints(key) / name).unlink(missing_ok=True)

    def publish(
        self, key: str, stage: str, fields: dict[str, Any], result: dict[str, Any], seconds: float
    ) -> CacheEntry:
        folder = self._folder(key)
        checksums = write_checksums(folder)
        flush(folder)
        files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
        manifest = {
            "format": FORMAT,
            "stage": stage,
            "fields": fields,
            "result": result,
            "files": {path.relative_to(folder).as_posix(): path.stat().st_size for path in files},
            "checksums": checksums,
            "seconds": round(seconds, 3),
            "created_at": datetime.now(UTC).isoformat(),
        }
        self._commit(key, manifest)
        self._delete(self.checkpoints(key))
        if entry := self.find(key):
            return entry
        raise DamagedError(key, stage)

    def remove(self, key: str) -> bool:
        """Delete an entry and its checkpoints, unless it is being built."""
        try:
            with self.locked(key):
                self._discard(key)
        except Timeout:
            return False
        return True

    def _group_keys(self, name: str) -> list[str]:
        with suppress(*_DAMAGED):
            return re.findall(r"\w+", self._read(f"groups/{name}").decode())
        return []

    def _read(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def _write(self, name: str, text: str) -> None:
        write_atomically(self.root / name, text)

    def _read_manifest(self, key: str) -> bytes:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._read(f"entries/{key}/{MANIFEST}")
        return b""

    def _entry_file(self, key: str, name: str) -> str:
        return f"entries/{key}/{name}"

    def _sizes(self, key: str, manifest: dict[str, Any]) -> dict[str, int]:
        return {name: (self._folder(key) / name).stat().st_size for name in manifest["files"]}

    def _fetch(self, key: str, written: bytes) -> Path:
        """Return the folder with the files that the manifest `written` lists."""
        return self._folder(key)

    def _commit(self, key: str, manifest: dict[str, Any]) -> None:
        write_atomically(self._folder(key) / MANIFEST, seal(key, manifest))

    def _discard_damaged(self, key: str, stage: str, written: bytes) -> DamagedError:
        """Delete the entry of the manifest `written`, and not one that has replaced it since."""
        if self._read_manifest(key) == written:
            self.damaged[key] = stage
            with suppress(Timeout), self.locked(key):
                if self._read_manifest(key) == written:
                    self._discard(key)
        return DamagedError(key, stage)

    def _discard(self, key: str) -> None:
        self._delete(self._folder(key))
        self._delete(self.checkpoints(key))

    def _folder(self, key: str) -> Path:
        return self.root / "entries" / key

    @staticmethod
    def _delete(folder: Path) -> None:
        (folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)


def _parse_manifest(key: str, written: bytes) -> dict[str, Any]:
    """Raise ValueError if the manifest is damaged, and InputError if a newer release wrote it."""
    manifest: dict[str, Any] = json.loads(written)
    # A number that damage has raised shows in the checksum.
    as_ours = written.replace(b'"format": %d' % manifest["format"], b'"format": %d' % FORMAT, 1)
    if manifest["format"] > FORMAT and not is_sealed(key, as_ours):
        raise InputError("The cache was written by a newer cgsweep. Upgrade cgsweep.")
    if manifest.keys() & {"checksum", "checksums"} and not is_sealed(key, written):
        raise ValueError("The manifest does not match its checksum.")
    return manifest
