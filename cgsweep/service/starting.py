"""Routes that check a spec, and start it or show its plan."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Header, Response

from cgsweep.core.errors import InputError
from cgsweep.core.records import Comparison, Preview, Sweep
from cgsweep.core.spec import SweepSpec
from cgsweep.service.bodies import Body, Choice, comparison_body, sweep_body
from cgsweep.service.context import Context, Service
from cgsweep.service.errors import documented
from cgsweep.workspace import Status

router = APIRouter(responses=documented(409, 413, 415))
_ACCEPTED: dict[int | str, dict[str, Any]] = documented(429) | {
    202: {
        "description": "Checked and queued.",
        "headers": {"Location": {"schema": {"type": "string"}}},
    }
}
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[ -~]{1,200}$",
        description="The same key and body again return the first answer's sweep.",
    ),
]


@router.post(
    "/sweeps",
    status_code=202,
    response_model=Sweep,
    responses=_ACCEPTED,
    openapi_extra=sweep_body(),
    tags=["sweeps"],
)
async def launch(service: Service, body: Body, response: Response, key: Key = None) -> Status:
    """Check a spec, its data and its backbone, and start the sweep."""
    spec, workspace = SweepSpec.parse(body), service.workspace
    workspace.check_trials(spec.trials)

    def start(named: Mapping[str, Any]) -> Status:
        return workspace.launch(named, detach=True)

    words = spec.method, Path(spec.dataset).stem
    return await _submit(service, response, key, "sweeps", body, words, start)


@router.post(
    "/comparisons",
    status_code=202,
    response_model=Comparison,
    responses=_ACCEPTED,
    openapi_extra=comparison_body(),
    tags=["comparisons"],
)
async def compare(service: Service, body: Body, response: Response, key: Key = None) -> Status:
    """Start one sweep for each of `methods`, or the sweeps of a paper's `table`."""
    choice, workspace = _choice(body), service.workspace

    def start(named: Mapping[str, Any]) -> Status:
        options = _options(named, choice)
        if choice.table is None:
            return workspace.compare(choice.methods, options, detach=True)
        workspace.check_table_options(options)
        return workspace.reproduce(choice.table, options, detach=True)

    dataset = Path(str(body.get("dataset"))).stem
    words = ("compare", dataset) if choice.table is None else (choice.table,)
    return await _submit(service, response, key, "comparisons", body, words, start)


@router.post("/previews/sweep", openapi_extra=sweep_body(), tags=["sweeps"])
async def preview(service: Service, body: Body) -> Preview:
    """Check a spec and show its plan, as `--dry-run` does."""
    spec = SweepSpec.parse(body)
    service.workspace.check_trials(spec.trials)
    return await service.checking.run(lambda: service.workspace.preview(spec))


@router.post(
    "/previews/comparison",
    response_model=None,
    openapi_extra=comparison_body(),
    tags=["comparisons"],
)
async def preview_comparison(service: Service, body: Body) -> Any:
    """As `--dry-run` does: a list with each sweep's plan, or the outline of a `table`."""
    choice, workspace = _choice(body), service.workspace
    options = _options(body, choice)

    def plan() -> Any:
        if choice.table is None:
            return workspace.preview_comparison(choice.methods, options)
        workspace.check_table_options(options)
        return workspace.preview_reproduction(choice.table, options)

    return await service.checking.run(plan)


async def _submit(
    service: Context,
    response: Response,
    key: str | None,
    kind: str,
    body: Mapping[str, Any],
    words: tuple[str, ...],
    start: Callable[[Mapping[str, Any]], Status],
) -> Status:
    def queued(named: Mapping[str, Any]) -> Status:
        with service.workspace.place_in_queue():
            return start(named)

    status, replayed = await service.checking.run(
        lambda: service.submissions.once(key, kind, body, words, queued)
    )
    response.headers["Location"] = f"/{kind}/{status.id}"
    if replayed:
        response.headers["Idempotent-Replayed"] = "true"
    return status


def _choice(body: Mapping[str, Any]) -> Choice:
    choice = Choice.parse({name: body[name] for name in Choice.model_fields if name in body})
    if choice.table is None and not choice.methods:
        raise InputError(
            'Name the methods to compare, as in {"methods": ["cfa", "crm"], "dataset": "digits"}, '
            'or a "table" to reproduce.'
        )
    return choice


def _options(body: Mapping[str, Any], choice: Choice) -> dict[str, Any]:
    """For a table, `methods` is one of the options that narrow it."""
    own = ("table", "methods") if choice.table is None else ("table",)
    return {name: value for name, value in body.items() if name not in own}
