"""Where MLflow serves a model as one ZIP file. The mirror puts it there, and `best` links to it."""


def archive_path(sweep_id: str, selection: int, refit: bool = False) -> str:
    """Return the file's path among the artifacts of the sweep's run."""
    return f"selection-{selection}/{sweep_id}{'-refit' * refit}.zip"


def archive_link(run_id: str, sweep_id: str, selection: int, refit: bool = False) -> str:
    """Return the file's address, relative to that of MLflow's UI."""
    return f"get-artifact?run_uuid={run_id}&path={archive_path(sweep_id, selection, refit)}"
