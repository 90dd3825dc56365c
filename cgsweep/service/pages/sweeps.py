"""The list of sweeps, and the page of a sweep or a comparison with the forms that control it."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal

from anyio.to_thread import run_sync
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from cgsweep.base_workspace import Status
from cgsweep.core.errors import CgsweepError, ConflictError, InputError
from cgsweep.core.metrics import METRICS
from cgsweep.core.records import Best, Comparison, Sweep
from cgsweep.report.launch_command import dump_yaml
from cgsweep.service.context import Service, ServiceContext
from cgsweep.service.errors import status_of
from cgsweep.service.guards.body import Form
from cgsweep.service.mlflow_link import mlflow_answers
from cgsweep.service.pages.charts import score_history, training_curves
from cgsweep.service.pages.leaderboard import Leaderboard
from cgsweep.service.pages.rendering import redirect, render
from cgsweep.service.routes.actions import ResumeBody
from cgsweep.store.listing import SweepQuery
from cgsweep.system.formatting import BLEND_LABELS

router = APIRouter(tags=["service"], default_response_class=HTMLResponse)
Kind = Literal["sweeps", "comparisons"]
_ROWS = 50
_LOG_LINES = 200


@router.get("/")
def overview(
    service: Service, request: Request, page: Annotated[int, Query(ge=1, le=10**6)] = 1
) -> HTMLResponse:
    """Show the sweeps and their progress, for a browser."""
    first = (page - 1) * _ROWS
    sweeps, total = service.listing.sweeps(SweepQuery(offset=first, limit=_ROWS))
    shown = {sweep.id for sweep in sweeps}
    return render(
        request,
        "overview.html",
        sweeps=sweeps,
        with_results=_with_results(service, sweeps),
        comparisons=service.store.comparisons(
            having=lambda ids: not shown.isdisjoint(ids) if ids else page == 1
        ),
        counts=service.listing.sweep_counts(),
        page=page,
        first=first,
        total=total,
    )


@router.get("/page/{kind}/{id}", include_in_schema=False)
def show(service: Service, request: Request, kind: Kind, id: str) -> Response:
    return _page(service, request, _find(service, kind, id))


@router.post("/page/{kind}/{id}", include_in_schema=False)
async def control(service: Service, request: Request, kind: Kind, id: str, form: Form) -> Response:
    status, workspace = await run_sync(_find, service, kind, id), service.workspace
    then = f"page/{kind}/{id}"
    try:
        match form.get("action"):
            case "cancel":
                action: Any = partial(workspace.cancel, id)
            case "resume":
                trials = ResumeBody.parse({"trials": form.get("trials")}).trials
                action = partial(workspace.resume, id, trials, detach=True)
            case "delete":
                action, then = partial(workspace.delete, id), ""
            case _:
                raise InputError("The form names no action. Load its page again.")
        await run_sync(action, limiter=service.control_threads)
    except CgsweepError as error:
        return await run_sync(_page, service, request, status, error)
    return redirect(request, then)


def _find(service: ServiceContext, kind: Kind, id: str) -> Status:
    return service.store.sweep(id) if kind == "sweeps" else service.comparison(id)


def _page(
    service: ServiceContext, request: Request, status: Status, error: CgsweepError | None = None
) -> Response:
    if isinstance(status, Comparison):
        template, values = "comparison.html", _comparison_values(service, status)
    else:
        template, values = "sweep.html", _sweep_values(service, request, status)
    code, problem = (status_of(error), str(error)) if error else (200, None)
    return render(request, template, code, problem=problem, **values)


def _comparison_values(service: ServiceContext, comparison: Comparison) -> dict[str, Any]:
    sweeps, preferred = service.store.sweeps(comparison.sweeps)[::-1], None
    if comparison.state == "finished":
        with suppress(ConflictError):  # Sweeps on different data have no one model.
            preferred = service.workspace.preferred(comparison.id)
    return {
        "comparison": comparison,
        "sweeps": sweeps,
        "with_results": _with_results(service, sweeps),
        "preferred": preferred,
    }


def _sweep_values(service: ServiceContext, request: Request, sweep: Sweep) -> dict[str, Any]:
    store, id = service.store, sweep.id
    best = store.best(id) if _with_results(service, [sweep]) else None
    board = Leaderboard(sweep, store.trials(id), best)
    stored = store.curves(id, training=True, only=[trial.number for trial in board.charted])
    curves = {number: [point for point, _ in curve] for number, curve in stored.items()}
    history = score_history(board.scored, sweep.objective, board.best)
    charts = training_curves(board.charted, curves, sweep.objective, board.best)
    return {
        "sweep": sweep,
        "best": best,
        "worst_cell": service.worst_cells.of(id) if best else (),
        "test_splits": _test_splits(best) if best else {},
        "metrics": METRICS,
        "blends": BLEND_LABELS,
        "board": board,
        "shows_all": request.query_params.get("trials") == "all",
        "charts": [history, *charts] if history else charts,
        "log": store.log([id], _LOG_LINES).splitlines()[-_LOG_LINES:],
        "spec": dump_yaml(sweep.spec.given()),
        "mlflow_answers": bool(best and best.tracking_uri) and mlflow_answers(service, request),
    }


def _with_results(service: ServiceContext, sweeps: Sequence[Sweep]) -> set[str]:
    """Return the ids of those that have a model. An extended sweep keeps its earlier one."""
    return {
        sweep.id
        for sweep in sweeps
        if sweep.state == "finished"
        or (sweep.best_value is not None and service.store.tested_selection(sweep.id))
    }


def _test_splits(best: Best) -> dict[str, str]:
    """Return the heading of each column of test scores, by its split."""
    sides = {"id_test": "Seen cells (ID)", "ood_test": "Unseen cells (OOD)"}
    found = {split: name for split, name in sides.items() if f"{split}/accuracy" in best.test}
    if len(found) == 1:  # The same rows, but only `test` has the metrics over the grid.
        return {"test": found.popitem()[1]}
    return found | {"test": "Both"}
