"""The cost of a fine-tuning step under each `adapt`, on DINOv2-small with random weights.

python -m benchmarks.adapt [--size PIXELS] [--batch ROWS] [--steps N]
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import cpu_seconds, table
from benchmarks.finetuning import jpegs, prepare
from cgsweep.cache.cache import Cache
from cgsweep.methods.ft import FineTune
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.train import Finetune
from cgsweep.training.batches import Batch
from cgsweep.training.schedule import ScheduledOptimizer

MODEL = "vit_small_patch14_dinov2"
MODES = ("full", "last:2", "lora")


def stepper(stage: Finetune, context: BuildContext, stack: ExitStack) -> Callable[[], None]:
    """Return the trainer's step: reading a batch, its gradients and the optimiser."""
    start, data = stage.start, stage.validator(context).data
    model = stack.enter_context(
        stage.trainable(context, start.head(context), start.encoder(context))
    )
    parts = [(model.modules[name], factor) for name, factor in model.lr_factors.items()]
    optimizer = ScheduledOptimizer(stage.schedule, parts)
    batches = model.batches(repeat(np.arange(stage.schedule.batch_size)))

    def step() -> None:
        inputs, index = next(batches)
        model.backward(inputs, Batch(data, index))
        optimizer.step(0)

    return step


def measure(scratch: Path, size: int, batch: int, steps: int) -> None:
    context, inputs = BuildContext(Cache(scratch / "cache")), jpegs(scratch / "jpegs", batch, size)
    task, _ = prepare(inputs, MODEL, size, context, img_size=size)
    stages = {mode: FineTune(adapt=mode, batch_size=batch).plan(task, 0) for mode in MODES}
    context.get(task.features.decoded)
    activations = stages["last:2"].activations
    caching = cpu_seconds(lambda: context.get(activations))
    stored = sum(file.stat().st_size for file in context.get(activations).folder.glob("*.npy"))
    with ExitStack() as stack:
        sides = {mode: stepper(stage, context, stack) for mode, stage in stages.items()}
        # The sides take turns, since a shared CPU's speed drifts. The first turn warms up.
        _, *turns = ({m: cpu_seconds(step) for m, step in sides.items()} for _ in range(steps + 1))

    def row(mode: str) -> list[str]:
        gains = sorted(turn["full"] / turn[mode] for turn in turns)
        seconds = statistics.median(turn[mode] for turn in turns)
        spread = f"{gains[0]:.1f} to {gains[-1]:.1f}"
        return [mode, f"{seconds:.2f}", f"{statistics.median(gains):.1f}×", spread]

    table(["adapt", "CPU s a step", "Cheaper than full", "Range"], map(row, MODES))
    print(f"\nCaching a batch: {caching:.2f} CPU s, and {stored / batch / 1000:.0f} kB a row.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=112, help="a multiple of 14")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=5)
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), given.size, given.batch, given.steps)


if __name__ == "__main__":
    main()
