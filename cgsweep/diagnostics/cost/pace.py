"""How fast a device gets through work: by a GPU's published peak, or as earlier trials found."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

from cgsweep.core.records import Plan, Usage
from cgsweep.core.settings import Settings
from cgsweep.store.store import Store
from cgsweep.sweep.execution.resources import Node

PEAK_TERAFLOPS = {
    # In 16 bits without sparsity, and in float32. Where a card has an SXM form, that form's.
    "B200": (2250, 75),
    "H200": (989, 67),
    "GH200": (989, 67),
    "H100": (989, 67),
    "L40S": (362, 91.6),
    "A100": (312, 19.5),
    "L40": (181, 90.5),
    "4090": (165, 82.6),
    "A6000": (155, 38.7),
    "A40": (150, 37.4),
    "A10": (125, 31.2),
    "V100": (125, 15.7),
    "L4": (121, 30.3),
    "3090": (71, 35.6),
    "A10G": (70, 31.2),
    "T4": (65, 8.1),
}
ASSUMED_CARD = "H100"
HALF_SHARE, FULL_SHARE = 0.3, 0.6
"""The shares of those peaks that a model is assumed to reach. They have not been measured."""
_MOST_SWEEPS_READ = 10


@dataclass(frozen=True)
class Pace:
    """The defaults are for work that was timed, and so is in seconds already."""

    half: float = 1.0
    """The work of a second, in fine-tuning and its validation."""
    full: float = 1.0
    """The same in float32, for features and heads."""
    probe_step: float = 0.0
    """The least seconds of a step. However small its kernels are, Python must start each."""
    tuning_step: float = 0.0
    measured: Mapping[str, float] = field(default_factory=dict)
    """Training rows a second in earlier fine-tunes, validation included, by their `adapt`."""

    @classmethod
    def of(cls, card: str, measured: Mapping[str, float]) -> "Pace":
        half, full = PEAK_TERAFLOPS.get(card, PEAK_TERAFLOPS[ASSUMED_CARD])
        return cls(HALF_SHARE * half * 1e12, FULL_SHARE * full * 1e12, 1e-3, 0.02, measured)


def card_of(name: str) -> str:
    """Return the model in a name such as `NVIDIA A100-SXM4-80GB`, or else the name itself."""
    return next((word for word in re.split(r"[\W_]+", name) if word in PEAK_TERAFLOPS), name)


def cards_of(nodes: Sequence[Node]) -> Counter[str]:
    """Count the GPUs of each model. Those whose model Ray does not know are under ""."""
    cards = Counter[str]()
    for node in nodes:
        cards[card_of(node.card)] += int(node.gpus)
    return +cards


def earlier_rates(settings: Settings, dataset: str, plan: Plan) -> dict[str, dict[str, float]]:
    """Return the rows a second of this workspace's fine-tunes of this encoder on these inputs.

    They are by card, the latest sweep's first, and then by `adapt`.
    """
    found: dict[tuple[str, str], list[Usage]] = defaultdict(list)
    store = Store(settings)
    with closing(store.database):
        sweeps = (each for each in store.sweeps() if each.dataset == dataset and each.trials_done)
        for sweep in islice(sweeps, _MOST_SWEEPS_READ):
            alike = _encoded(store.plan(sweep.id)) == _encoded(plan)
            for trial in store.trials(sweep.id) if alike else ():
                # Only a fine-tune on a GPU is in 16 bits. One that moved lists several devices.
                usage = trial.usage
                if usage and usage.precision in ("bf16", "fp16") and "," not in usage.device:
                    adapt = str(trial.params.get("adapt", "full"))
                    found[card_of(usage.device), adapt].append(usage)
    rates: dict[str, dict[str, float]] = defaultdict(dict)
    for (card, adapt), usages in found.items():
        if rows := sum(each.rows_per_second * each.seconds for each in usages):
            rates[card][adapt] = rows / sum(each.seconds for each in usages)
    return dict(rates)


def _encoded(plan: Plan) -> tuple[object, ...]:
    return plan.digests["inputs"], plan.backbone["architecture"], plan.other_backbones
