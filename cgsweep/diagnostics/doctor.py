"""`cgsweep doctor`: checks the database, the storage, MLflow and the machines."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import psutil

from cgsweep.core.errors import describe
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.sweep.environment import check_cluster, database_uid, sqlite_warning, storage_marker
from cgsweep.sweep.execution.resources import this_machine

_MAX_DATA_SETS = 50


class Finding(Frozen):
    subject: str
    level: Literal["ok", "warning", "error"]
    text: str


def examine(settings: Settings) -> list[Finding]:
    checks: dict[str, Callable[[Settings], str]] = {
        "database": _database,
        "storage": _storage,
        "mlflow": _mlflow,
        "compute": _compute,
    }
    found = []
    for subject, check in checks.items():
        try:
            found.append(Finding(subject=subject, level="ok", text=check(settings)))
        except Exception as error:
            text = without_passwords(describe(error))
            found.append(Finding(subject=subject, level="error", text=text))
    if warning := sqlite_warning(settings):
        found.insert(1, Finding(subject="database", level="warning", text=warning))
    return found


def _database(settings: Settings) -> str:
    database_uid(settings)
    return without_passwords(settings.database_url or str(settings.database))


def _storage(settings: Settings) -> str:
    with storage_marker(settings) as (storage, _):
        free = psutil.disk_usage(str(settings.home)).free
        return f"{storage.url}; {free / 1e9:.0f} GB are free in the workspace"


def _mlflow(settings: Settings) -> str:
    if not settings.mirrored:
        return "turned off by CGSWEEP_MLFLOW"
    from cgsweep.tracking.client import connect

    connect(settings)
    return without_passwords(settings.tracking_uri)


def _compute(settings: Settings) -> str:
    # The root itself proves little: where a mount is missing, its empty folder is still there.
    data = sorted(filter(Path.exists, settings.data_root.glob("[!.]*")))[:_MAX_DATA_SETS]
    nodes = check_cluster(settings, data) if settings.ray_address else this_machine()
    return "; ".join(f"{node.name}: {node.cpus:g} CPUs, {node.gpus:g} GPUs" for node in nodes)
