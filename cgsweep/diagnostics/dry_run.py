"""`--dry-run`: what a spec resolves to, and its cost, from timing a few steps on this machine."""

import copy
import random
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cgsweep.backbones.encoder import Encoder
from cgsweep.backbones.resolve import refetch
from cgsweep.core.records import Estimate, Preview
from cgsweep.core.spec import SweepSpec
from cgsweep.stages.activations import MAX_ACTIVATION_BYTES, without_padding
from cgsweep.stages.features import MAX_DECODED_BYTES
from cgsweep.stages.model import FinetunedFeatures, FreshHead, ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.task import Task
from cgsweep.stages.train import Finetune, Probe
from cgsweep.sweep.execution.resources import this_machine
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.preflight import CheckedSpec, preflight
from cgsweep.sweep.search.halving import MIN_TRIALS
from cgsweep.training.adaptation import lora_adapters
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.curve import RUNGS
from cgsweep.training.gradients import GradientAccumulator
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.last_blocks import Cut
from cgsweep.training.loss import ClassLoss
from cgsweep.training.reading import Reader
from cgsweep.training.schedule import Schedule, ScheduledOptimizer
from cgsweep.training.trainables import FinetuneOptions

_SETTINGS = 40
_SCHEDULE = Schedule(steps=9, batch_size=1, lr=1e-9)


def dry_run(spec: SweepSpec, loader: Loader, timed: bool = True) -> Preview:
    """Check a spec and run no trial. With `timed`, estimate its cost on this machine."""
    checked, cost = preflight(spec, loader), None
    if timed:
        loader.progress("Timing a few steps", 0, 0)
        cost = _estimate(spec, checked)
    return Preview(spec=spec, plan=checked.plan, first_trial=checked.first_trial, estimate=cost)


def _estimate(spec: SweepSpec, checked: CheckedSpec) -> Estimate:
    """Estimate a sweep with an empty cache and no pruning, from random settings of its space."""
    (here,) = this_machine()
    threads = max(1, int(min(checked.resources.cpus, here.cpus)))
    on_gpu = bool(checked.resources.gpus and here.gpus)
    planner, task, rng = checked.planner, checked.task, random.Random(0)
    settings = [checked.plan.space.draw(rng) for _ in range(_SETTINGS)]
    # A search trial trains once for each fold.
    searches = [_stages(planner.validated(params, 0)) for params in settings]
    wholes = [_stages([planner.model(params, 0)]) for params in settings]
    finetunes = [stage for each in wholes for stage in each if isinstance(stage, Finetune)]
    tunes = bool(finetunes)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        speeds = _Speeds(task, torch.device("cuda" if on_gpu else "cpu"), threads)
        trial, whole = (
            statistics.fmean(sum(map(speeds.seconds, each)) for each in stages)
            for stages in (searches, wholes)
        )
    finally:
        torch.set_num_threads(before)

    cached = [each for each in speeds.top_blocks.values() if each.bytes]
    repeats = spec.seeds + bool(planner.folds) + spec.refit
    rows, backbone = len(task.inputs), task.backbone
    # The pretrained weights and the exported model; a checkpoint also holds two moments.
    folds = max(1, len(planner.folds[: planner.finetune_folds]))
    paused = spec.trials // 2 if spec.pruner == "asha" and spec.trials >= MIN_TRIALS else 0
    copies = 2 + (min(spec.keep, spec.trials) * folds + 4 + 3 * paused) * tunes
    crop = backbone.architecture.crop
    pixels = rows * 3 * crop.size**2 if crop and tunes else 0
    return Estimate(
        seconds=rows * (speeds.reading + sum(each.caching for each in cached))
        + spec.trials * trial
        + repeats * whole,
        trial_seconds=trial,
        bytes=4 * (rows * backbone.width + copies * backbone.parameters)
        + (pixels if pixels <= MAX_DECODED_BYTES else 0)
        + sum(each.bytes for each in cached),
        device="a GPU" if on_gpu else f"{threads} CPU core{'s' * (threads > 1)}",
    )


def _stages(models: list[ModelStage]) -> list[Stage]:
    return [stage for model in models for stage in model.lineage()]


@dataclass(frozen=True)
class _TopBlocks:
    """What `adapt=last:N` costs. Times are seconds a row."""

    caching: float
    scoring: float
    """From cached activations."""
    tuning: float
    """From cached activations."""
    bytes: int
    """The size of all rows' activations, or 0 if they will not be stored."""


class _Speeds:
    """Measures the seconds that a row takes to read, score and fine-tune, and a probe's step."""

    def __init__(self, task: Task, device: torch.device, threads: int):
        self._device, self._validation = device, len(task.labels.validation)
        fetched, labels = refetch(task.backbone), task.labels
        encoder = Encoder(task.backbone.architecture, fetched.network, fetched.tokenizer).to(device)
        head = Head(HeadShape(width=task.backbone.width, classes=labels.classes)).to(device)
        data, loss = TrainingSet(labels, device), ClassLoss()
        stepper = ScheduledOptimizer(_SCHEDULE, [(head, 1)])
        small = device.type == "cpu" and task.backbone.parameters > 5e6
        index = np.arange(min(4 if small else 32, len(data)))
        reader, rows = Reader(task.inputs, encoder, device, threads), labels.train.rows[index]
        self.reading = self._time(lambda: list(reader.features(rows))) / len(rows)

        inputs, batch = next(reader.batches([rows])), Batch(data, torch.tensor(index).to(device))
        with torch.no_grad():
            self._scoring = self._time(lambda: encoder(inputs)) / len(rows)
        z = torch.ones(min(1024, len(data)), task.backbone.width, device=device)

        def probe() -> None:
            loss(head, z, Batch(data, slice(len(z)))).backward()
            stepper.step(0)

        self._probing = self._time(probe)
        self._encoder, self._head, self._inputs, self._batch = encoder, head, inputs, batch
        self._rows = len(task.inputs)
        self._tuning: dict[tuple[int | None, bool], float] = {}
        self.top_blocks: dict[int, _TopBlocks] = {}

    def seconds(self, stage: object) -> float:
        if isinstance(stage, FinetunedFeatures):
            return len(stage.inputs) * self._scoring
        if isinstance(stage, Probe):
            return stage.schedule.steps * self._probing
        if not isinstance(stage, Finetune):
            return 0.0
        schedule = stage.schedule
        validations = len(RUNGS) + schedule.steps // (schedule.validate_every or schedule.steps)
        validations += isinstance(stage.start, FreshHead)  # At step 0.
        top = self._cached_top_blocks(stage)
        tuning = top.tuning if top and stage.trains_on_activations else self._step(stage.tuning)
        scoring = top.scoring if top else self._scoring
        training = schedule.steps * schedule.batch_size * tuning
        return training + validations * self._validation * scoring

    def _step(self, options: FinetuneOptions) -> float:
        """Return the seconds a row of a step from the inputs. LoRA's rank hardly changes them."""
        key = options.last_blocks, options.lora_rank is not None
        if key not in self._tuning:
            encoder, example = copy.deepcopy(self._encoder), self._inputs[:1]
            if options.last_blocks:
                Cut(encoder, options.last_blocks, example).freeze()
            rank = options.lora_rank
            with lora_adapters(encoder, rank, 0, example) if rank else nullcontext():
                self._tuning[key] = self._time_step(encoder, encoder, self._inputs)
        return self._tuning[key]

    def _cached_top_blocks(self, stage: Finetune) -> _TopBlocks | None:
        """Return the costs with cached activations, or None if this fine-tune will have none."""
        if stage.activations is None:
            return None
        if (count := stage.activations.top_blocks) not in self.top_blocks:
            self.top_blocks[count] = self._time_top_blocks(count)
        return self.top_blocks[count] if self.top_blocks[count].bytes else None

    def _time_top_blocks(self, count: int) -> _TopBlocks:
        encoder, inputs, unused = copy.deepcopy(self._encoder), self._inputs, _TopBlocks(0, 0, 0, 0)
        cut = Cut(encoder, count, inputs[:1])
        if not cut.is_complete(inputs):
            return unused
        activations = cut.activations(inputs)
        is_text = encoder.architecture.modality == "text"
        stored = without_padding(activations) if is_text else activations
        if (size := stored.nbytes * self._rows // len(inputs)) > MAX_ACTIVATION_BYTES:
            return unused
        cut.freeze()
        with torch.no_grad():
            caching = self._time(lambda: cut.activations(inputs)) / len(inputs)
            scoring = self._time(lambda: cut.features(activations)) / len(inputs)
        tuning = self._time_step(encoder, cut.features, activations)
        return _TopBlocks(caching, scoring, tuning, size)

    def _time_step(
        self, encoder: Encoder, forward: Callable[[Tensor], Tensor], inputs: Tensor
    ) -> float:
        stepper = ScheduledOptimizer(_SCHEDULE, [(encoder, 1), (self._head, 1)])
        accumulate = GradientAccumulator(encoder, self._head, ClassLoss(), len(inputs), forward)

        def step() -> None:
            accumulate(inputs, self._batch)
            stepper.step(0)

        return self._time(step) / len(inputs)

    def _time(self, action: Callable[[], object]) -> float:
        """Return the shortest of three runs, since the first also warms up."""
        seconds = []
        for _ in range(3):
            started = time.perf_counter()
            action()
            if self._device.type == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
        return min(seconds)
