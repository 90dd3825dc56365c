"""The fine-tuning loop's throughput against a bare PyTorch loop, and its peak memory.

It needs only the training layers, and has random weights and images.
"""

import hashlib
import multiprocessing
import threading
import time
from collections.abc import Callable
from pathlib import Path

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
from cgsweep.data.inputs import ImageFiles
from cgsweep.methods._base import METHODS
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.task import Task
from cgsweep.training.labels import Examples, Labels, RowIndices

CLASSES = 10


def jpegs(folder: Path, count: int, side: int) -> ImageFiles:
    folder.mkdir(parents=True)
    random, digests = np.random.default_rng(0), []
    for number in range(count):
        coarse = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8))
        coarse.resize((side * 4 // 3, side)).save(folder / f"{number}.jpg", quality=90)
        digests.append(hashlib.sha256((folder / f"{number}.jpg").read_bytes()).digest())
    table = np.frombuffer(b"".join(digests), np.uint8).reshape(count, -1)
    return ImageFiles(folder, [f"{number}.jpg" for number in range(count)], table)


def prepare(
    inputs: ImageFiles, model: str, size: int, context: BuildContext, **arguments: int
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

    labels, names = Labels(CLASSES, (3,), examples(len(inputs)), examples(32)), tuple("0123456789")
    task = Task(
        inputs, labels, RowIndices(np.arange(0)), backbone, "val/accuracy", False, names, names[:3]
    )
    context.get(task.features.pretrained, lambda _, folder: encoder.save(folder) or {})
    return task, encoder


def bare_step(task: Task, encoder: Encoder, device: torch.device, batch: int) -> Callable[[], None]:
    """One step of a plain PyTorch loop, on a tensor that is on the device already."""
    crop = encoder.architecture.crop
    assert crop is not None
    head = torch.nn.Linear(task.backbone.width, CLASSES)
    network = torch.nn.Sequential(encoder.network, head).to(device).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    images = torch.randn(batch, 3, crop.size, crop.size)
    images = images.to(device, memory_format=torch.channels_last)
    labels = torch.arange(batch, device=device) % CLASSES

    def step() -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def throughput(
    scratch: Path, device: torch.device, model: str, size: int, batch: int, steps: int
) -> tuple[float, float]:
    """Images a second in epochs 2 and 3, with augmenting, validating and saving; and bare."""
    # The sides take turns, since a shared CPU's speed drifts by a tenth within a minute.
    # A GPU's turn is a whole epoch: reading its clock empties its queue.
    turn = steps if device.type == "cuda" else 1
    turns: dict[int, tuple[float, float]] = {}

    def progress(what: str, done: int, total: int) -> None:
        if what == "Fine-tuning" and done % turn == 0:
            started = now(device)
            for _ in range(turn):
                step()
            turns[done] = started, now(device)

    context = BuildContext(Cache(scratch / "cache"), device, torch.get_num_threads(), progress)
    task, encoder = prepare(jpegs(scratch / "jpegs", batch * steps, 480), model, size, context)
    step = bare_step(task, encoder, device, batch)
    params = {"epochs": 3, "batch_size": batch, "micro_batch": batch, "augmentation": "crop"}
    context.get(METHODS.load("ft").parse(params).plan(task, 0))

    both = turns[3 * steps][1] - turns[steps][1]
    bare = sum(end - start for done, (start, end) in turns.items() if done > steps)
    count = 2 * steps * batch
    return count / (both - bare), count / bare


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
