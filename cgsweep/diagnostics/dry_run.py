"""`--dry-run`: what a spec resolves to, and its cost, from timing a few steps on this machine."""

import random
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from cgsweep.backbones.encoder import Encoder
from cgsweep.backbones.resolve import refetch
from cgsweep.core.records import Estimate, Preview
from cgsweep.core.spec import SweepSpec
from cgsweep.stages.features import MAX_DECODED_BYTES
from cgsweep.stages.model import FinetunedFeatures, FreshHead, ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.task import Task
from cgsweep.stages.train import Finetune, Probe
from cgsweep.sweep.execution.resources import this_machine
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.preflight import CheckedSpec, preflight
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.curve import RUNGS
from cgsweep.training.gradients import GradientAccumulator
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.loss import ClassLoss
from cgsweep.training.reading import Reader
from cgsweep.training.schedule import Schedule, ScheduledOptimizer

_SETTINGS = 40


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
    tunes = any(isinstance(stage, Finetune) for each in wholes for stage in each)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        speeds = _Speeds(task, torch.device("cuda" if on_gpu else "cpu"), threads, tunes)
    finally:
        torch.set_num_threads(before)

    trial, whole = (
        statistics.fmean(sum(map(speeds.seconds, each)) for each in stages)
        for stages in (searches, wholes)
    )
    repeats = spec.seeds + bool(planner.folds) + spec.refit
    rows, backbone = len(task.inputs), task.backbone
    # The pretrained weights and the exported model; a running fine-tune also saves two moments.
    folds = max(1, len(planner.folds[: planner.finetune_folds]))
    copies = 2 + (min(spec.keep, spec.trials) * folds + 4) * tunes
    crop = backbone.architecture.crop
    pixels = rows * 3 * crop.size**2 if crop and tunes else 0
    return Estimate(
        seconds=rows * speeds.reading + spec.trials * trial + repeats * whole,
        trial_seconds=trial,
        bytes=4 * (rows * backbone.width + copies * backbone.parameters)
        + (pixels if pixels <= MAX_DECODED_BYTES else 0),
        device="a GPU" if on_gpu else f"{threads} CPU core{'s' * (threads > 1)}",
    )


def _stages(models: list[ModelStage]) -> list[Stage]:
    return [stage for model in models for stage in model.lineage()]


class _Speeds:
    """Measures the seconds that a row takes to read, score and fine-tune, and a probe's step."""

    def __init__(self, task: Task, device: torch.device, threads: int, tunes: bool):
        self._device, self._validation = device, len(task.labels.validation)
        fetched, labels = refetch(task.backbone), task.labels
        encoder = Encoder(task.backbone.architecture, fetched.network, fetched.tokenizer).to(device)
        head = Head(HeadShape(width=task.backbone.width, classes=labels.classes)).to(device)
        data, loss = TrainingSet(labels, device), ClassLoss()
        stepper = ScheduledOptimizer(
            Schedule(steps=9, batch_size=1, lr=1e-9), [(encoder, 1), (head, 1)]
        )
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

        def tune() -> None:
            GradientAccumulator(encoder, head, loss, len(rows))(inputs, batch)
            stepper.step(0)

        self._probing = self._time(probe)
        self._tuning = self._time(tune) / len(rows) if tunes else 0.0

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
        training = schedule.steps * schedule.batch_size * self._tuning
        return training + validations * self._validation * self._scoring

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
