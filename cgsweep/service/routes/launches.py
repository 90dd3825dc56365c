"""Routes that check a spec, and then start it or show its plan."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Response
from pydantic import Field

from cgsweep.base_workspace import Status
from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Comparison, Preview, Sweep
from cgsweep.core.spec import SweepSpec
from cgsweep.service.context import Service
from cgsweep.service.guards.body import Body
from cgsweep.service.idempotency import name_for_key
from cgsweep.service.routes.openapi import ACCEPTED, comparison_body, documented, sweep_body
from cgsweep.system.digests import digest_json

router = APIRouter(responses=documented(409, 413, 415))
Start = Callable[[dict[str, Any]], Status]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        pattern=r"^[ -~]{1,200}$",
        description="The same key and body again return the first answer's sweep.",
    ),
]


class Submission:
    """A request that queues new work, at most once for each idempotency key."""

    def __init__(
        self, service: Service, body: Body, response: Response, key: IdempotencyKey = None
    ):
        self._service, self._body, self._response, self._key = service, body, response, key

    async def submit(self, kind: str, title: str, start: Start) -> Status:
        """Call `start` with the body. If a name must be generated, it starts with `title`."""
        status = await self._service.launch_pool.run(lambda: self._once(kind, title, start))
        self._response.headers["Location"] = f"/{kind}/{status.id}"
        return status

    def _once(self, kind: str, title: str, start: Start) -> Status:
        body, key, keys = self._body, self._key, self._service.idempotency
        if key is None:
            return self._enqueue(start, body)
        digest = digest_json([kind, body])
        with keys.lock(key):
            if earlier := keys.find(key, digest):
                self._response.headers["Idempotent-Replayed"] = "true"
                return earlier
            if body.get("name") is None:
                body = body | {"name": name_for_key(key, title)}
            status = self._enqueue(start, body)
            keys.record(key, digest, status)
            return status

    def _enqueue(self, start: Start, body: dict[str, Any]) -> Status:
        with self._service.policy.queue_slot(self._service.listing):
            return start(body)


class ComparisonTarget(Frozen):
    """The part of a comparison's body that says what to compare."""

    methods: tuple[str, ...] = Field((), max_length=100)
    table: str | None = None

    @classmethod
    def of(cls, body: dict[str, Any]) -> "ComparisonTarget":
        target = cls.parse({name: body[name] for name in cls.model_fields if name in body})
        if target.table is None and not target.methods:
            raise InputError(
                'Name the methods to compare, as in {"methods": ["cfa", "crm"], "dataset": '
                '"digits"}, or a "table" to reproduce.'
            )
        return target

    def options(self, body: dict[str, Any]) -> dict[str, Any]:
        """Return the rest of the body. For a table, `methods` is an option that selects rows."""
        own = ("table", "methods") if self.table is None else ("table",)
        return {name: value for name, value in body.items() if name not in own}


@router.post(
    "/sweeps",
    status_code=202,
    response_model=Sweep,
    responses=ACCEPTED,
    openapi_extra=sweep_body(),
    tags=["sweeps"],
)
async def launch(service: Service, body: Body, request: Annotated[Submission, Depends()]) -> Status:
    """Check a spec, its data and its backbone, and start the sweep."""
    spec = SweepSpec.parse(body)
    service.policy.check_trials(spec.trials)
    title = f"{spec.method} {Path(spec.dataset).stem}"
    return await request.submit(
        "sweeps", title, lambda named: service.workspace.launch(named, detach=True)
    )


@router.post(
    "/comparisons",
    status_code=202,
    response_model=Comparison,
    responses=ACCEPTED,
    openapi_extra=comparison_body(),
    tags=["comparisons"],
)
async def compare(
    service: Service, body: Body, request: Annotated[Submission, Depends()]
) -> Status:
    """Start one sweep for each of `methods`, or the sweeps of a paper's `table`."""
    target, workspace = ComparisonTarget.of(body), service.workspace

    def start(named: dict[str, Any]) -> Status:
        if target.table is None:
            return workspace.compare(target.methods, target.options(named), detach=True)
        return workspace.reproduce(target.table, target.options(named), detach=True)

    title = target.table or f"compare {Path(str(body.get('dataset'))).stem}"
    return await request.submit("comparisons", title, start)


@router.post("/previews/sweep", openapi_extra=sweep_body(), tags=["sweeps"])
async def preview(service: Service, body: Body) -> Preview:
    """Check a spec and show its plan, as `--dry-run` does."""
    spec = SweepSpec.parse(body)
    service.policy.check_trials(spec.trials)
    return await service.launch_pool.run(lambda: service.workspace.preview(spec))


@router.post(
    "/previews/comparison",
    response_model=None,
    openapi_extra=comparison_body(),
    tags=["comparisons"],
)
async def preview_comparison(service: Service, body: Body) -> Any:
    """Return a list with each sweep's plan, or the outline of a `table`, as `--dry-run` does."""
    target, workspace = ComparisonTarget.of(body), service.workspace

    def plan() -> Any:
        if target.table is None:
            return workspace.preview_comparison(target.methods, target.options(body))
        return workspace.preview_reproduction(target.table, target.options(body))

    return await service.launch_pool.run(plan)
