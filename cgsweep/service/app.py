"""Puts the routes together, behind the guard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cgsweep.core.errors import CgsweepError
from cgsweep.core.records import Comparison, Sweep
from cgsweep.core.version import __version__
from cgsweep.service import about, actions, page, queries, starting
from cgsweep.service.context import Context
from cgsweep.service.errors import Failure, documented, explain
from cgsweep.service.guard import Guard
from cgsweep.service.metrics import Recorder
from cgsweep.service.relauncher import Relauncher
from cgsweep.service.served import ServedWorkspace


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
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


def create_app(context: Context) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with Relauncher(context.workspace, context.metrics.relaunches.inc):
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
        starting.router,
        actions.routes("sweeps", Sweep, lambda workspace, id: workspace.store.sweep(id)),
        queries.comparisons,
        actions.routes("comparisons", Comparison, ServedWorkspace.comparison),
        about.router,
        page.router,
    ):
        app.include_router(router)
    for error in (CgsweepError, RequestValidationError, HTTPException):
        app.add_exception_handler(error, explain)
    app.add_middleware(Guard, config=context.config)
    app.add_middleware(Recorder, metrics=context.metrics)
    return app
