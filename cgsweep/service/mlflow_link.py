"""Whether a link to MLflow's UI would lead anywhere."""

from urllib.parse import urlsplit

from fastapi import Request

from cgsweep.service.config import is_loopback
from cgsweep.service.context import ServiceContext
from cgsweep.system.ports import is_listening


def mlflow_answers(service: ServiceContext, request: Request) -> bool:
    """Check the UI that `cgsweep ui` starts. An address that the operator gave is trusted."""
    if service.workspace.settings.given_mlflow_url:
        return True
    # That UI listens on loopback, which a browser on another machine cannot reach.
    if not is_loopback(request.url.hostname or ""):
        return False
    return is_listening(urlsplit(service.mlflow_url).port or 80)
