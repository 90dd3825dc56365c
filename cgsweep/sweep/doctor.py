"""Checks of what a workspace relies on. A launch runs the one of the cluster too."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil

from cgsweep.core.errors import CgsweepError, InputError, describe
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import Settings, without_passwords
from cgsweep.core.storage import Storage
from cgsweep.core.version import __version__
from cgsweep.store.database import Database
from cgsweep.sweep.resources import Node, this_machine

_NETWORK_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.", "afs", "9p")
_DATA_SETS = 50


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


def check_cluster(settings: Settings, paths: Sequence[Path]) -> list[Node]:
    """The nodes, once each has shown that it has this version and sees `paths` and the storage."""
    from cgsweep.sweep.cluster import ask
    from cgsweep.sweep.inspection import Answer, Question

    uid = _uid(settings)
    with _marker(settings) as (storage, marker):
        question = Question(paths=tuple(map(str, paths)), storage=storage.url, marker=marker)
        answer = Answer.model_validate(
            ask(settings, "cgsweep.sweep.inspection", question.model_dump())
        )
    faults = [
        f"The node {node} has cgsweep {version}, and this machine {__version__}. Install the "
        "same version everywhere."
        for node, version in answer.versions.items()
        if version != __version__
    ] + list(answer.faults)
    if not faults and answer.workspace != uid:
        faults.append(
            "The head node reaches another database than this machine. Set the same "
            "CGSWEEP_DATABASE_URL on both: a URL with a password is never sent to the cluster."
        )
    if faults:
        raise InputError("\n".join(faults[:10]))
    return list(answer.nodes)


def sqlite_warning(settings: Settings) -> str | None:
    if settings.database_url:
        return None
    home = settings.home.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if home.is_relative_to(m.mountpoint)]
    system = max(mounts, key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""
    if not system.startswith(_NETWORK_SYSTEMS):
        return None
    return (
        f"The workspace's SQLite database is on a network file system ({system}), where use from "
        "two machines can corrupt it. Use it from one, or set CGSWEEP_DATABASE_URL."
    )


def _uid(settings: Settings) -> str | None:
    database = Database(settings)
    try:
        with database.write():
            pass  # Creates it, and shows that it can be written.
        return database.uid()
    finally:
        database.close()


@contextmanager
def _marker(settings: Settings) -> Iterator[tuple[Storage, str]]:
    settings.make_home()
    storage, name = Storage(settings.storage or str(settings.cache)), f"checks/{uuid.uuid4().hex}"
    storage.write(name, b"1")
    try:
        yield storage, name
    finally:
        with suppress(CgsweepError):
            storage.delete(name)


def _database(settings: Settings) -> str:
    _uid(settings)
    return without_passwords(settings.database_url or str(settings.database))


def _storage(settings: Settings) -> str:
    with _marker(settings) as (storage, _):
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
    data = sorted(filter(Path.exists, settings.data_root.glob("[!.]*")))[:_DATA_SETS]
    nodes = check_cluster(settings, data) if settings.ray_address else this_machine()
    return "; ".join(f"{node.name}: {node.cpus:g} CPUs, {node.gpus:g} GPUs" for node in nodes)
