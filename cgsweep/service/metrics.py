"""Prometheus metrics, and the log line of each request that changes something or fails."""

import logging
from http import HTTPMethod
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.types import Scope

from cgsweep.core.records import State
from cgsweep.store.listing import Listing
from cgsweep.store.trial_states import ReportedState

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)
_log = logging.getLogger(__name__)


class ServiceMetrics:
    """The service's Prometheus metrics."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ["method", "route"]
        self._requests = Counter(
            "cgsweep_requests", "Requests answered.", [*labels, "status"], registry=registry
        )
        self._seconds = Histogram(
            "cgsweep_request_seconds",
            "Time until an answer starts.",
            labels,
            buckets=_BUCKETS,
            registry=registry,
        )
        self.relaunches = Counter("cgsweep_relaunches", "Dead drivers replaced.", registry=registry)
        self._sweeps = Gauge("cgsweep_sweeps", "Stored sweeps.", ["state"], registry=registry)
        self._trials = Gauge("cgsweep_trials", "Stored trials.", ["state"], registry=registry)
        ProcessCollector(registry=registry)

    def render(self, listing: Listing) -> bytes:
        """Count the stored sweeps and trials, and return all metrics in Prometheus's format."""
        sweeps, trials = listing.sweep_counts(), listing.trial_counts()
        for state in get_args(State):
            self._sweeps.labels(state).set(sweeps[state])
        for state in get_args(ReportedState):
            self._trials.labels(state).set(trials[state])
        return generate_latest(self._registry)

    def record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from fixed sets, or any client could make the registry grow without limit.
        route = getattr(scope.get("route"), "path", "none")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)
        if method != "GET" or (status >= 400 and status != 404):
            # The query and the headers are never logged, because they may hold a token.
            client = (scope.get("client") or ("-",))[0]
            _log.info("%s %s %r %d", client, method, scope["path"][:200], status)
