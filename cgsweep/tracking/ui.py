"""The command that serves MLflow's UI on a workspace's own store."""

import sys

from cgsweep.core.settings import Settings

# With its background jobs and default workers, MLflow starts 16 processes and takes 2.5 GB.
UI_ENVIRONMENT = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def ui_command(settings: Settings, port: int) -> list[str]:
    return [
        *(sys.executable, "-P", "-m", "mlflow", "server"),
        *("--backend-store-uri", settings.tracking_uri),
        *("--default-artifact-root", settings.tracking_artifacts.as_uri(), "--no-serve-artifacts"),
        *("--host", "127.0.0.1", "--port", str(port), "--workers", "1"),
    ]
