"""Routes that read lists, trials and results."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import urlencode

from anyio.to_thread import run_sync
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic_core import to_json

from cgsweep.core.errors import ConflictError
from cgsweep.core.records import Best, Comparison, Plan, Point, Sweep
from cgsweep.service.context import Service, ServiceContext
from cgsweep.service.mlflow_link import mlflow_answers
from cgsweep.service.routes.openapi import PAGED, documented
from cgsweep.store.listing import ComparisonQuery, Paging, SweepQuery, TrialQuery
from cgsweep.store.trial_states import ReportedTrial
from cgsweep.sweep.mlflow_sync import open_mirror

sweeps = APIRouter(tags=["sweeps"], responses=documented(404))
comparisons = APIRouter(tags=["comparisons"], responses=documented(404))


class MemberTrial(ReportedTrial):
    sweep: str


class TimedPoint(Point):
    trial: int
    at: float
    """When it was recorded, in Unix seconds."""


def paged(request: Request, paging: Paging, items: Sequence[Any], total: int) -> Response:
    """Return one page as a plain list. The total and the next page's link go in headers."""
    headers = {"X-Total-Count": str(total)}
    if (after := paging.offset + paging.limit) < total:
        kept = [pair for pair in request.query_params.multi_items() if pair[0] != "offset"]
        link = f"{request.scope['path']}?{urlencode([*kept, ('offset', after)])}"
        headers["Link"] = f'<{link}>; rel="next"'
    return Response(to_json(items), headers=headers, media_type="application/json")


@sweeps.get("/sweeps", response_model=list[Sweep], responses=PAGED)
def list_sweeps(
    service: Service, request: Request, query: Annotated[SweepQuery, Query()]
) -> Response:
    """List the sweeps, newest first. A repeated filter matches any of its values."""
    ids = service.comparison(query.comparison).sweeps if query.comparison else ()
    return paged(request, query, *service.listing.sweeps(query, ids))


@sweeps.get("/sweeps/{id}/trials", response_model=list[ReportedTrial], responses=PAGED)
def trials(
    service: Service, request: Request, id: str, query: Annotated[TrialQuery, Query()]
) -> Response:
    """List a sweep's trials with their validation scores."""
    found, total = service.listing.trials(query, [id])
    return paged(request, query, [trial for _, trial in found], total)


@sweeps.get("/sweeps/{id}/best", responses=documented(409))
def best(service: Service, id: str) -> Best:
    """Return the winning setting, its test scores and its model's address in MLflow."""
    return service.store.best(id)


@sweeps.get("/sweeps/{id}/plan", responses=documented(409))
def plan(service: Service, id: str) -> Plan:
    """Return the resolved search space, the backbone and the data's fingerprint."""
    return service.store.plan(id)


@sweeps.get("/sweeps/{id}/curves")
def curves(service: Service, id: str) -> list[TimedPoint]:
    """List the validation scores recorded during each trial."""
    return [
        TimedPoint(trial=trial, at=at, **point.fields())
        for trial, curve in service.store.curves(id).items()
        for point, at in curve
    ]


@sweeps.get(
    "/sweeps/{id}/mlflow",
    status_code=307,
    response_class=RedirectResponse,
    responses=documented(409),
)
async def mlflow_run(service: Service, request: Request, id: str) -> str:
    """Redirect to the sweep's run in MLflow's UI."""
    experiment, run = await run_sync(_find_run, service, id, limiter=service.report_thread)
    if not await run_sync(mlflow_answers, service, request):
        raise ConflictError(
            "MLflow's UI cannot be reached from here. Run `cgsweep ui` on the service's machine "
            "and browse there, or set CGSWEEP_MLFLOW_URL to where it is."
        )
    return f"{service.mlflow_url}/#/experiments/{experiment}/runs/{run}"


def _find_run(service: ServiceContext, id: str) -> tuple[str, str]:
    service.store.sweep(id)  # Raises for an unknown id.
    settings = service.store.settings
    if settings.remote_tracking_uri or settings.tracking_database.exists():
        with open_mirror(service.store, id) as mirror:
            if found := mirror.parent_run():
                return found
    raise ConflictError(
        f"{id} has no run in MLflow yet. Wait until it has started, or run `cgsweep sync {id}`."
    )


@comparisons.get("/comparisons", response_model=list[Comparison], responses=PAGED)
def list_comparisons(
    service: Service, request: Request, query: Annotated[ComparisonQuery, Query()]
) -> Response:
    """List the comparisons, newest first."""
    return paged(request, query, *service.listing.comparisons(query))


@comparisons.get("/comparisons/{id}/trials", response_model=list[MemberTrial], responses=PAGED)
def member_trials(
    service: Service, request: Request, id: str, query: Annotated[TrialQuery, Query()]
) -> Response:
    """List the trials of all its sweeps, each with its sweep's id."""
    found, total = service.listing.trials(query, service.comparison(id).sweeps)
    rows = [MemberTrial(sweep=sweep, **trial.fields()) for sweep, trial in found]
    return paged(request, query, rows, total)


@comparisons.get("/comparisons/{id}/best")
def member_bests(service: Service, id: str) -> list[Best]:
    """List the result of each sweep that has selected a model."""
    found = []
    for each in service.comparison(id).sweeps:
        with suppress(ConflictError):
            found.append(service.store.best(each))
    return found
