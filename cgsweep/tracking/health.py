"""Checks, before a sweep ends, that this machine could register its model in MLflow."""

from importlib.util import find_spec

from mlflow import __version__ as client_version
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from cgsweep.core.errors import UnavailableError
from cgsweep.core.settings import Settings, is_http
from cgsweep.tracking.client import connect

_OLDEST_SERVER = 3  # It brought logged models.


def check_mlflow(settings: Settings) -> str:
    """Return MLflow's version. Raise UnavailableError if a model could not be registered."""
    uri, version = settings.tracking_uri, client_version
    if is_http(uri):
        version = _server_version(uri)
    client, experiment = connect(settings)
    artifacts = client.get_experiment(experiment).artifact_location
    if artifacts.startswith("s3://") and find_spec("boto3") is None:
        raise UnavailableError(
            f"MLflow has its clients write models straight to {artifacts}, which needs boto3. "
            "Run `pip install boto3`, and give this machine credentials for that bucket."
        )
    return version


def _server_version(uri: str) -> str:
    answer = http_request(get_default_host_creds(uri), "/version", "GET")
    version = answer.text.strip()
    major = version.partition(".")[0]
    if not (answer.ok and major.isdecimal()):
        raise UnavailableError(
            f"{uri}/version does not give MLflow's version (status {answer.status_code}). Check "
            f"MLFLOW_TRACKING_URI and its credentials. The server needs version {_OLDEST_SERVER}."
        )
    if int(major) < _OLDEST_SERVER:
        raise UnavailableError(
            f"The server at {uri} has MLflow {version[:20]}, which cannot register these models. "
            f"Upgrade it to version {_OLDEST_SERVER} or later."
        )
    return version[:20]
