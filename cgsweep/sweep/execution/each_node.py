"""Calls a function on every node of the cluster that runs this process as a job."""

import pkgutil
from dataclasses import asdict
from typing import Any, Literal, TypedDict

from cgsweep.core.errors import describe
from cgsweep.sweep.execution.resources import cluster_nodes


class NodeAnswer(TypedDict):
    """Plain JSON values, since the nodes and the launcher may have other versions."""

    node: dict[str, Any]
    """The fields of its `Node`."""
    is_head: bool
    outcome: Literal["returned", "raised", "silent", "left"]
    value: Any
    """What the function returned, or a description of what it raised."""


def call_on_each_node(function: str, argument: Any, seconds: float) -> list[NodeAnswer]:
    """Call `function(argument, node, is_head)` on all nodes at once, and wait at most `seconds`.

    `function` is MODULE:NAME, so each node runs its own copy. The call asks for no resources, so it
    runs beside any trials, and sees all of its node's GPUs.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0, max_retries=0)
    def task(*arguments: Any) -> Any:
        return pkgutil.resolve_name(function)(*arguments)

    ray.init(address="auto", log_to_driver=False)
    head = ray.get_runtime_context().get_node_id()  # Jobs, and so drivers, run on this node.
    nodes = cluster_nodes()
    calls = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, False)).remote(
            argument, asdict(node), node.id == head
        )
        for node in nodes
    ]
    ended, _ = ray.wait(calls, num_returns=len(calls), timeout=seconds)
    answers, alive = [], {node.id for node in cluster_nodes()}
    for node, call in zip(nodes, calls, strict=True):
        answer = NodeAnswer(
            node=asdict(node), is_head=node.id == head, outcome="silent", value=None
        )
        if call in ended:
            try:
                answer["value"], answer["outcome"] = ray.get(call, timeout=5), "returned"
            except Exception as error:
                reason = describe(getattr(error, "cause", None) or error)[-200:]
                answer["value"], answer["outcome"] = reason, "raised"
        if answer["outcome"] != "returned" and node.id not in alive:
            answer["outcome"] = "left"
        answers.append(answer)
    return answers
