"""The cache of a cluster. The storage says which entries exist; `root` holds copies of some.

In the storage, each upload of an entry has a folder of its own, which the manifest names. Two
builders that ever overlap then cannot mix their files.
"""

import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from cgsweep.cache.cache import MANIFEST, Cache
from cgsweep.cache.checksums import files_match
from cgsweep.core.errors import DamagedError, UnavailableError
from cgsweep.core.settings import Settings, absolute, node_cache_bytes
from cgsweep.system.atomic import write_atomically
from cgsweep.system.storage import Storage
from cgsweep.system.threads import repeating

LAPSE_SECONDS = 30.0
_IN_USE_SECONDS = 60
_CHECKPOINT_SECONDS = 2
_SMALL_BYTES = 2**20


def open_cache(settings: Settings) -> Cache:
    if settings.storage is None:
        return Cache(settings.cache)
    return SharedCache(settings.cache, Storage(settings.storage)).on_this_node()


@dataclass(frozen=True)
class SharedCache(Cache):
    storage: Storage

    def on_this_node(self) -> Self:
        return replace(self, root=absolute(os.environ.get("CGSWEEP_NODE_CACHE") or self.root))

    def keys(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.storage.files("entries")})

    def unfinished(self) -> dict[str, int]:
        sizes: Counter[str] = Counter()
        for name, file in self.storage.files("checkpoints").items():
            sizes[name.partition("/")[0]] += file.size
        return sizes

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Also lock out other machines, with a claim file in the storage, since S3 has no locks.

        A holder that dies stops renewing its claim, and the claim expires.
        """
        own = f"{key}.{uuid.uuid4().hex}"
        with super().locked(key):
            if not self._try_claim(key, own):
                raise Timeout(key)
            try:
                with repeating(lambda: self._write_claim(own), LAPSE_SECONDS / 6):
                    yield
            finally:
                with suppress(UnavailableError):
                    self.storage.delete(f"locks/{own}")

    @contextmanager
    def building(self, key: str) -> Iterator[Path]:
        """Also upload checkpoints as they are written, so that any node can continue from them."""
        folder, sent = self.checkpoints(key), {}
        self._delete(folder)
        for name in self.storage.files(f"checkpoints/{key}"):
            self.storage.download(f"checkpoints/{key}/{name}", folder / name)
            sent[name] = (folder / name).stat().st_mtime_ns

        def send() -> None:
            for file in folder.glob("[!.]*"):
                with suppress(FileNotFoundError):
                    now = file.stat()
                    if now.st_mtime_ns != sent.get(file.name):
                        self.storage.upload(file, f"checkpoints/{key}/{file.name}")
                        sent[file.name] = now.st_mtime_ns

        try:
            with super().building(key) as files, repeating(send, _CHECKPOINT_SECONDS):
                yield files
        except BaseException as error:
            try:
                send()
            except UnavailableError:
                # A pause is no `Exception`. It must not count if its checkpoint is lost.
                if not isinstance(error, Exception | KeyboardInterrupt | SystemExit):
                    raise
            raise
        finally:
            self._delete(folder)
        if sent:
            self.storage.delete_folder(f"checkpoints/{key}")

    def drop_checkpoint(self, key: str, name: str) -> None:
        self.storage.delete(f"checkpoints/{key}/{name}")

    def _write_claim(self, own: str) -> None:
        self.storage.write(f"locks/{own}", b"held")

    def _try_claim(self, key: str, own: str) -> bool:
        """Write a claim, and withdraw it if another live one has the same key."""
        self._write_claim(own)
        claims = self.storage.files("locks")
        if own not in claims:  # This process stalled for so long that another deleted its claim.
            return False
        now = claims.pop(own).mtime_ns  # The storage's clock is the one that all nodes share.
        for name, claim in claims.items():
            if (now - claim.mtime_ns) / 1e9 > LAPSE_SECONDS:
                self.storage.delete(f"locks/{name}")
            elif name.startswith(f"{key}."):
                self.storage.delete(f"locks/{own}")
                return False
        return True

    def _read(self, name: str) -> bytes:
        return self.storage.read(name) or b""

    def _write(self, name: str, text: str) -> None:
        self.storage.write(name, text.encode())

    def _entry_file(self, key: str, name: str) -> str:
        return f"entries/{key}/{json.loads(self._read_manifest(key))['upload']}/{name}"

    def _sizes(self, key: str, manifest: dict[str, Any]) -> dict[str, int]:
        if not manifest["files"]:
            return {}
        stored = self.storage.files(f"entries/{key}/{manifest['upload']}")
        return {name: file.size for name, file in stored.items()}

    def _commit(self, key: str, manifest: dict[str, Any]) -> None:
        manifest = manifest | {"upload": uuid.uuid4().hex}
        folder = self._folder(key)
        self._erase(key)
        for name in manifest["files"]:
            self.storage.upload(folder / name, f"entries/{key}/{manifest['upload']}/{name}")
        super()._commit(key, manifest)
        self.storage.upload(folder / MANIFEST, f"entries/{key}/{MANIFEST}")
        self._trim(key, sum(manifest["files"].values()))

    def _erase(self, key: str) -> None:
        self.storage.delete(f"entries/{key}/{MANIFEST}")
        self.storage.delete_folder(f"entries/{key}")

    def _discard(self, key: str) -> None:
        self._erase(key)
        self.storage.delete_folder(f"checkpoints/{key}")
        super()._discard(key)

    def _discard_damaged(self, key: str, stage: str, written: bytes) -> DamagedError:
        """Delete this node's copy. The next download shows whether the storage is damaged too."""
        if "checksums" not in json.loads(written):
            return super()._discard_damaged(key, stage, written)
        with FileLock(self.root / "locks" / f"{key}.copy"):
            if Cache(self.root)._read_manifest(key) == written:
                self.damaged[key] = stage
                self._delete(self._folder(key))
        return DamagedError(key, stage)

    def _fetch(self, key: str, written: bytes) -> Path:
        """Download an entry's files, unless this node has a whole copy of the same upload."""
        folder, manifest = self._folder(key), json.loads(written)
        with FileLock(self.root / "locks" / f"{key}.copy"):
            copies = Cache(self.root, damaged=self.damaged)
            if copies.find(key) and copies._read_manifest(key) == written:
                (folder / MANIFEST).touch()
                return folder
            # The folder may hold the build that replaces this upload.
            if self._read_manifest(key) != written:
                raise DamagedError(key, manifest["stage"])
            self._delete(folder)
            if not self._download(key, manifest):
                self._delete(folder)
                raise super()._discard_damaged(key, manifest["stage"], written)
            write_atomically(folder / MANIFEST, written.decode())
        self._trim(key, sum(manifest["files"].values()))
        return folder

    def _download(self, key: str, manifest: dict[str, Any]) -> bool:
        """Download an entry's files, and return whether they are whole."""
        folder, checksums = self._folder(key), manifest.get("checksums", {})
        try:
            for name in manifest["files"]:
                self.storage.download(f"entries/{key}/{manifest['upload']}/{name}", folder / name)
        except UnavailableError:
            if self._sizes(key, manifest) == manifest["files"]:
                raise
            return False
        return files_match(folder, checksums)

    def _trim(self, key: str, added: int) -> None:
        """Delete the least recently used copies. Only 1 in 256 small entries triggers a scan."""
        if added < _SMALL_BYTES and not key.startswith("00"):
            return
        copies = []
        for entry in Cache(self.root).entries():
            with suppress(FileNotFoundError):
                copies.append(((entry.fetch() / MANIFEST).stat().st_mtime, entry.size, entry.key))
        excess = sum(size for _, size, _ in copies) - node_cache_bytes()
        for used_at, size, other in sorted(copies):
            if excess <= 0 or time.time() - used_at < _IN_USE_SECONDS:
                break
            self._delete(self._folder(other))
            excess -= size
