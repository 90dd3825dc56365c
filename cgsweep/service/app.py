"""Builds the FastAPI application from the routes and the middleware."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import Comparison, Sweep
from cgsweep.core.version import __version__
from cgsweep.service.context import ServiceContext
from cgsweep.service.errors import Failure, handle_error
from cgsweep.service.guards.access import AccessMiddleware
from cgsweep.service.metrics import MetricsMiddleware
from cgsweep.service.relauncher import relaunching
from cgsweep.service.routes import about, actions, launches, page, queries
from cgsweep.service.routes.openapi import documented


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the error format and the token to the OpenAPI document."""
        if self.openapi_schema is not None:
            return self.openapi_schema
        document = super().openapi()
        failure = Failure.model_json_schema(ref_template="#/components/schemas/{model}")
        components = document["components"]
        components["schemas"] |= failure.pop("$defs") | {"Failure": failure}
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
        # These pages load their scripts from another site.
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
        launches.router,
        actions.routes("sweeps", Sweep, context.store.sweep),
        queries.comparisons,
        actions.routes("comparisons", Comparison, context.comparison),
        about.router,
        page.router,
    ):
        app.include_router(router)
    for error in (CgsweepError, RequestValidationError, HTTPException):
        app.add_exception_handler(error, handle_error)
    app.add_middleware(AccessMiddleware, config=context.config)
    app.add_middleware(MetricsMiddleware, metrics=context.metrics)
    return app
