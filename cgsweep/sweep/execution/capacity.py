"""What each job of a sweep asks Ray for, and how many may run, as nodes come and go."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.execution.gpu_faults import Place
from cgsweep.sweep.execution.resources import Node, trial_resources

MIN_GROWTH = 4
"""A sweep asks an autoscaler for as many slots again as it has, and at least for this many."""


@dataclass
class Capacity:
    spec: SweepSpec
    frozen: bool
    live_nodes: Callable[[], Sequence[Node]]
    other_limits: Callable[[], Sequence[int | None]] = list
    """Gives the `max_concurrent` of each other sweep that runs on the cluster."""
    autoscaling: bool = False
    _seen: dict[str, Node] = field(default_factory=dict)

    def refresh(self, bad_gpus: Iterable[Place] = ()) -> None:
        """Look at the cluster again."""
        self.nodes, others = self.live_nodes(), self.other_limits()
        # Nodes that have left still count, so that a sweep waits for its GPUs to come back.
        self._seen |= {node.id: node for node in self.nodes}
        wanted = trial_resources(self.spec, list(self._seen.values()), self.frozen, wait=True)
        # A trial needs one core beside its GPU, and uses its share of whichever node it gets.
        takes_share = bool(wanted.gpus) and self.spec.cpus_per_trial is None
        self.resources = replace(wanted, cpus=1, takes_share=True) if takes_share else wanted
        bad = Counter(place.node_id for place in bad_gpus)
        good = [replace(node, gpus=node.gpus - bad[node.id]) for node in self.nodes]
        self.bad_nodes = sum(node.id in bad for node in self.nodes)
        self.gpus = int(sum(node.gpus for node in good)) if wanted.gpus else 0
        """The number of good GPUs, if the trials use any."""
        self.share = self.resources.slots(good, others)
        """The number of this sweep's jobs that the nodes hold now."""
        # An autoscaler adds nodes only for jobs that wait. Many would crowd out other sweeps.
        growth = 1 if others else max(self.share, MIN_GROWTH)
        self.slots = (wanted.limit or self.share + growth) if self.autoscaling else self.share
        self.slots = max(1, self.slots)
        """The number of jobs that may be running or waiting for a node."""

    @property
    def is_undecided(self) -> bool:
        """Whether the first worker has yet to show if trials run on GPUs or on CPUs."""
        return self.spec.gpus_per_trial is None and not any(x.cpus for x in self._seen.values())

    def sought(self) -> set[str]:
        """Return the resources to ask the autoscaler for, beyond what the jobs ask for.

        Ray does not tell which nodes an autoscaler can add, so only a request finds out.
        """
        if not self.autoscaling or self.spec.gpus_per_trial is not None:
            return set()
        if self.is_undecided:
            return {"GPU", "CPU"}
        return set() if self.resources.gpus else {"GPU"}
