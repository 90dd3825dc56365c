"""Entries on disk. An entry exists once its manifest does, and the manifest is written last."""

import json
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cgsweep.core.errors import InputError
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
    fetch: Callable[[], Path] = field(repr=False, compare=False)

    @property
    def folder(self) -> Path:
        return self.fetch()


@dataclass(frozen=True)
class Cache:
    root: Path

    def on_this_node(self) -> Self:
        """Return this cache as a worker on the current machine should use it."""
        return self

    def find(self, key: str) -> CacheEntry | None:
        """Return an entry, or None if it is absent or one of its files is missing or truncated."""
        try:
            written = self._read_manifest(key)
            manifest = json.loads(written)
            if manifest["format"] > FORMAT:
                raise InputError("The cache was written by a newer cgsweep. Upgrade cgsweep.")
            if self._sizes(key, manifest) != manifest["files"]:
                return None
            return CacheEntry(
                key=key,
                stage=manifest["stage"],
                fields=manifest["fields"],
                result=manifest["result"],
                seconds=manifest["seconds"],
                size=sum(manifest["files"].values()),
                created_at=datetime.fromisoformat(manifest["created_at"]),
                fetch=lambda: self._fetch(key, written),
            )
        except InputError:
            raise
        except _DAMAGED:
            return None

    def keys(self) -> list[str]:
        """Return the keys of all entries, including damaged and half-written ones."""
        return sorted(folder.name for folder in (self.root / "entries").glob("*"))

    def entries(self) -> Iterator[CacheEntry]:
        return filter(None, map(self.find, self.keys()))

    def read_file(self, key: str, name: str) -> bytes:
        """Return one file of an entry without fetching the others. It is empty if it has gone."""
        with suppress(*_DAMAGED):
            return self._read(self._entry_file(key, name))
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
        flush(folder)
        files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
        manifest = {
            "format": FORMAT,
            "stage": stage,
            "fields": fields,
            "result": result,
            "files": {path.relative_to(folder).as_posix(): path.stat().st_size for path in files},
            "seconds": round(seconds, 3),
            "created_at": datetime.now(UTC).isoformat(),
        }
        self._commit(key, manifest)
        self._delete(self.checkpoints(key))
        entry = self.find(key)
        assert entry is not None
        return entry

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
        return self._read(f"entries/{key}/{MANIFEST}")

    def _entry_file(self, key: str, name: str) -> str:
        return f"entries/{key}/{name}"

    def _sizes(self, key: str, manifest: dict[str, Any]) -> dict[str, int]:
        return {name: (self._folder(key) / name).stat().st_size for name in manifest["files"]}

    def _fetch(self, key: str, written: bytes) -> Path:
        """Return the folder with the files that the manifest `written` lists."""
        return self._folder(key)

    def _commit(self, key: str, manifest: dict[str, Any]) -> None:
        text = json.dumps(manifest, indent=1, allow_nan=False)
        write_atomically(self._folder(key) / MANIFEST, text)

    def _discard(self, key: str) -> None:
        self._delete(self._folder(key))
        self._delete(self.checkpoints(key))

    def _folder(self, key: str) -> Path:
        return self.root / "entries" / key

    @staticmethod
    def _delete(folder: Path) -> None:
        (folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
