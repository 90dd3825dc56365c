"""The fine-tuning loop's throughput against a bare PyTorch loop, and its peak memory.

It needs only the training layers, and has random weights and images.
"""

import hashlib
import multiprocessing
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import torch
from PIL import Image
from torch.nn.functional import cross_entropy

from benchmarks.clock import now
from cgsweep.backbones.architecture import Architecture, Backbone, Crop
from cgsweep.backbones.encoder import Encoder
from cgsweep.backbones.timm_models import rebuild
from cgsweep.cache.cache import Cache
from cgsweep.core.records import Point
from cgsweep.data.inputs import ImageFiles
from cgsweep.methods._base import METHODS
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.task import Task
from cgsweep.training.compute.precision import Precision
from cgsweep.training.labels import Examples, Labels, RowIndices

CLASSES = 10


def jpegs(folder: Path, count: int, side: int) -> ImageFiles:
    folder.mkdir(parents=True, exist_ok=True)
    random, digests = np.random.default_rng(0), []
    for number in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
        if not (file := folder / f"{number}.jpg").exists():
            coarse.resize((side * 4 // 3, side)).save(file, quality=90)
        digests.append(hashlib.sha256(file.read_bytes()).digest())
    table = np.frombuffer(b"".join(digests), np.uint8).reshape(count, -1)
    return ImageFiles(folder, [f"{number}.jpg" for number in range(count)], table)


def prepare(
    inputs: ImageFiles,
    model: str,
    size: int,
    context: BuildContext,
    validated: int = 32,
    **arguments: int,
) -> tuple[Task, Encoder]:
    config = {"model": model, "arguments": arguments, "layer": None}
    crop = Crop(size=size, short_side=size)
    architecture = Architecture(family="timm", modality="image", config=config, crop=crop)
    encoder = Encoder(architecture, rebuild(config))
    width = encoder(torch.zeros(1, 3, size, size)).shape[1]
    backbone = Backbone(
        name=model, architecture=architecture, weights=model, width=width, parameters=0, tags=()
    )

    def examples(count: int) -> Examples:
        rows = np.arange(count)
        return Examples(rows, rows % CLASSES, rows % 3, np.zeros(count, bool))

    labels = Labels(CLASSES, (3,), examples(len(inputs)), examples(validated))
    names = tuple("0123456789")
    task = Task(
        inputs, labels, RowIndices(np.arange(0)), backbone, "val/accuracy", False, names, names[:3]
    )
    context.get(task.features.pretrained, lambda _, folder: encoder.save(folder) or {})
    return task, encoder


class BareLoop:
    """A plain PyTorch loop in the device's precision, on a tensor that is on the device already."""

    def __init__(self, task: Task, encoder: Encoder, device: torch.device, batch: int):
        crop = encoder.architecture.crop
        assert crop is not None
        head = torch.nn.Linear(task.backbone.width, CLASSES)
        self.network = torch.nn.Sequential(encoder.network, head).to(device).train()
        self.optimizer = torch.optim.AdamW(self.network.parameters(), 1e-4, fused=True)
        images = torch.randn(batch, 3, crop.size, crop.size)
        self.images = images.to(device, memory_format=torch.channels_last)
        self.labels = torch.arange(batch, device=device) % CLASSES
        self.precision = Precision.fastest(device)

    def train(self, steps: int) -> None:
        scaler = self.precision.scaler
        for _ in range(steps):
            with self.precision.autocast():
                loss = cross_entropy(self.network(self.images), self.labels)
            scaler.scale(loss).backward()
            scaler.step(self.optimizer)
            scaler.update()
            self.optimizer.zero_grad()

    def validate(self, steps: int) -> None:
        self.network.eval()
        with torch.no_grad(), self.precision.autocast():
            for _ in range(steps):
                self.network(self.images)
        self.network.train()


class Throughput(NamedTuple):
    ours: float
    """Images a second in epochs 2 and 3, with loading, augmenting, validating and saving."""
    bare: float
    first_epoch: float
    """In seconds. It includes any compiling."""


def throughput(
    scratch: Path,
    device: torch.device,
    model: str,
    size: int,
    batch: int,
    steps: int,
    validation_steps: int = 0,
    compile: bool = False,
) -> Throughput:
    """Both sides validate on `validation_steps` batches. With 0, only cgsweep does, on 32 rows."""
    # The sides take turns, since a shared CPU's speed drifts by a tenth within a minute.
    # A GPU's turn is a whole epoch: reading its clock empties its queue.
    turn = steps if device.type == "cuda" else 1
    turns: list[tuple[float, float]] = []
    epoch_ends: list[float] = []

    def take_turn(work: Callable[[int], None], count: int) -> None:
        started = now(device)
        work(count)
        turns.append((started, now(device)))

    def progress(what: str, done: int, total: int) -> None:
        if what == "Fine-tuning" and done % turn == 0:
            take_turn(loop.train, turn)
            epoch_ends.extend([turns[-1][1]] * (done % steps == 0))

    def report(point: Point) -> None:
        if point.scores and validation_steps:
            take_turn(loop.validate, validation_steps)
        if point.step == 0:
            epoch_ends.append(now(device))

    def seconds(first: int, last: int) -> tuple[float, float]:
        """Return each side's time from the end of one epoch to the end of another."""
        start, end = epoch_ends[first], epoch_ends[last]
        bare = sum(stop - begin for begin, stop in turns if start < stop <= end)
        return end - start - bare, bare

    cache, threads = Cache(scratch / "cache"), torch.get_num_threads()
    context = BuildContext(cache, device, threads, progress, report, compile=compile)
    inputs = jpegs(scratch / "jpegs", batch * steps, 480)
    task, encoder = prepare(inputs, model, size, context, batch * validation_steps or 32)
    loop = BareLoop(task, encoder, device, batch)
    params = {"epochs": 3, "batch_size": batch, "micro_batch": batch, "augmentation": "crop"}
    # Another seed, or the compiled run would come from the cache.
    context.get(METHODS.load("ft").parse(params).plan(task, int(compile)))

    count, (ours, bare) = 2 * steps * batch, seconds(1, 3)
    return Throughput(count / ours, count / bare, seconds(0, 1)[0])


def peak_memory(scratch: Path, count: int) -> tuple[float, float]:
    """MB without mapped files, in a process of its own: at the start, and at the peak."""
    inputs = jpegs(scratch / f"jpegs-{count}", count, 64)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_peak_memory, (inputs, scratch / f"cache-{count}"))


def _peak_memory(inputs: ImageFiles, cache: Path) -> tuple[float, float]:
    def unmapped() -> float:
        memory = psutil.Process().memory_info()
        return (memory.rss - memory.shared) / 1e6

    def watch() -> None:
        while True:
            seen.append(unmapped())
            time.sleep(0.01)

    torch.set_num_threads(1)
    seen, context = [unmapped()], BuildContext(Cache(cache))
    threading.Thread(target=watch, daemon=True).start()
    task, _ = prepare(inputs, "test_resnet", 64, context)
    context.get(task.features)
    context.get(METHODS.load("ft").parse({"epochs": 1, "batch_size": 32}).plan(task, 0))
    return seen[0], max(seen)
