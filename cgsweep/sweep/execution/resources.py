"""The CPUs and GPUs of each trial, and how many trials run at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from cgsweep.core.errors import InputError
from cgsweep.core.spec import SweepSpec
from cgsweep.system.processes import usable_cores

_CARD = "accelerator_type:"
_HEADS_PER_GPU = 4
_TRIALS_PER_CPU_NODE = 4


@dataclass(frozen=True)
class Node:
    name: str
    cpus: float
    gpus: float
    id: str = ""
    card: str = ""
    """The model of its GPUs, if Ray knows it."""


@dataclass(frozen=True)
class TrialResources:
    cpus: float
    gpus: float
    limit: int | None
    """The most trials that may run at once."""
    takes_share: bool = False
    """Whether a trial uses its GPU's share of the node's cores, and `cpus` is only the least."""

    def __str__(self) -> str:
        amounts = {"CPU": self.cpus, "GPU": self.gpus}
        return " and ".join(f"{x:g} {name}{'s' * (x != 1)}" for name, x in amounts.items() if x)

    def threads_on(self, node: Node, slots: int = 1) -> int:
        """Return the threads of a job that may use the cores of `slots` slots on its own node."""
        cpus = _cpu_share(node, self.gpus, self.limit) if self.takes_share else self.cpus
        return max(1, int(min(cpus * slots, node.cpus)))

    def trials_on(self, node: Node) -> int:
        by_cpus = int(node.cpus / self.cpus + 1e-6)
        # A fraction is of one device, so two GPUs do not hold three trials of 0.6.
        return min(by_cpus, int(node.gpus) * int(1 / self.gpus + 1e-6)) if self.gpus else by_cpus

    def slots(self, nodes: Sequence[Node], others: Sequence[int | None] = ()) -> int:
        """Return this sweep's share of the slots, given the limits of the other running sweeps.

        Shares are equal, but slots that a sweep's limit leaves unused go to the others.
        """
        free, sweeps = sum(map(self.trials_on, nodes)), len(others) + 1
        for limit in sorted(each for each in others if each is not None):
            if limit * sweeps <= free:
                free, sweeps = free - limit, sweeps - 1
        share = -(-free // sweeps)
        return min(share, self.limit or share)


def this_machine() -> list[Node]:
    from cgsweep.training.devices import count_gpus

    return [Node("this machine", usable_cores(), count_gpus())]


def cluster_nodes() -> list[Node]:
    """Return the live nodes of the Ray that this process is connected to."""
    import ray

    return [
        Node(
            f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})",
            node["Resources"].get("CPU", 0),
            node["Resources"].get("GPU", 0),
            node["NodeID"],
            next((x.removeprefix(_CARD) for x in node["Resources"] if x.startswith(_CARD)), ""),
        )
        for node in sorted(ray.nodes(), key=lambda node: node["NodeManagerAddress"])
        if node["Alive"]
    ]


def trial_resources(
    spec: SweepSpec, nodes: Sequence[Node], frozen: bool, wait: bool = False
) -> TrialResources:
    """Return what each trial gets. Raise InputError if no node fits one, unless `wait` is set."""
    gpus = spec.gpus_per_trial
    if gpus is None:
        # Until a first worker is up, it is expected to have a GPU.
        has_gpus = any(node.gpus for node in nodes) or (wait and not any(x.cpus for x in nodes))
        gpus = (1 / _HEADS_PER_GPU if frozen else 1) if has_gpus else 0
    where = nodes[0].name if len(nodes) == 1 else "the cluster"
    usable = [node for node in nodes if node.cpus and (node.gpus or not gpus)]
    if not usable and wait:
        return TrialResources(spec.cpus_per_trial or 1, gpus, spec.max_concurrent)
    if not usable and not gpus:
        raise InputError(
            "No node of the cluster offers a CPU. Start a worker, or set CGSWEEP_AUTOSCALING=on "
            "to wait for one."
        )
    if not usable:
        raise InputError(
            f"Each trial asks for {gpus:g} GPU, and {where} has none. Leave out "
            "--gpus-per-trial to run on CPUs."
        )
    limit = 1 if spec.executor == "inline" else spec.max_concurrent
    cpus = spec.cpus_per_trial or min(_cpu_share(node, gpus, limit) for node in usable)
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if spec.executor == "inline" and spec.cpus_per_trial is None and threads.isdigit():
        cpus = min(cpus, max(1, int(threads)))
    resources = TrialResources(cpus, gpus, limit)
    if not (wait or resources.slots(usable)):
        raise InputError(
            f"Each trial asks for {cpus:g} CPUs, and {where} has at most "
            f"{max(node.cpus for node in usable):g} for one. Lower --cpus-per-trial."
        )
    return resources


def _cpu_share(node: Node, gpus: float, limit: int | None) -> float:
    trials = node.gpus * int(1 / gpus + 1e-6) if gpus else _TRIALS_PER_CPU_NODE
    return max(min(1, node.cpus), node.cpus // min(trials, limit or trials))
