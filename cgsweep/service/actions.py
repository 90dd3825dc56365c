"""The routes that sweeps and comparisons have alike."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Comparison, Sweep
from cgsweep.service import downloads
from cgsweep.service.bodies import Body, Extension, resume_body
from cgsweep.service.context import Service
from cgsweep.service.errors import documented
from cgsweep.service.events import changes, open_stream
from cgsweep.service.paging import PAGED, Paging, page
from cgsweep.service.served import ServedWorkspace
from cgsweep.workspace import Status

Format = Literal["table", "markdown", "latex", "csv", "html", "json"]
_MEDIA_TYPES: dict[Format, str] = {
    "html": "text/html",
    "json": "application/json",
    "csv": "text/csv",
    "latex": "text/x-tex",
    "markdown": "text/markdown",
    "table": "text/plain",
}
# A report shows names from users' data. Whatever they hold, nothing in it runs or is fetched.
_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; sandbox allow-downloads"
)


class Deleted(Frozen):
    deleted: str


def routes(
    kind: str, record: type[Sweep | Comparison], find: Callable[[ServedWorkspace, str], Status]
) -> APIRouter:
    router = APIRouter(tags=[kind], responses=documented(404))
    one = f"/{kind}/{{id}}"

    def existing(service: Service, id: str) -> str:
        return find(service.workspace, id).id

    found: Any = Depends(existing)

    @router.post(f"{one}/cancel", response_model=record)
    async def cancel(service: Service, id: str = found) -> Status:
        """Stop, and wait up to 30 s for that. The trials stay, and it can be resumed."""
        return await service.stopping.run(lambda: service.workspace.cancel(id))

    @router.post(f"{one}/interrupt", response_model=record)
    async def interrupt(service: Service, id: str = found) -> Status:
        """As `cancel`, but the state becomes `interrupted`. The client's Ctrl-C sends this."""
        return await service.stopping.run(lambda: service.workspace.interrupt(id))

    @router.post(
        f"{one}/resume",
        status_code=202,
        response_model=record,
        responses=documented(409, 413, 415, 429),
        openapi_extra=resume_body(),
    )
    async def resume(service: Service, body: Body, id: str = found) -> Status:
        """Go on after a stop, or extend to a new total of `trials`."""
        workspace, trials = service.workspace, Extension.parse(body).trials
        workspace.check_trials(trials or 0)

        def queued() -> Status:
            with workspace.place_in_queue():
                return workspace.resume(id, trials, detach=True)

        return await service.stopping.run(queued)

    @router.delete(one, responses=documented(409))
    async def delete(
        service: Service,
        mlflow: Annotated[bool, Query(description="Also its runs and its model there.")] = False,
        id: str = found,
    ) -> Deleted:
        """Remove it, with its models and its logs. It must have stopped."""
        lane = service.drawing if mlflow else service.stopping
        await lane.run(lambda: service.workspace.delete(id, mlflow=mlflow))
        return Deleted(deleted=id)

    @router.get(f"{one}/logs", response_model=list[str], responses=PAGED)
    def logs(
        service: Service, request: Request, query: Annotated[Paging, Query()], id: str = found
    ) -> Response:
        """The lines of the log. A browser gets all of it as plain text."""
        text = service.workspace.logs(id)
        if "text/html" in request.headers.get("accept", ""):
            return PlainTextResponse(text)
        lines = text.splitlines()
        return page(request, query, query.of(lines), len(lines))

    @router.get(
        f"{one}/report",
        response_class=Response,
        responses=documented(409) | {200: {"content": {t: {} for t in _MEDIA_TYPES.values()}}},
    )
    async def report(
        service: Service,
        request: Request,
        format: Annotated[
            Format | None, Query(description="Default: what Accept names, else markdown.")
        ] = None,
        beside: Annotated[
            tuple[str, ...], Query(max_length=100, description="More sweeps or comparisons.")
        ] = (),
        id: str = found,
    ) -> Response:
        """Tables with statistics, and in HTML also plots."""
        accepted = request.headers.get("accept", "")
        named = (name for name, media_type in _MEDIA_TYPES.items() if media_type in accepted)
        chosen = format or next(named, "markdown")
        text = await service.drawing.run(
            lambda: service.workspace.report(id, *beside, format=chosen)
        )
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(text, headers=headers, media_type=_MEDIA_TYPES[chosen])

    @router.get(
        f"{one}/model",
        response_class=StreamingResponse,
        responses=documented(409) | {200: {"content": {"application/zip": {}}}},
    )
    def model(service: Service, id: str = found) -> Response:
        """The best model's folder as a ZIP file; of a comparison, the best on validation."""
        return downloads.model(service.workspace, id)

    @router.get(
        f"{one}/events",
        response_class=EventSourceResponse,
        responses=documented(429),
        dependencies=[Depends(open_stream)],
    )
    async def events(service: Service, id: str = found) -> AsyncIterator[ServerSentEvent]:
        """Server-sent events: `status` on each change, `trial` as a sweep's trials end, `end`."""
        async for event in changes(service, id):
            yield event

    return router
