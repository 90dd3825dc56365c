"""The objects that all routes share."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from anyio import CapacityLimiter
from fastapi import Depends, Request

from cgsweep.core.errors import NotFoundError, UnavailableError
from cgsweep.core.records import Comparison
from cgsweep.report.errors.stored import WorstCellSummaries
from cgsweep.service.config import Config
from cgsweep.service.guards.limits import ServedWorkspace
from cgsweep.service.metrics import ServiceMetrics
from cgsweep.service.predictor import Predictor

STALL_SECONDS = 5


class ServiceContext:
    """The workspace that is served, with the service's limits, metrics and threads."""

    def __init__(self, config: Config):
        self.config = config
        self.workspace = ServedWorkspace(config.limits)
        self.store, self.listing = self.workspace.store, self.workspace.listing
        self.metrics = ServiceMetrics()
        self.predictor = Predictor(self.workspace, config.limits.max_models)
        self.worst_cells = WorstCellSummaries(self.store)
        # Slow work has threads of its own, so that it cannot use up those that answer queries.
        self.launch_threads = CapacityLimiter(4)
        self.preview_threads = CapacityLimiter(2)
        self.checksum_threads = CapacityLimiter(2)
        self.control_threads = CapacityLimiter(32)
        # Matplotlib draws one figure at a time, and a sync with MLflow draws a report too.
        self.report_thread = CapacityLimiter(1)
        self.open_streams = 0
        self.closing = False
        """Ends the event streams and the previews, which would otherwise delay a restart."""
        self._launched_at: list[float] = []

    @contextmanager
    def launching(self) -> Iterator[None]:
        """Count a launch as unanswered while the `with` block runs."""
        self._launched_at.append(began := time.monotonic())
        try:
            yield
        finally:
            self._launched_at.remove(began)

    def check_ready(self) -> None:
        """Raise UnavailableError if a launch would not be answered promptly."""
        if self.closing:
            raise UnavailableError("The service is stopping.")
        now = time.monotonic()
        stalled = [each for each in self._launched_at.copy() if now - each > STALL_SECONDS]
        if len(stalled) >= self.launch_threads.total_tokens:
            raise UnavailableError(
                f"Launches have gone unanswered for {now - min(stalled):.0f} s. Check the "
                "database, the data root and the cluster."
            )

    @property
    def mlflow_url(self) -> str:
        """The address of MLflow's UI, without any password."""
        return self.workspace.settings.mlflow_url

    def comparison(self, id: str) -> Comparison:
        if comparison := self.store.comparison(id):
            return comparison
        raise NotFoundError(f"There is no comparison {id[:100]!r}. GET /comparisons lists them.")


async def _context(request: Request) -> ServiceContext:
    return request.app.state.context


Service = Annotated[ServiceContext, Depends(_context)]
