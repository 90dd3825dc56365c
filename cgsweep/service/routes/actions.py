"""Routes that sweeps and comparisons have in common."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import Field

from cgsweep.base_workspace import Status
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Comparison, Sweep
from cgsweep.core.spec import MAX_TRIALS
from cgsweep.service.context import Service
from cgsweep.service.guards.body import Body
from cgsweep.service.routes.downloads import download_model
from cgsweep.service.routes.events import count_stream, stream_events
from cgsweep.service.routes.openapi import PAGED, documented, json_body
from cgsweep.service.routes.paging import paged
from cgsweep.store.listing import Paging

Format = Literal["table", "markdown", "latex", "csv", "html", "json"]
_MEDIA_TYPES: dict[Format, str] = {
    "html": "text/html",
    "json": "application/json",
    "csv": "text/csv",
    "latex": "text/x-tex",
    "markdown": "text/markdown",
    "table": "text/plain",
}
# A report shows names from users' data, so it may neither run scripts nor fetch anything.
_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; sandbox allow-downloads"
)


class ResumeBody(Frozen):
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    """The new total."""


class Deleted(Frozen):
    deleted: str


def routes(kind: str, record: type[Sweep | Comparison], find: Callable[[str], Status]) -> APIRouter:
    """Build the routes under `/{kind}/{id}`. `find` raises NotFoundError for any other id."""
    router = APIRouter(tags=[kind], responses=documented(404))
    one = f"/{kind}/{{id}}"

    def existing_id(id: str) -> str:
        return find(id).id

    found: Any = Depends(existing_id)

    @router.post(f"{one}/cancel", response_model=record)
    async def cancel(service: Service, id: str = found) -> Status:
        """Stop it, waiting up to 30 s. Its trials are kept, and it can be resumed."""
        return await service.control_pool.run(lambda: service.workspace.cancel(id))

    @router.post(f"{one}/interrupt", response_model=record)
    async def interrupt(service: Service, id: str = found) -> Status:
        """Stop it as `cancel` does, but in the state `interrupted`. A client's Ctrl-C does this."""
        return await service.control_pool.run(lambda: service.workspace.stop(id, "interrupted"))

    @router.post(
        f"{one}/resume",
        status_code=202,
        response_model=record,
        responses=documented(409, 413, 415, 429),
        openapi_extra=json_body(ResumeBody.model_json_schema(), {"extend": {"trials": 40}}, False),
    )
    async def resume(service: Service, body: Body, id: str = found) -> Status:
        """Continue after a stop, or extend to a new total of `trials`."""
        trials = ResumeBody.parse(body).trials
        service.policy.check_trials(trials or 0)

        def enqueue() -> Status:
            with service.policy.queue_slot(service.listing):
                return service.workspace.resume(id, trials, detach=True)

        return await service.control_pool.run(enqueue)

    @router.delete(one, responses=documented(409))
    async def delete(
        service: Service,
        mlflow: Annotated[bool, Query(description="Also delete it in MLflow.")] = False,
        id: str = found,
    ) -> Deleted:
        """Remove it, with its models and its logs. It must have stopped."""
        pool = service.report_pool if mlflow else service.control_pool
        await pool.run(lambda: service.workspace.delete(id, mlflow=mlflow))
        return Deleted(deleted=id)

    @router.get(f"{one}/logs", response_model=list[str], responses=PAGED)
    def logs(
        service: Service, request: Request, query: Annotated[Paging, Query()], id: str = found
    ) -> Response:
        """List the lines of the log. A browser gets all of it as plain text."""
        text = service.workspace.logs(id)
        if "text/html" in request.headers.get("accept", ""):
            return PlainTextResponse(text)
        lines = text.splitlines()
        return paged(request, query, query.slice(lines), len(lines))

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
        """Return tables with statistics. The HTML report also has plots."""
        accepted = request.headers.get("accept", "")
        named = (name for name, media_type in _MEDIA_TYPES.items() if media_type in accepted)
        chosen = format or next(named, "markdown")
        text = await service.report_pool.run(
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
        """Download the best model as a ZIP file. A comparison's is the best on validation."""
        return download_model(service.workspace, id)

    @router.get(
        f"{one}/events",
        response_class=EventSourceResponse,
        responses=documented(429),
        dependencies=[Depends(count_stream)],
    )
    async def events(service: Service, id: str = found) -> AsyncIterator[ServerSentEvent]:
        """Stream events: `status` on each change, `trial` when a trial ends, and finally `end`."""
        async for event in stream_events(service, id):
            yield event

    return router
