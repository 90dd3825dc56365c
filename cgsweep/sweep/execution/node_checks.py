"""What a machine has and sees. Run as a Ray job, it asks every node of the cluster."""

import json
import os
import socket
import sys
import tempfile
from typing import Any

from cgsweep.core.errors import CgsweepError, describe
from cgsweep.core.frozen import Frozen
from cgsweep.core.settings import Settings, absolute, node_cache_bytes
from cgsweep.sweep.execution.ray_jobs import ANSWER
from cgsweep.sweep.execution.resources import Node, cluster_nodes
from cgsweep.system.storage import Storage

_NODE_SECONDS = 60


class Question(Frozen):
    paths: tuple[str, ...]
    """Data that every node must be able to read."""
    storage: str
    marker: str
    """A file that the asker has just put in the storage."""


class Answer(Frozen):
    nodes: tuple[Node, ...]
    faults: tuple[str, ...]
    versions: dict[str, str]
    """Of cgsweep, by node."""
    workspace: str | None
    """Which database the head node reaches."""


def look_around(question: dict[str, Any]) -> dict[str, Any]:
    """Plain values in and out, since the node may have another version."""
    from cgsweep.core.version import __version__

    unseen = [path for path in question["paths"] if not os.access(path, os.R_OK)]
    faults = [
        f"does not see {path}. Mount the data, readable, at the same path on every node."
        for path in unseen[:1]
    ]
    try:
        if Storage(question["storage"]).read(question["marker"]) is None:
            faults.append(
                f"does not see what this machine wrote to {question['storage']}. Set "
                "CGSWEEP_STORAGE to a folder that every node mounts, or to S3."
            )
    except CgsweepError as error:
        faults.append(f"has a fault. {error}")
    return {"version": __version__, "faults": faults + _cache_faults(question["cache"])}


def _cache_faults(drivers_cache: str | None) -> list[str]:
    if drivers_cache is None:
        return []
    folder = absolute(os.environ.get("CGSWEEP_NODE_CACHE") or drivers_cache)
    try:
        node_cache_bytes()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except CgsweepError as error:
        return [f"has a fault. {error}"]
    except OSError as error:
        return [
            f"cannot write to {folder} ({error.strerror}). Set CGSWEEP_NODE_CACHE there to a "
            "folder on its own disk."
        ]
    return []


def inspect_cluster(question: Question) -> Answer:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from cgsweep.cache.shared import open_cache
    from cgsweep.store.store import Store
    from cgsweep.sweep.execution import (
        node_checks as inspection,  # By name, so that each node runs its own copy.
    )

    ray.init(address="auto", log_to_driver=False)
    nodes, task = cluster_nodes(), ray.remote(num_cpus=0)(inspection.look_around)
    settings = Settings.from_environment()
    cache = str(open_cache(settings).root) if settings.storage else None
    asked = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, False)).remote(
            question.model_dump() | {"cache": cache}
        )
        for node in nodes
    ]
    # One wait for all, so that several silent nodes still leave time to name them.
    ray.wait(asked, num_returns=len(asked), timeout=_NODE_SECONDS)
    faults, versions = [], {}
    for node, pending in zip(nodes, asked, strict=True):
        try:
            seen = ray.get(pending, timeout=1)
        except TimeoutError:
            faults.append(
                f"The node {node.name} gave no answer in {_NODE_SECONDS} s. Check its mounts and "
                "its way to the storage, or take it out of the cluster."
            )
            continue
        except Exception as error:
            if node not in cluster_nodes():  # It has just left, as nodes may.
                continue
            reason = describe(getattr(error, "cause", error))[-200:]
            faults.append(f"The node {node.name} cannot run cgsweep ({reason}). Install it there.")
            continue
        versions[node.name] = seen["version"]
        faults += [f"The node {node.name} {fault}" for fault in seen["faults"]]
    try:
        workspace = Store(settings).database.uid()
    except CgsweepError as error:
        workspace = None
        faults.append(f"The head node {socket.gethostname()} has a fault. {error}")
    return Answer(nodes=cluster_nodes(), faults=faults, versions=versions, workspace=workspace)


if __name__ == "__main__":
    print(f"\n{ANSWER}{inspect_cluster(Question(**json.loads(sys.argv[1]))).model_dump_json()}")
