"""Checks of the database, the storage and the cluster, for a launch and for `doctor`."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cgsweep.core.errors import CgsweepError, InputError
from cgsweep.core.settings import Settings
from cgsweep.core.version import __version__
from cgsweep.store.database import Database
from cgsweep.sweep.execution.node_checks import ClusterReport
from cgsweep.sweep.execution.ray_jobs import run_job
from cgsweep.sweep.execution.resources import Node
from cgsweep.system.storage import Storage

_NETWORK_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.", "afs", "9p")


def check_cluster(settings: Settings, paths: Sequence[Path]) -> list[Node]:
    """Check that each node has this version and sees `paths` and the storage. Return the nodes."""
    uid = database_uid(settings)
    with storage_marker(settings) as (storage, marker):
        check = {"paths": list(map(str, paths)), "storage": storage.url, "marker": marker}
        report = ClusterReport.model_validate(
            run_job(settings, "cgsweep.sweep.execution.node_checks", check)
        )
    problems = [
        f"The node {node} has cgsweep {version}, and this machine {__version__}. Install the "
        "same version everywhere."
        for node, version in report.versions.items()
        if version != __version__
    ] + list(report.problems)
    if not problems and report.workspace != uid:
        problems.append(
            "The head node reaches another database than this machine. Set the same "
            "CGSWEEP_DATABASE_URL on both: a URL with a password is never sent to the cluster."
        )
    if problems:
        raise InputError("\n".join(problems[:10]))
    return list(report.nodes)


def sqlite_warning(settings: Settings) -> str | None:
    """Return a warning if the SQLite database is on a network file system."""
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


def database_uid(settings: Settings) -> str | None:
    database = Database(settings)
    try:
        with database.write():
            pass  # Creates it, and shows that it can be written.
        return database.uid()
    finally:
        database.close()


@contextmanager
def storage_marker(settings: Settings) -> Iterator[tuple[Storage, str]]:
    """Write a temporary file to the storage, and yield the storage and the file's name."""
    settings.make_home()
    storage, name = Storage(settings.storage or str(settings.cache)), f"checks/{uuid.uuid4().hex}"
    storage.write(name, b"1")
    try:
        yield storage, name
    finally:
        with suppress(CgsweepError):
            storage.delete(name)
