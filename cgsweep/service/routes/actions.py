"""Routes that sweeps and comparisons have in common."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.sse import EventSourceResponse
from pydantic import Field, field_validator

from cgsweep.base_workspace import Status
from cgsweep.core.frozen import Frozen, not_boolean
from cgsweep.core.records import Comparison, Prediction, Sweep
from cgsweep.core.spec import MAX_TRIALS
from cgsweep.service.context import Service
from cgsweep.service.guards.body import Body
from cgsweep.service.routes import predict, streams
from cgsweep.service.routes.openapi import PAGED, documented, json_body
from cgsweep.service.routes.queries import paged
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

    _check_number = field_validator("trials", mode="before")(not_boolean)


class Deleted(Frozen):
    deleted: str


def routes(kind: str, record: type[Sweep | Comparison], find: Callable[[str], Status]) -> APIRouter:
    """Build the routes under `/{kind}/{id}`. `find` raises NotFoundError for any other id."""

    def existing(id: str) -> Status:
        return find(id)

    found: Any = Depends(existing)
    router = APIRouter(
        prefix=f"/{kind}/{{id}}", tags=[kind], responses=documented(404), dependencies=[found]
    )

    @router.get("", response_model=record, name=record.__name__.lower())
    async def status(current: Status = found) -> Status:
        """Return its status."""
        return current

    @router.post("/cancel", response_model=record)
    async def cancel(service: Service, id: str) -> Status:
        """Stop it, waiting up to 30 s. Its trials are kept, and it can be resumed."""
        return await run_sync(service.workspace.cancel, id, limiter=service.control_threads)

    @router.post("/interrupt", response_model=record)
    async def interrupt(service: Service, id: str) -> Status:
        """Stop it as `cancel` does, but in the state `interrupted`. A client's Ctrl-C does this."""
        return await run_sync(service.workspace.interrupt, id, limiter=service.control_threads)

    @router.post(
        "/resume",
        status_code=202,
        response_model=record,
        responses=documented(409, 413, 415, 429),
        openapi_extra=json_body(ResumeBody.model_json_schema(), {"extend": {"trials": 40}}, False),
    )
    async def resume(service: Service, body: Body, id: str) -> Status:
        """Continue after a stop, or extend to a new total of `trials`."""
        enqueue = partial(service.workspace.resume, id, ResumeBody.parse(body).trials, detach=True)
        return await run_sync(enqueue, limiter=service.control_threads)

    @router.delete("", responses=documented(409))
    async def delete(
        service: Service,
        id: str,
        mlflow: Annotated[bool, Query(description="Also delete it in MLflow.")] = False,
    ) -> Deleted:
        """Remove it, with its models and its logs. It must have stopped."""
        threads = service.report_thread if mlflow else service.control_threads
        await run_sync(partial(service.workspace.delete, id, mlflow=mlflow), limiter=threads)
        return Deleted(deleted=id)

    @router.get("/logs", response_model=list[str], responses=PAGED)
    def logs(
        service: Service, request: Request, query: Annotated[Paging, Query()], id: str
    ) -> Response:
        """List the lines of the log. A browser gets all of it as plain text."""
        text = service.workspace.logs(id)
        if "text/html" in request.headers.get("accept", ""):
            return PlainTextResponse(text)
        lines = text.splitlines()
        return paged(request, query, query.slice(lines), len(lines))

    @router.get(
        "/report",
        response_class=Response,
        responses=documented(409) | {200: {"content": {t: {} for t in _MEDIA_TYPES.values()}}},
    )
    async def report(
        service: Service,
        request: Request,
        id: str,
        format: Annotated[
            Format | None, Query(description="Default: what Accept names, else markdown.")
        ] = None,
        beside: Annotated[
            tuple[str, ...], Query(max_length=100, description="More sweeps or comparisons.")
        ] = (),
        thumbnails: Annotated[bool, Query(description="Show mistakes' images or texts.")] = True,
    ) -> Response:
        """Return tables with statistics. The HTML report also has plots."""
        accepted = request.headers.get("accept", "")
        named = (name for name, media_type in _MEDIA_TYPES.items() if media_type in accepted)
        chosen = format or next(named, "markdown")
        render = partial(
            service.workspace.report, id, *beside, format=chosen, thumbnails=thumbnails
        )
        text = await run_sync(render, limiter=service.report_thread)
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return Response(text, headers=headers, media_type=_MEDIA_TYPES[chosen])

    router.add_api_route(
        "/model",
        streams.model,
        response_class=StreamingResponse,
        responses=documented(409) | {200: {"content": {"application/zip": {}}}},
    )
    router.add_api_route(
        "/predict",
        predict.predict,
        methods=["POST"],
        response_model=list[Prediction],
        responses=documented(409, 413, 415, 429),
        openapi_extra=predict.request_body(),
    )
    router.add_api_route(
        "/events",
        streams.events,
        response_class=EventSourceResponse,
        responses=documented(429),
        dependencies=[Depends(streams.count_stream)],
    )
    return router
