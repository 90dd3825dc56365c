"""Whether a link to MLflow's UI would lead anywhere."""

import socket
from urllib.parse import urlsplit

from fastapi import Request

from cgsweep.service.config import is_loopback
from cgsweep.service.context import ServiceContext

_PROBE_SECONDS = 0.5


def mlflow_answers(service: ServiceContext, request: Request) -> bool:
    """Check the UI that `cgsweep ui` starts. An address that the operator gave is trusted."""
    settings = service.workspace.settings
    if service.config.mlflow_url or settings.tracking_uri.startswith(("http://", "https://")):
        return True
    # That UI listens on loopback, which a browser on another machine cannot reach.
    if not is_loopback(request.url.hostname or ""):
        return False
    address = urlsplit(service.mlflow_url)
    try:
        socket.create_connection((address.hostname, address.port or 80), _PROBE_SECONDS).close()
    except OSError:
        return False
    return True
