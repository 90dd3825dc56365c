"""The responses that are streamed: server-sent events, and a model as a ZIP file."""

import io
import zipfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import anyio
from anyio.to_thread import run_sync
from fastapi import Request
from fastapi.responses import StreamingResponse
from fastapi.sse import ServerSentEvent

from cgsweep.core.errors import CgsweepError, ConflictError
from cgsweep.core.records import ACTIVE, Sweep
from cgsweep.core.settings import without_passwords
from cgsweep.service.config import MAX_STREAMS
from cgsweep.service.context import Service
from cgsweep.service.errors import BusyError
from cgsweep.service.released_client import is_released, released_model_files
from cgsweep.store.models import ModelStore
from cgsweep.system.folder_sums import SUMS, damaged_file

_CHUNK_BYTES = 2**20
_POLL_SECONDS = 0.5


async def count_stream(service: Service) -> AsyncIterator[None]:
    """Count an event stream while it is open, and refuse one beyond the limit."""
    if service.open_streams >= MAX_STREAMS:
        raise BusyError(
            f"{MAX_STREAMS} event streams are open, the limit. Poll the status instead."
        )
    service.open_streams += 1
    try:
        yield
    finally:
        service.open_streams -= 1


async def events(service: Service, id: str) -> AsyncIterator[ServerSentEvent]:
    """Stream events: `status` on each change, `trial` when a trial ends, and finally `end`."""
    # Any machine may have written the database, so it is polled. A stream starts with the first
    # trial, so that a client that reconnects misses nothing.
    previous, first_unsent = None, 0
    sent: set[int] = set()
    while not service.closing:
        try:
            # The status is read first: if it has ended, all the trials are already stored.
            status = await run_sync(service.workspace.status, id)
            trials = []
            if isinstance(status, Sweep):
                trials = await run_sync(service.workspace.trials, id, first_unsent)
        except CgsweepError as error:
            yield ServerSentEvent(event="error", data={"message": without_passwords(str(error))})
            return
        for trial in trials:
            if trial.state != "running" and trial.number not in sent:
                sent.add(trial.number)
                yield ServerSentEvent(event="trial", data=trial)
        while first_unsent in sent:
            first_unsent += 1
        if status != previous:
            yield ServerSentEvent(event="status", data=status)
        if status.state not in ACTIVE:
            yield ServerSentEvent(event="end", data=status)
            return
        previous = status
        await anyio.sleep(_POLL_SECONDS)


async def model(service: Service, request: Request, id: str) -> StreamingResponse:
    """Download the best model as a ZIP file. A comparison's is the best on validation."""
    return await run_sync(_checked_model, service, request, id, limiter=service.checksum_threads)


def _checked_model(service: Service, request: Request, id: str) -> StreamingResponse:
    id = service.workspace.preferred(id)
    folder = ModelStore(service.store, id).best_folder()
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if not files:
        raise ConflictError(f"The model of {id} is gone from {folder}. Restore a backup.")
    if name := damaged_file(folder):
        raise ConflictError(f"The model of {id} is damaged in {name}. Resume {id} to rebuild it.")
    spec = service.store.sweep(id).spec
    replaced = released_model_files(folder, spec) if is_released(request.scope) else {}
    files = [path for path in files if not (replaced and path.name == SUMS)]
    headers = {"Content-Disposition": f'attachment; filename="{id}.zip"'}
    return StreamingResponse(
        _zip_chunks(folder, files, replaced), headers=headers, media_type="application/zip"
    )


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


def _zip_chunks(folder: Path, files: list[Path], replaced: dict[Path, bytes]) -> Iterator[bytes]:
    """Yield the archive as it is written, so that it is never on the disk or in memory whole."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for path in files:
            entry = zipfile.ZipInfo.from_file(path, path.relative_to(folder))
            source = io.BytesIO(replaced[path]) if path in replaced else path.open("rb")
            with source, archive.open(entry, "w") as target:
                while chunk := source.read(_CHUNK_BYTES):
                    target.write(chunk)
                    yield pipe.drain()
    yield pipe.drain()
