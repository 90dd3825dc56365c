"""Entries on disk. An entry exists once its manifest does, and the manifest is written last."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cgsweep.core.durable import flush_folder, write_atomically
from cgsweep.core.errors import InputError

FORMAT = 1
MANIFEST = "manifest.json"
_DAMAGED = (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class Entry:
    key: str
    folder: Path
    stage: str
    fields: dict[str, Any]
    result: dict[str, Any]
    seconds: float
    """What building it took, its parents aside."""
    size: int
    created_at: datetime


@dataclass(frozen=True)
class Cache:
    root: Path

    def find(self, key: str) -> Entry | None:
        """None also for an entry with a missing or truncated file, which is then built again."""
        folder = self._folder(key)
        try:
            manifest = json.loads((folder / MANIFEST).read_text())
            if manifest["format"] > FORMAT:
                raise InputError(
                    f"The cache in {self.root} was written by a newer cgsweep. Upgrade cgsweep."
                )
            files = manifest["files"]
            if any((folder / name).stat().st_size != size for name, size in files.items()):
                return None
            return Entry(
                key=key,
                folder=folder,
                stage=manifest["stage"],
                fields=manifest["fields"],
                result=manifest["result"],
                seconds=manifest["seconds"],
                size=sum(files.values()),
                created_at=datetime.fromisoformat(manifest["created_at"]),
            )
        except InputError:
            raise
        except _DAMAGED:
            return None

    def entries(self) -> Iterator[Entry]:
        for folder in sorted((self.root / "entries").glob("*")):
            if entry := self.find(folder.name):
                yield entry

    @contextmanager
    def locked(self, key: str, timeout: float = -1) -> Iterator[None]:
        """Whoever holds this builds the entry. The system frees it when a holder is killed."""
        path = self.root / "locks" / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path, timeout=timeout):
            yield

    def begin(self, key: str) -> Path:
        """An empty folder for the entry's files. Hold the lock."""
        folder = self._folder(key)
        self._delete(folder)
        folder.mkdir(parents=True)
        return folder

    def abandon(self, key: str) -> None:
        """Delete the files of a build that stopped. Its checkpoints stay."""
        self._delete(self._folder(key))

    def checkpoints(self, key: str) -> Path:
        """Where an unfinished build keeps what it needs to go on."""
        return self.root / "checkpoints" / key

    def publish(
        self, key: str, stage: str, fields: dict[str, Any], result: dict[str, Any], seconds: float
    ) -> Entry:
        folder = self._folder(key)
        flush_folder(folder)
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
        write_atomically(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False))
        self._delete(self.checkpoints(key))
        entry = self.find(key)
        assert entry is not None
        return entry

    def remove(self, key: str) -> bool:
        """Delete an entry and its checkpoints, unless it is being built."""
        try:
            with self.locked(key, timeout=0):
                self._delete(self._folder(key))
                self._delete(self.checkpoints(key))
        except Timeout:
            return False
        return True

    def _folder(self, key: str) -> Path:
        return self.root / "entries" / key

    @staticmethod
    def _delete(folder: Path) -> None:
        (folder / MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
