"""Builds the FastAPI application from the routes and the middleware."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from anyio import CancelScope
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import Comparison, Sweep
from cgsweep.core.version import __version__
from cgsweep.service.context import ServiceContext
from cgsweep.service.errors import Failure, failure, handle_error
from cgsweep.service.guards.access import refusal
from cgsweep.service.pages import launching, predicting, reference, sign_in, sweeps
from cgsweep.service.relauncher import relaunching
from cgsweep.service.released_client import with_released_shapes
from cgsweep.service.routes import about, actions, launches, mistakes, queries
from cgsweep.service.routes.openapi import documented

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Cgsweep-Version": __version__,
}
_log = logging.getLogger(__name__)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the error format and the token to the OpenAPI document."""
        document = super().openapi()
        schema = Failure.model_json_schema(ref_template="#/components/schemas/{model}")
        components = document["components"]
        components["schemas"] |= schema.pop("$defs") | {"Failure": schema}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        if self.state.context.config.needs_token:
            document["security"] = [{"token": []}]
        return document


def create_app(context: ServiceContext) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with relaunching(context):
            yield

    app = _App(
        title="cgsweep",
        version=__version__,
        summary="Hyperparameter sweeps for compositional generalization.",
        responses=documented(400, 401, 403, 422, 503),
        lifespan=lifespan,
        # These load their scripts from another site, so pages/reference.py replaces them.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: f"{route.tags[0]}_{route.name}",
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.context = context
    for router in (
        queries.sweeps,
        launches.sweeps,
        actions.routes("sweeps", Sweep, context.store.sweep),
        mistakes.router,
        queries.comparisons,
        launches.comparisons,
        actions.routes("comparisons", Comparison, context.comparison),
        about.router,
        *(page.router for page in (sweeps, launching, predicting, reference, sign_in)),
    ):
        app.include_router(router)
    for error in (CgsweepError, RequestValidationError, HTTPException):
        app.add_exception_handler(error, handle_error)
    app.add_middleware(with_released_shapes, context.store)
    app.add_middleware(_guarded, context)
    app.add_middleware(_with_head)
    return app


def _with_head(app: ASGIApp) -> ASGIApp:
    """Answer HEAD with the headers of GET, and stop there, since a stream may never end."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "HEAD":
            await app(scope, receive, send)
            return

        async def respond(message: Message) -> None:
            if message["type"] == "http.response.start":
                await send(message)
                await send({"type": "http.response.body"})
                answering.cancel()

        with CancelScope() as answering:
            await app({**scope, "method": "GET"}, receive, respond)

    return handle


def _guarded(app: ASGIApp, context: ServiceContext) -> ASGIApp:
    """Check access before routing. Give every response the security headers, and count it."""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        began, answered = time.perf_counter(), False

        async def respond(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                context.metrics.record(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            answer = refusal(Request(scope), context.config) or app
            await answer(scope, receive, respond)
        except Exception:
            if answered:
                raise
            _log.exception("%s %r failed.", scope["method"], scope["path"][:200])
            message = "The service failed on this request. Its log has the cause."
            await failure(Request(scope), 500, message)(scope, receive, respond)

    return handle
