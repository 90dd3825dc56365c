"""Decides which trials run in packs."""

import random
from collections.abc import Callable
from contextlib import suppress

from cgsweep.core.errors import InputError
from cgsweep.core.space import Params
from cgsweep.stages.screen import mean_pack_size
from cgsweep.stages.train import Probe
from cgsweep.sweep.execution.resources import this_machine, trial_resources
from cgsweep.sweep.run import SweepRun

_DRAWS = 10
MIN_PACK_SIZE = 2
# A pack is one job. It gets the cores of the idle workers, but not another node's, nor more GPUs.
MAX_CLUSTER_SLOTS = 2
MAX_LOCAL_SLOTS = 7


def pack_rule(run: SweepRun) -> Callable[[Params], bool]:
    """Return a function that tells whether a setting of this sweep runs in a pack."""
    # A sweep that the first release began goes on trial by trial, as it would have.
    is_new = run.plan.data_revision > 1
    packs_trained = bool(run.plan.folds) or (is_new and _has_few_slots(run) and _heads_stack(run))

    def packed(params: Params) -> bool:
        model = run.planner.model(params, run.spec.seed)
        return model.is_solved or (packs_trained and not model.is_finetuned)

    return packed


def _has_few_slots(run: SweepRun) -> bool:
    spec = run.spec
    if run.store.settings.ray_address and spec.executor == "ray":
        return spec.max_concurrent is not None and spec.max_concurrent <= MAX_CLUSTER_SLOTS
    nodes = this_machine()
    return trial_resources(spec, nodes, run.task.frozen, wait=True).slots(nodes) <= MAX_LOCAL_SLOTS


def _heads_stack(run: SweepRun) -> bool:
    """Return whether random settings of the space are all heads that can be trained together."""
    if run.spec.method == "auto":  # It does not draw its heads at random.
        return False
    rng, models = random.Random(0), []
    for _ in range(_DRAWS):
        with suppress(InputError):
            models.append(run.planner.model(run.plan.space.draw(rng), run.spec.seed))
    probes = [model for model in models if isinstance(model, Probe) and not model.is_finetuned]
    return 0 < len(probes) == len(models) and mean_pack_size(probes) >= MIN_PACK_SIZE
