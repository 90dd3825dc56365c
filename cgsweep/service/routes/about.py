"""Routes about the service as a whole."""

from typing import Annotated, Any

from anyio.to_thread import run_sync
from fastapi import APIRouter, Query, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from cgsweep.core.errors import UnavailableError
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import without_passwords
from cgsweep.core.version import __version__
from cgsweep.service.config import Limits
from cgsweep.service.context import Service
from cgsweep.service.guards.limits import import_libraries
from cgsweep.service.routes.openapi import documented

router = APIRouter(tags=["service"])


class Health(Frozen):
    status: str


class Info(Frozen):
    version: str
    home: str
    data_root: str
    tracking_uri: str
    mlflow_url: str
    limits: Limits


class CatalogEntry(Frozen, extra="allow"):
    name: str
    description: str


@router.get("/healthz", openapi_extra={"security": []})
def health(service: Service) -> Health:
    """Check that the service takes launches and its database answers. This needs no token."""
    service.check_ready()
    try:
        service.store.database.uid()
    except UnavailableError:
        raise UnavailableError("The database does not answer. The log has the cause.") from None
    return Health(status="ok")


@router.get("/info")
async def info(service: Service) -> Info:
    """Return the version, the folders, MLflow's address and the limits."""
    settings = service.workspace.settings
    return Info(
        version=__version__,
        home=str(settings.home),
        data_root=str(settings.data_root),
        tracking_uri=without_passwords(settings.tracking_uri),
        mlflow_url=service.mlflow_url,
        limits=service.config.limits,
    )


@router.get("/methods", response_model=list[CatalogEntry])
def methods() -> list[dict[str, Any]]:
    """List the methods, each with its `parameters`."""
    import_libraries()
    from cgsweep.methods._catalog import describe_methods

    return [method.model_dump(mode="json") for method in describe_methods()]


@router.get("/datasets", response_model=list[CatalogEntry])
def datasets(service: Service) -> list[dict[str, Any]]:
    """List the named data sets, each with its `status` in the data root and its `options`."""
    import_libraries()
    from cgsweep.data.release import describe_sources

    return describe_sources(service.workspace.settings.data_root)


@router.post("/sync", responses=documented(404, 409))
async def sync(
    service: Service,
    id: Annotated[str | None, Query(description="Default: all sweeps.")] = None,
) -> list[str]:
    """Bring MLflow up to date, and return the sweeps' ids."""
    return await run_sync(service.workspace.sync, id, limiter=service.report_thread)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(service: Service) -> Response:
    """Return the metrics for Prometheus."""
    text = service.metrics.render(service.listing)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
