"""What the routes share, and the threads on which slow work waits its turn."""

from collections.abc import Callable
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Request

from cgsweep.service.config import Config
from cgsweep.service.metrics import Metrics
from cgsweep.service.served import ServedWorkspace
from cgsweep.service.submissions import Submissions

T = TypeVar("T")
_LOCAL_MLFLOW_UI = "http://127.0.0.1:5000"


class Lane:
    """Threads apart from those that answer queries, which slow work therefore cannot use up."""

    def __init__(self, threads: int):
        self._limiter = CapacityLimiter(threads)

    async def run(self, work: Callable[[], T]) -> T:
        return await to_thread.run_sync(work, limiter=self._limiter)


class Context:
    def __init__(self, config: Config, workspace: ServedWorkspace):
        self.config, self.workspace = config, workspace
        self.submissions = Submissions(workspace)
        self.metrics = Metrics(workspace.listing)
        self.checking = Lane(4)
        self.stopping = Lane(32)
        # Matplotlib draws one figure at a time, and a sync with MLflow draws a report too.
        self.drawing = Lane(1)
        self.streams = 0
        self.closing = False
        """Ends the event streams, which would otherwise hold up a restart."""

    @property
    def mlflow_url(self) -> str:
        if self.config.mlflow_url:
            return self.config.mlflow_url.rstrip("/")
        uri = urlsplit(self.workspace.tracking_uri)
        if uri.scheme not in ("http", "https"):
            return _LOCAL_MLFLOW_UI
        return f"{uri.scheme}://{uri.netloc.rpartition('@')[2]}{uri.path.rstrip('/')}"


async def _context(request: Request) -> Context:
    return request.app.state.context


Service = Annotated[Context, Depends(_context)]
