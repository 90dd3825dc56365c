"""Prometheus metrics, and the log line of each request that changes something or fails."""

import logging
import time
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
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cgsweep.core.records import State, TrialState
from cgsweep.service.errors import failure
from cgsweep.store.listing import Listing

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)
_log = logging.getLogger(__name__)


class ServiceMetrics:
    """The service's Prometheus metrics."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ["method", "route"]
        self.requests = Counter(
            "cgsweep_requests", "Requests answered.", [*labels, "status"], registry=registry
        )
        self.seconds = Histogram(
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
        for state in get_args(TrialState):
            self._trials.labels(state).set(trials[state])
        return generate_latest(self._registry)


class MetricsMiddleware:
    """Counts and logs requests. It also answers 500 for a crashed route, so that is counted too."""

    def __init__(self, app: ASGIApp, metrics: ServiceMetrics):
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, answered = time.perf_counter(), False

        async def record(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                self._record(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            await self._app(scope, receive, record)
        except Exception:
            if answered:
                raise
            _log.exception("%s %r failed.", scope["method"], scope["path"][:200])
            message = "The service failed on this request. Its log has the cause."
            await failure(500, message)(scope, receive, record)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from fixed sets, or any client could make the registry grow without limit.
        route = getattr(scope.get("route"), "path", "none")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.seconds.labels(method, route).observe(seconds)
        if method != "GET" or (status >= 400 and status != 404):
            # The query and the headers are never logged, because they may hold a token.
            client = (scope.get("client") or ("-",))[0]
            _log.info("%s %s %r %d", client, method, scope["path"][:200], status)
