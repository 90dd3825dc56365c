"""The model store: each selection's model, in the workspace and in the storage if there is one."""

import shutil
from pathlib import Path

from cgsweep.store.store import Store, refit_name
from cgsweep.system.atomic import replacing
from cgsweep.system.folder_sums import damaged_file
from cgsweep.system.storage import Storage

_DONE_MARKER = "whole"
"""A file that is written last, because S3 cannot rename a folder into place."""


class ModelStore:
    def __init__(self, store: Store, sweep_id: str):
        self._store, self._id = store, sweep_id
        settings, uid = store.settings, store.identity(sweep_id).uid
        self._storage = Storage(settings.storage) if settings.storage else None
        self._local, self._prefix = settings.models(sweep_id, uid), f"models/{sweep_id}-{uid}"

    def folder(self, selection: int | str) -> Path:
        """Return a model's local folder, which is missing if the model is lost.

        A copy that is absent or damaged is downloaded, if there is a storage.
        """
        folder, prefix = self.local_path(selection), f"{self._prefix}/{selection}"
        if self._storage and not _is_whole(folder):
            names = self._storage.files(prefix)
            if _DONE_MARKER in names:
                with replacing(folder) as draft:
                    for name in names.keys() - {_DONE_MARKER}:
                        self._storage.download(f"{prefix}/{name}", draft / name)
                    shutil.rmtree(folder, ignore_errors=True)
        return folder

    def is_whole(self, selection: int | str) -> bool:
        """Return whether a model exists, and matches its checksums."""
        return _is_whole(self.folder(selection))

    def needs_rebuilding(self) -> bool:
        """Return whether the best model, or its twin on all rows, is lost or damaged."""
        number = self._store.best_selection(self._id).number
        refit = [refit_name(number)] if self._store.sweep(self._id).spec.refit else []
        return not (self.is_whole(number) and all(map(self.is_whole, refit)))

    def best_folder(self) -> Path:
        """Return the best model's local folder, or raise ConflictError if none is selected."""
        return self.folder(self._store.best_selection(self._id).number)

    def local_path(self, selection: int | str) -> Path:
        return self._local / str(selection)

    def upload(self, selection: int | str) -> None:
        """Upload a selection's model to the shared storage, if there is one."""
        if self._storage:
            folder, prefix = self.local_path(selection), f"{self._prefix}/{selection}"
            self._storage.delete(f"{prefix}/{_DONE_MARKER}")
            for file in filter(Path.is_file, folder.rglob("*")):
                self._storage.upload(file, f"{prefix}/{file.relative_to(folder).as_posix()}")
            self._storage.write(f"{prefix}/{_DONE_MARKER}", b"1")

    def delete(self) -> None:
        if self._storage:
            self._storage.delete_folder(self._prefix)
        shutil.rmtree(self._local, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir()) and not damaged_file(folder)
