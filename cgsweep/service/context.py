"""The objects that all routes share."""

from collections.abc import Callable
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request

from cgsweep.core.errors import NotFoundError
from cgsweep.core.records import Comparison
from cgsweep.service.config import Config
from cgsweep.service.guards.limits import ServicePolicy
from cgsweep.service.idempotency import IdempotencyKeys
from cgsweep.service.metrics import ServiceMetrics
from cgsweep.store.listing import Listing
from cgsweep.workspace import Workspace

T = TypeVar("T")
_LOCAL_MLFLOW_UI = "http://127.0.0.1:5000"


class ThreadPool:
    """Threads for one kind of slow work, so that it cannot use up those that answer queries."""

    def __init__(self, threads: int):
        self._limiter = CapacityLimiter(threads)

    async def run(self, work: Callable[[], T]) -> T:
        return await to_thread.run_sync(work, limiter=self._limiter)


class ServiceContext:
    """The workspace that is served, with the service's limits, metrics and threads."""

    def __init__(self, config: Config):
        self.config = config
        self.policy = ServicePolicy(config.limits)
        self.workspace = Workspace(policy=self.policy)
        self.store = self.workspace.store
        self.listing = Listing(self.store)
        self.idempotency = IdempotencyKeys(self.workspace)
        self.metrics = ServiceMetrics()
        self.launch_pool = ThreadPool(4)
        self.control_pool = ThreadPool(32)
        # Matplotlib draws one figure at a time, and a sync with MLflow draws a report too.
        self.report_pool = ThreadPool(1)
        self.open_streams = 0
        self.closing = False
        """Ends the event streams, which would otherwise delay a restart."""

    @property
    def mlflow_url(self) -> str:
        """The address of MLflow's UI, without any password."""
        if self.config.mlflow_url:
            return self.config.mlflow_url.rstrip("/")
        uri = urlsplit(self.workspace.tracking_uri)
        if uri.scheme not in ("http", "https"):
            return _LOCAL_MLFLOW_UI
        return f"{uri.scheme}://{uri.netloc.rpartition('@')[2]}{uri.path.rstrip('/')}"

    def comparison(self, id: str) -> Comparison:
        if comparison := self.store.comparison(id):
            return comparison
        raise NotFoundError(f"There is no comparison {id[:100]!r}. GET /comparisons lists them.")


async def _context(request: Request) -> ServiceContext:
    return request.app.state.context


Service = Annotated[ServiceContext, Depends(_context)]
