"""The model store: each selection's model, in the workspace and in the storage if there is one."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from cgsweep.store.store import Store
from cgsweep.system.atomic import replacing
from cgsweep.system.storage import Storage

_DONE_MARKER = "whole"
"""A file that is written last, because S3 cannot rename a folder into local_path."""


@dataclass(frozen=True)
class ModelStore:
    store: Store
    sweep_id: str

    def folder(self, selection: int) -> Path:
        """Return a model's local folder, downloading it if need be. It is missing if lost."""
        folder = self.local_path(selection)
        if (storage := self._storage) and not folder.exists():
            prefix = f"{self._prefix}/{selection}"
            if _DONE_MARKER in (names := storage.files(prefix)):
                with replacing(folder) as draft:
                    for name in names.keys() - {_DONE_MARKER}:
                        storage.download(f"{prefix}/{name}", draft / name)
        return folder

    def best_folder(self) -> Path:
        """Return the best model's local folder, or raise ConflictError if none is selected."""
        return self.folder(self.store.best_selection(self.sweep_id).number)

    def local_path(self, selection: int) -> Path:
        """Return the local path at which a selection's model belongs."""
        return self._local / str(selection)

    def upload(self, selection: int) -> None:
        """Upload a selection's model to the shared storage, if there is one."""
        if storage := self._storage:
            folder, prefix = self.local_path(selection), f"{self._prefix}/{selection}"
            for file in filter(Path.is_file, folder.rglob("*")):
                storage.upload(file, f"{prefix}/{file.relative_to(folder).as_posix()}")
            storage.write(f"{prefix}/{_DONE_MARKER}", b"1")

    def delete(self) -> None:
        """Delete all of the sweep's models. The sweep must still be in the database."""
        if storage := self._storage:
            storage.delete_folder(self._prefix)
        shutil.rmtree(self._local, ignore_errors=True)

    @property
    def _storage(self) -> Storage | None:
        url = self.store.settings.storage
        return Storage(url) if url else None

    @property
    def _local(self) -> Path:
        return self.store.settings.models(self.sweep_id, self._uid)

    @property
    def _prefix(self) -> str:
        return f"models/{self.sweep_id}-{self._uid}"

    @property
    def _uid(self) -> str:
        return self.store.identity(self.sweep_id).sweep_uid
