"""Checks of the database, the storage and the cluster, for a launch and for `doctor`.

To check a cluster, this module runs there as a Ray job. It exchanges plain JSON values, since
the nodes may have other versions.
"""

import json
import os
import socket
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from cgsweep.core.errors import CgsweepError, InputError, describe
from cgsweep.core.settings import Settings, absolute, node_cache_bytes
from cgsweep.core.version import __version__
from cgsweep.store.database import Database
from cgsweep.sweep.execution.ray_jobs import RESULT_PREFIX, run_job
from cgsweep.sweep.execution.resources import Node, cluster_nodes
from cgsweep.system.storage import Storage

_NETWORK_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "fuse.", "afs", "9p")
_NODE_SECONDS = 60


def inspect_by_job(settings: Settings, check: dict[str, Any]) -> dict[str, Any]:
    return run_job(settings, __name__, check)


def check_cluster(
    settings: Settings,
    paths: Sequence[Path],
    inspect: Callable[[Settings, dict[str, Any]], dict[str, Any]] = inspect_by_job,
) -> list[Node]:
    """Check that each node has this version and sees `paths` and the storage. Return the nodes."""
    uid = database_uid(settings)
    with storage_marker(settings) as (storage, marker):
        check = {"paths": list(map(str, paths)), "storage": storage.url, "marker": marker}
        report = inspect(settings, check)
    problems = [
        f"The node {node} has cgsweep {version}, and this machine {__version__}. Install the "
        "same version everywhere."
        for node, version in report["versions"].items()
        if version != __version__
    ] + report["problems"]
    if not problems and report["workspace"] != uid:
        problems.append(
            "The head node reaches another database than this machine. Set the same "
            "CGSWEEP_DATABASE_URL on both: a URL with a password is never sent to the cluster."
        )
    if problems:
        raise InputError("\n".join(problems[:10]))
    return [Node(**node) for node in report["nodes"]]


def head_sees(settings: Settings, paths: Sequence[Path]) -> bool:
    """Return whether the head node, where drivers run, can read these paths."""
    return bool(run_job(settings, __name__, {"head_sees": list(map(str, paths))}))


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


def check_this_node(check: dict[str, Any]) -> dict[str, Any]:
    unseen = [path for path in check["paths"] if not os.access(path, os.R_OK)]
    problems = [
        f"does not see {path}. Mount the data, readable, at the same path on every node."
        for path in unseen[:1]
    ]
    try:
        if Storage(check["storage"]).read(check["marker"]) is None:
            problems.append(
                f"does not see what this machine wrote to {check['storage']}. Set "
                "CGSWEEP_STORAGE to a folder that every node mounts, or to S3."
            )
    except CgsweepError as error:
        problems.append(f"has a problem. {error}")
    return {"version": __version__, "problems": problems + _cache_problems(check["cache"])}


def _cache_problems(drivers_cache: str | None) -> list[str]:
    if drivers_cache is None:
        return []
    folder = absolute(os.environ.get("CGSWEEP_NODE_CACHE") or drivers_cache)
    try:
        node_cache_bytes()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except CgsweepError as error:
        return [f"has a problem. {error}"]
    except OSError as error:
        return [
            f"cannot write to {folder} ({error.strerror}). Set CGSWEEP_NODE_CACHE there to a "
            "folder on its own disk."
        ]
    return []


def inspect_cluster(check: dict[str, Any]) -> dict[str, Any]:
    """Check that every node reads the data at `paths`, and the file `marker` in `storage`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from cgsweep.cache.shared import open_cache
    from cgsweep.store.store import Store
    from cgsweep.sweep import environment

    if not ray.is_initialized():  # A driver that checks its own launch is connected.
        ray.init(address="auto", log_to_driver=False)
    # Through its module and not __main__, so that each node runs its own copy of the function.
    nodes, task = cluster_nodes(), ray.remote(num_cpus=0)(environment.check_this_node)
    settings = Settings.from_environment()
    cache = str(open_cache(settings).root) if settings.storage else None
    asked = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, False)).remote(
            check | {"cache": cache}
        )
        for node in nodes
    ]
    # One wait for all, so that several silent nodes still leave time to name them.
    ray.wait(asked, num_returns=len(asked), timeout=_NODE_SECONDS)
    problems, versions = [], {}
    for node, pending in zip(nodes, asked, strict=True):
        try:
            seen = ray.get(pending, timeout=1)
        except TimeoutError:
            problems.append(
                f"The node {node.name} did not answer in {_NODE_SECONDS} s. Check its mounts and "
                "its way to the storage, or take it out of the cluster."
            )
            continue
        except Exception as error:
            if node not in cluster_nodes():  # It has just left, as nodes may.
                continue
            reason = describe(getattr(error, "cause", error))[-200:]
            problems.append(
                f"The node {node.name} cannot run cgsweep ({reason}). Install it there."
            )
            continue
        versions[node.name] = seen["version"]
        problems += [f"The node {node.name} {problem}" for problem in seen["problems"]]
    try:
        workspace = Store(settings).database.uid()
    except CgsweepError as error:
        workspace = None
        problems.append(f"The head node {socket.gethostname()} has a problem. {error}")
    alive = [asdict(node) for node in cluster_nodes()]
    return {"nodes": alive, "problems": problems, "versions": versions, "workspace": workspace}


def _answer(question: dict[str, Any]) -> Any:
    if "head_sees" in question:
        return all(os.access(path, os.R_OK) for path in question["head_sees"])
    return inspect_cluster(question)


if __name__ == "__main__":
    print(f"\n{RESULT_PREFIX}{json.dumps(_answer(json.loads(sys.argv[1])))}")
