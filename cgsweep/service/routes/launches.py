"""Routes that check a spec, and then start it, once for each idempotency key, or show its plan."""

import hashlib
import re
import threading
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakValueDictionary

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import Field

from cgsweep.base_workspace import AnySpec, ComparisonSpec, Status
from cgsweep.core.errors import ConflictError, InputError, NotFoundError
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Comparison, Preview, Sweep
from cgsweep.core.spec import SweepSpec
from cgsweep.service.context import Service, ServiceContext
from cgsweep.service.guards.body import Body
from cgsweep.service.routes.openapi import ACCEPTED, comparison_body, documented, sweep_body
from cgsweep.service.routes.slow_work import while_wanted
from cgsweep.store.queue import Queue
from cgsweep.system.digests import digest_json

sweeps = APIRouter(tags=["sweeps"], responses=documented(409, 413, 415))
comparisons = APIRouter(tags=["comparisons"], responses=documented(409, 413, 415))
_KEY_HEADER = Header(
    alias="Idempotency-Key",
    pattern=r"^[ -~]{1,200}$",
    description="The same key and body again return the first answer's sweep.",
)
# Requests with the same key take turns.
_LOCKS: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_LOCKS_LOCK = threading.Lock()


@dataclass
class Submission:
    """A request that queues new work, at most once for each key. FastAPI fills in the fields."""

    service: Service
    body: Body
    response: Response
    key: Annotated[str | None, _KEY_HEADER] = None

    async def start(self, kind: str, spec: AnySpec) -> Status:
        threads = self.service.launch_threads
        with self.service.launching():
            status = await run_sync(self._start_once, kind, spec, limiter=threads)
        self.response.headers["Location"] = f"/{kind}/{status.id}"
        return status

    def _start_once(self, kind: str, spec: AnySpec) -> Status:
        workspace = self.service.workspace
        if self.key is None:
            return workspace.submit(spec)
        digest = digest_json([kind, self.body])
        with _LOCKS_LOCK:
            lock = _LOCKS.setdefault(self.key, threading.Lock())
        with lock:
            if earlier := self._find(self.key, digest):
                self.response.headers["Idempotent-Replayed"] = "true"
                return earlier
            if self.body.get("name") is None:
                spec = _named(spec, self.key)
            status = workspace.submit(spec)
            Queue(workspace.store.database).record_submission(self.key, digest, status.id)
            return status

    def _find(self, key: str, digest: str) -> Status | None:
        """Return what the key started, if that still exists. `digest` identifies the request."""
        row = self.service.store.submission(key)
        if row is None:
            return None
        try:
            status = self.service.workspace.status(row.name)
        except NotFoundError:
            return None
        if status.created_at.timestamp() > row.created_at:  # Another sweep has reused the name.
            return None
        if row.digest != digest:
            raise ConflictError(
                f"This Idempotency-Key came with another request, which started {row.name}. "
                "Send a new key with each new request."
            )
        return status


@sweeps.post(
    "/sweeps", status_code=202, response_model=Sweep, responses=ACCEPTED, openapi_extra=sweep_body()
)
async def launch(body: Body, submission: Annotated[Submission, Depends()]) -> Status:
    """Check a spec and queue its sweep. Checks that take long are left to its driver."""
    return await submission.start("sweeps", SweepSpec.parse(body))


@comparisons.post(
    "/comparisons",
    status_code=202,
    response_model=Comparison,
    responses=ACCEPTED,
    openapi_extra=comparison_body(),
)
async def compare(body: Body, submission: Annotated[Submission, Depends()]) -> Status:
    """Start one sweep for each of `methods`, or the sweeps of a paper's `table`."""
    return await submission.start("comparisons", _comparison_spec(body))


@sweeps.post("/previews/sweep", responses=documented(429), openapi_extra=sweep_body())
async def preview(service: Service, body: Body, request: Request) -> Preview:
    """Check a spec and show its plan, as `--dry-run` does."""
    return await _dry_run(service, SweepSpec.parse(body), request)


@comparisons.post(
    "/previews/comparison", responses=documented(429), openapi_extra=comparison_body()
)
async def preview_comparison(service: Service, body: Body, request: Request) -> Any:
    """Return a list with each sweep's plan, or the outline of a `table`, as `--dry-run` does."""
    return await _dry_run(service, _comparison_spec(body), request)


async def _dry_run(service: ServiceContext, spec: AnySpec, request: Request) -> Any:
    work = partial(service.workspace.dry_run, spec)
    return await while_wanted(request, work, service.preview_threads, "dry runs")


class _ComparisonBody(Frozen, extra="ignore"):
    methods: tuple[str, ...] = Field((), max_length=100)
    table: str | None = None


def _comparison_spec(body: dict[str, Any]) -> ComparisonSpec:
    parsed = _ComparisonBody.parse(body)
    options = {name: value for name, value in body.items() if name != "table"}
    if parsed.table is not None:  # Then `methods` is an option that selects rows.
        return ComparisonSpec(options, table=parsed.table)
    if not parsed.methods:
        raise InputError(
            'Name the methods to compare, as in {"methods": ["cfa", "crm"], "dataset": '
            '"digits"}, or a "table" to reproduce.'
        )
    del options["methods"]
    return ComparisonSpec(options, parsed.methods)


def _named(spec: AnySpec, key: str) -> AnySpec:
    """Name the work after its key.

    The same name and spec are the same sweep, so a service that dies before it has recorded the
    key still starts no second sweep.
    """

    def name(title: str) -> str:
        stem = "-".join(re.findall("[a-z0-9]+", title.lower()))[:45].strip("-")
        return f"{stem or 'sweep'}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"

    if isinstance(spec, SweepSpec):
        return spec.but(name=name(f"{spec.method} {Path(spec.dataset).stem}"))
    title = spec.table or f"compare {Path(str(spec.options.get('dataset'))).stem}"
    return replace(spec, options={**spec.options, "name": name(title)})
