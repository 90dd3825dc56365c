"""Many probes, trained in packs, each published under its own key."""

import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cgsweep.core.records import Point
from cgsweep.stages.model import FreshHead, ModelStage
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.stages.train import Probe
from cgsweep.training.batches import steps_per_epoch
from cgsweep.training.compute.precision import head_precision
from cgsweep.training.energies import logits_per_row
from cgsweep.training.heads import Head
from cgsweep.training.solvers.packed import pack_key, train_pack
from cgsweep.training.solvers.ridge import solve_ridge
from cgsweep.training.validation import DivergedError

# The most logits in one step of a pack. Beyond it, stacking only costs memory.
_MAX_LOGITS = 2**24


class Screen(Stage):
    """Trains many probes. Its result holds each one's `metrics` or `error`."""

    probes: tuple[Probe, ...]

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        errors: dict[str, str] = {}
        for level in _levels(self.probes):
            for probe in level:
                if probe.start.key in errors:
                    errors[probe.key] = errors[probe.start.key]
            for pack in _packs([probe for probe in level if probe.key not in errors]):
                errors |= _train(context, pack)
        return {
            "probes": [
                {"error": errors[probe.key]}
                if probe.key in errors
                else {"metrics": context.get(probe).result["metrics"]}
                for probe in self.probes
            ]
        }


def mean_pack_size(probes: Sequence[Probe]) -> float:
    """Return how many heads a `Screen` of these probes would train at once, on average."""
    sizes = [len(pack) for level in _levels(probes) for pack in _packs(level)]
    return sum(sizes) / len(sizes)


def _levels(probes: Sequence[Probe]) -> list[list[Probe]]:
    """Return the distinct probes in groups, each of which starts from heads of the one before."""
    levels: dict[int, dict[str, Probe]] = defaultdict(dict)
    for probe in probes:
        for depth, each in enumerate(_chain(probe)):
            levels[depth][each.key] = each
    return [list(level.values()) for level in levels.values()]


def _chain(stage: ModelStage) -> list[Probe]:
    """Return the probes that lead to a stage, in the order in which they train."""
    return [*_chain(stage.start), stage] if isinstance(stage, Probe) else []


def _packs(probes: Sequence[Probe]) -> list[list[Probe]]:
    groups: dict[Hashable, list[Probe]] = defaultdict(list)
    for probe in probes:
        key = probe.loss if probe.l2 else pack_key(probe.loss, probe.schedule)
        origin = _chain(probe)[0].start
        alone = key is None or probe.subspace or probe.callbacks
        if alone or not isinstance(origin, FreshHead):
            groups[probe.key].append(probe)
            continue
        inputs = (probe.features, probe.labels, probe.domains, probe.weights)
        shared = tuple(None if each is None else each.digest for each in inputs)
        groups[key, origin.shape, _seed_of_batches(probe), shared, probe.balance_unscored].append(
            probe
        )
    packs = []
    for group in groups.values():
        labels = group[0].labels
        rows = min(group[0].schedule.batch_size, len(labels.train))
        logits = logits_per_row(labels.seen_groups, labels.classes, labels.domains)
        size = max(1, _MAX_LOGITS // (rows * logits))
        packs += [group[start : start + size] for start in range(0, len(group), size)]
    return packs


def _seed_of_batches(probe: Probe) -> int | None:
    """Return the seed that a pack must share, or None if each step takes all rows as they are."""
    schedule = probe.schedule
    plain = schedule.sampling == "shuffle" and probe.weights is None and probe.l2 is None
    return None if plain and schedule.batch_size >= len(probe.labels.train) else probe.seed


def _train(context: BuildContext, pack: Sequence[Probe]) -> dict[str, str]:
    """Train a pack, and return the errors by key.

    If any probe is missing, all are trained, so that a resumed round gives the same bits.
    """
    builds: list[Any] = [None] * len(pack)
    share = 0.0
    if len(pack) > 1 and not all(context.cache.find(probe.key) for probe in pack):
        first, heads = pack[0], [probe.start.head(context) for probe in pack]
        stream, started = first.stream(context), time.monotonic()
        losses, schedules = [each.loss for each in pack], [each.schedule for each in pack]
        data, meter = first.validator(context).data, context.meter
        with meter.training(context.device, head_precision(context.device, first.is_solved)):
            with meter.waiting():
                z = torch.cat([heads[0].embed(each) for each in stream(first.labels.train.rows)])
            if penalties := [each.l2 for each in pack if each.l2]:
                last = solve_ridge(heads, penalties, first.loss, z, data, context.progress)
                builds = [partial(x.save_solved, heads[n], last[n]) for n, x in enumerate(pack)]
                meter.count(len(pack) * len(z))
            else:
                curves = train_pack(heads, losses, schedules, z, data, first.seed, context.progress)
                builds = [partial(_save, *each) for each in zip(pack, heads, curves, strict=True)]
                steps = sum(each.steps for each in schedules)
                meter.count(steps * len(z) // steps_per_epoch(len(z), first.schedule.batch_size))
        share = (time.monotonic() - started) / len(pack)
    errors = {}
    for probe, build in zip(pack, builds, strict=True):
        try:
            context.get(probe, build, share)
        except DivergedError as error:
            errors[probe.key] = str(error)
    return errors


def _save(
    probe: Probe, head: Head, losses: Sequence[Point], context: BuildContext, folder: Path
) -> dict[str, Any]:
    result = probe.save_solved(head, losses[-1].metrics, context, folder)
    start, end = result["curve"]
    return result | {"curve": [start, *(point.model_dump() for point in losses[:-1]), end]}
