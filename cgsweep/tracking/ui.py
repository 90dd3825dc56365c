"""The command that serves MLflow's UI on a workspace's own store."""

import sys

# With its background jobs, MLflow starts 8 more processes.
UI_ENVIRONMENT = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


def ui_command(port: int) -> list[str]:
    """Return the command. The workspace is the one that the environment names."""
    return [
        *(sys.executable, "-P", "-m", "uvicorn", "--factory", "cgsweep.tracking.server:create_app"),
        *("--host", "127.0.0.1", "--port", str(port), "--workers", "1"),
    ]
