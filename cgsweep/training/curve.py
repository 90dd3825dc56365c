"""What a training curve records besides validation scores, and at which steps."""

import math
import re
from collections.abc import Mapping

from torch import Tensor

from cgsweep.core.errors import InputError
from cgsweep.core.records import Metrics

# Trials are compared at these fractions of their own schedules, since `epochs` is searched.
RUNGS = (0.25, 0.5)
LOSS_POINTS = 10
"""How many times a run records its loss, besides each validation."""


def rungs_by_step(steps: int) -> dict[int, int]:
    rungs = {round(fraction * steps): rung for rung, fraction in enumerate(RUNGS)}
    return {step: rung for step, rung in rungs.items() if 0 < step < steps}


def training_metrics(terms: Mapping[str, Tensor], lr: float | None = None) -> Metrics:
    """Name a loss's terms as metrics. JSON cannot hold a diverged loss, so that is left out."""
    for name in terms:
        if name == "lr" or not re.fullmatch(r"[\w-]{1,100}", name):  # MLflow refuses other names.
            raise InputError(
                f"A loss cannot have a term named {name[:100]!r}. Use letters, digits, _ and -, "
                "and not `lr`."
            )
    values = {name: value.item() for name, value in terms.items()}
    values |= {} if lr is None else {"lr": lr}
    return {f"train/{name}": value for name, value in values.items() if math.isfinite(value)}
