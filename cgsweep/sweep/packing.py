"""Decides which trials run in packs, and whether a sweep of packs needs Ray's workers at all."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress

from cgsweep.core.errors import InputError
from cgsweep.core.space import Params
from cgsweep.methods._base import FinetuneMethod
from cgsweep.stages.features import Features, Pretrained
from cgsweep.stages.screen import Screen, mean_pack_size
from cgsweep.stages.train import Probe
from cgsweep.sweep.execution.resources import TrialResources, this_machine, trial_resources
from cgsweep.sweep.execution.worker import JobResult
from cgsweep.sweep.run import SweepRun

_DRAWS = 10
MIN_PACK_SIZE = 2
# A pack is one job. It gets the cores of the idle workers, but not another node's, nor more GPUs.
MAX_CLUSTER_SLOTS = 2
MAX_LOCAL_SLOTS = 7
MAX_DRIVER_VALUES = 2**25
"""The most feature values, rows × width, on which the driver trains heads itself."""
_PRODUCTS_PER_THREAD = 2**24


def pack_rule(run: SweepRun) -> Callable[[Params], bool]:
    """Return a function that tells whether a setting of this sweep runs in a pack."""
    # A sweep that the first release began goes on trial by trial, as it would have.
    is_new = run.plan.data_revision > 1
    packs_trained = bool(run.plan.folds) or (is_new and _has_few_slots(run) and _heads_stack(run))

    def packed(params: Params) -> bool:
        model = run.planner.model(params, run.spec.seed)
        return model.is_solved or (packs_trained and not model.is_finetuned)

    return packed


def pack_seeds(run: SweepRun, params: Params, seeds: Sequence[int]) -> JobResult | None:
    """Train a setting's heads for all seeds at once, if they stack. Return one seed's share."""
    models = (run.planner.model(params, seed) for seed in seeds)
    probes = [each for each in models if isinstance(each, Probe) and not each.is_solved]
    missing = any(not run.cache.find(probe.key) for probe in probes)
    if not (missing and pack_rule(run)(params) and mean_pack_size(probes) >= MIN_PACK_SIZE):
        return None
    run.build_shared_stages(probes[0])
    job = run.try_build([Screen(probes=probes)], "Training heads")
    return job.share(len(probes))


def resources_in_driver(run: SweepRun) -> TrialResources | None:
    """Return what the driver needs to train the sweep itself, or None if it needs workers.

    Packs of small heads on cached features are one job at a time, and cost less than starting Ray.
    """
    spec, task, method = run.spec, run.task, run.planner.method
    (machine,) = this_machine()
    requests = (spec.cpus_per_trial, spec.gpus_per_trial, spec.max_concurrent)
    if machine.gpus or any(each is not None for each in requests):
        return None
    # A plug-in's code may crash or hang, which only a worker's process contains.
    built_in = method.__module__.startswith("cgsweep.methods.")
    if not built_in or (issubclass(method, FinetuneMethod) and not task.frozen):
        return None
    values = len(task.inputs) * max(backbone.width for backbone in task.backbones)
    pretrained = (Pretrained(backbone=backbone) for backbone in task.backbones)
    features = (Features(inputs=task.inputs, pretrained=each) for each in pretrained)
    if values > MAX_DRIVER_VALUES or not all(run.cache.find(each.key) for each in features):
        return None
    if not pack_rule(run)(run.trials[0].params):
        return None
    # On small matrices, more threads only spin.
    threads = 1 + values * len(task.classes) // _PRODUCTS_PER_THREAD
    return TrialResources(min(threads, machine.cpus), 0, 1)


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
