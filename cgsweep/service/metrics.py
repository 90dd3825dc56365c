"""Prometheus metrics, and the log line of each request that changes something or fails."""

import logging
import time
from collections.abc import Iterator
from http import HTTPMethod
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cgsweep.core.records import State, TrialState
from cgsweep.service.errors import failure
from cgsweep.store.listing import Listing

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)
_log = logging.getLogger(__name__)


class Metrics:
    def __init__(self, listing: Listing):
        self.registry = registry = CollectorRegistry()
        self.requests = Counter(
            "cgsweep_requests",
            "Requests answered.",
            ["method", "route", "status"],
            registry=registry,
        )
        self.seconds = Histogram(
            "cgsweep_request_seconds",
            "Time until an answer starts.",
            ["method", "route"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.relaunches = Counter("cgsweep_relaunches", "Dead drivers replaced.", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(_Stored(listing))


class _Stored(Collector):
    def __init__(self, listing: Listing):
        self._listing = listing

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, states, counts in (
            ("sweeps", get_args(State), self._listing.sweep_counts()),
            ("trials", get_args(TrialState), self._listing.trial_counts()),
        ):
            family = GaugeMetricFamily(f"cgsweep_{name}", f"Stored {name}.", labels=["state"])
            for state in states:
                family.add_metric([state], counts[state])
            yield family


class Recorder:
    """Also answers for a route that crashed, so that the fault is counted and logged once."""

    def __init__(self, app: ASGIApp, metrics: Metrics):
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
        # Labels come from fixed sets, or any client could grow the registry without end.
        route = getattr(scope.get("route"), "path", "none")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.seconds.labels(method, route).observe(seconds)
        if method != "GET" or (status >= 400 and status != 404):
            # Never the query or the headers, where a token may be.
            client = (scope.get("client") or ("-",))[0]
            _log.info("%s %s %r %d", client, method, scope["path"][:200], status)
