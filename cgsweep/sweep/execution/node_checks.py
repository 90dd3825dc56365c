"""A Ray job that checks each node's version of cgsweep, data, storage and local cache."""

import json
import os
import socket
import sys
import tempfile
from typing import Any

from cgsweep.core.errors import CgsweepError, describe
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import Settings, absolute, node_cache_bytes
from cgsweep.core.version import __version__
from cgsweep.sweep.execution.ray_jobs import RESULT_PREFIX
from cgsweep.sweep.execution.resources import Node, cluster_nodes
from cgsweep.system.storage import Storage

_NODE_SECONDS = 60


class ClusterReport(Frozen):
    nodes: tuple[Node, ...]
    problems: tuple[str, ...]
    versions: dict[str, str]
    """Each node's version of cgsweep."""
    workspace: str | None
    """The id of the workspace whose database the head node reaches."""


def check_this_node(check: dict[str, Any]) -> dict[str, Any]:
    """Check this node. It takes and returns plain values, since versions may differ."""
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


def inspect_cluster(check: dict[str, Any]) -> ClusterReport:
    """Check that every node reads the data at `paths`, and the file `marker` in `storage`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from cgsweep.cache.shared import open_cache
    from cgsweep.store.store import Store
    from cgsweep.sweep.execution import node_checks

    ray.init(address="auto", log_to_driver=False)
    # Through its module and not __main__, so that each node runs its own copy of the function.
    nodes, task = cluster_nodes(), ray.remote(num_cpus=0)(node_checks.check_this_node)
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
    return ClusterReport(
        nodes=cluster_nodes(), problems=problems, versions=versions, workspace=workspace
    )


if __name__ == "__main__":
    report = inspect_cluster(json.loads(sys.argv[1]))
    print(f"\n{RESULT_PREFIX}{report.model_dump_json()}")
