"""Streams a model's folder as a ZIP file, without writing the archive to the disk."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastapi.responses import StreamingResponse

from cgsweep.core.errors import ConflictError
from cgsweep.core.records import Best, Comparison
from cgsweep.store.models import ModelStore
from cgsweep.workspace import Workspace

_CHUNK_BYTES = 2**20


def download_model(workspace: Workspace, id: str) -> StreamingResponse:
    status = workspace.status(id)
    if isinstance(status, Comparison):
        id = _winner(workspace, status).id
    folder = ModelStore(workspace.store, id).best_folder()
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if not files:
        raise ConflictError(f"The model of {id} is gone from {folder}. Restore a backup.")
    headers = {"Content-Disposition": f'attachment; filename="{id}.zip"'}
    return StreamingResponse(
        _zip_chunks(folder, files), headers=headers, media_type="application/zip"
    )


def _winner(workspace: Workspace, comparison: Comparison) -> Best:
    bests = [workspace.best(each) for each in comparison.sweeps]
    tasks = {(member.column, member.scenario) for member in comparison.members}
    if len(tasks) > 1 or len({best.objective.name for best in bests}) > 1:
        raise ConflictError(
            f"The sweeps of {comparison.id} differ in data, backbone or objective, so no one "
            f"model is the best. Ask for a sweep's, such as /sweeps/{bests[0].id}/model."
        )
    return max(bests, key=lambda best: best.model.metrics[best.objective.name])


class _Pipe(io.RawIOBase):
    """A write-only file whose content is handed over in pieces."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def _zip_chunks(folder: Path, files: list[Path]) -> Iterator[bytes]:
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for path in files:
            entry = zipfile.ZipInfo.from_file(path, path.relative_to(folder))
            with path.open("rb") as source, archive.open(entry, "w") as target:
                while chunk := source.read(_CHUNK_BYTES):
                    target.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()
