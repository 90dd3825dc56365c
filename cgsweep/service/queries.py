"""Routes that read lists, trials and results."""

from contextlib import suppress
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from cgsweep.core.errors import ConflictError
from cgsweep.core.records import Best, Comparison, Plan, Point, Sweep, Trial
from cgsweep.service.context import Service
from cgsweep.service.errors import documented
from cgsweep.service.paging import PAGED, ComparisonQuery, SweepQuery, TrialQuery, page

sweeps = APIRouter(tags=["sweeps"], responses=documented(404))
comparisons = APIRouter(tags=["comparisons"], responses=documented(404))


class MemberTrial(Trial):
    sweep: str


class TimedPoint(Point):
    trial: int
    at: float
    """When it was recorded, in Unix seconds."""


@sweeps.get("/sweeps", response_model=list[Sweep], responses=PAGED)
def list_sweeps(
    service: Service, request: Request, query: Annotated[SweepQuery, Query()]
) -> Response:
    """Newest first. A filter can be repeated, and then matches any of its values."""
    workspace = service.workspace
    ids = workspace.comparison(query.comparison).sweeps if query.comparison else None
    found = workspace.listing.sweeps(query.window, query.state, query.method, query.dataset, ids)
    return page(request, query, *found)


@sweeps.get("/sweeps/{id}")
def sweep(service: Service, id: str) -> Sweep:
    """How far a sweep is."""
    return service.workspace.store.sweep(id)


@sweeps.get("/sweeps/{id}/trials", response_model=list[Trial], responses=PAGED)
def trials(
    service: Service, request: Request, id: str, query: Annotated[TrialQuery, Query()]
) -> Response:
    """A sweep's trials with their validation scores."""
    listing = service.workspace.listing
    found, total = listing.trials([id], query.window, query.state, query.phase, query.first)
    return page(request, query, [trial for _, trial in found], total)


@sweeps.get("/sweeps/{id}/best", responses=documented(409))
def best(service: Service, id: str) -> Best:
    """The winning setting, its test scores and its model's address in MLflow."""
    return service.workspace.best(id)


@sweeps.get("/sweeps/{id}/plan")
def plan(service: Service, id: str) -> Plan:
    """What the spec resolved to: the search space, the backbone and the data's fingerprint."""
    return service.workspace.store.plan(id)


@sweeps.get("/sweeps/{id}/curves")
def curves(service: Service, id: str) -> list[TimedPoint]:
    """The validation scores part of the way through each trial."""
    return [
        TimedPoint(trial=trial, at=at, **point.fields())
        for trial, curve in service.workspace.store.curves(id).items()
        for point, at in curve
    ]


@sweeps.get(
    "/sweeps/{id}/mlflow",
    status_code=307,
    response_class=RedirectResponse,
    responses=documented(409),
)
async def mlflow_run(service: Service, id: str) -> str:
    """Redirects to the sweep's run in MLflow's UI."""
    experiment, run = await service.drawing.run(lambda: service.workspace.mlflow_run(id))
    return f"{service.mlflow_url}/#/experiments/{experiment}/runs/{run}"


@comparisons.get("/comparisons", response_model=list[Comparison], responses=PAGED)
def list_comparisons(
    service: Service, request: Request, query: Annotated[ComparisonQuery, Query()]
) -> Response:
    """Newest first."""
    found = [c for c in service.workspace.comparisons() if c.state in (query.state or [c.state])]
    found.sort(key=attrgetter(query.sort.removeprefix("-")), reverse=query.sort.startswith("-"))
    return page(request, query, query.of(found), len(found))


@comparisons.get("/comparisons/{id}")
def comparison(service: Service, id: str) -> Comparison:
    """How far a comparison is."""
    return service.workspace.comparison(id)


@comparisons.get("/comparisons/{id}/trials", response_model=list[MemberTrial], responses=PAGED)
def member_trials(
    service: Service, request: Request, id: str, query: Annotated[TrialQuery, Query()]
) -> Response:
    """The trials of all its sweeps, each with its sweep's id."""
    ids, listing = service.workspace.comparison(id).sweeps, service.workspace.listing
    found, total = listing.trials(ids, query.window, query.state, query.phase, query.first)
    rows = [MemberTrial(sweep=sweep, **trial.fields()) for sweep, trial in found]
    return page(request, query, rows, total)


@comparisons.get("/comparisons/{id}/best")
def member_bests(service: Service, id: str) -> list[Best]:
    """The result of each sweep that has selected a model."""
    found = []
    for each in service.workspace.comparison(id).sweeps:
        with suppress(ConflictError):
            found.append(service.workspace.best(each))
    return found
