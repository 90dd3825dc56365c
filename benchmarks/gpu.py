"""Time fine-tuning, compiled and not, against a plain loop on a GPU; and packed probes.

    python -m benchmarks.gpu

It needs no Ray, MLflow, download or data.
"""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import finetuning, probes
from benchmarks.common import table
from cgsweep.training.devices import UnusableGpuError, check_gpu

TARGET = "The target on an H100, at the defaults: 3,000 images/s, and 95% of the plain loop."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--model", default="vit_base_patch16_224", help="a timm architecture")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=60, help="in each of three epochs")
    parser.add_argument("--no-compile", action="store_true", help="leave out the compiled run")
    given = parser.parse_args()
    if given.device.type == "cuda":
        try:
            print(check_gpu(given.device.index or 0))
        except UnusableGpuError as error:
            parser.error(f"{error}\nTo try the script: --device cpu --batch 2 --steps 16")
    with tempfile.TemporaryDirectory() as scratch:

        def row(compile: bool) -> list[str]:
            ours, bare, first_epoch = finetuning.throughput(
                *(Path(scratch), given.device, given.model, 224, given.batch, given.steps),
                validation_steps=max(1, given.steps // 5),
                compile=compile,
            )
            figures = f"{ours:,.1f}", f"{bare:,.1f}", f"{ours / bare:.1%}", f"{first_epoch:.1f}"
            return ["--compile" if compile else "Default", *figures]

        header = ["Run", "cgsweep, images/s", "Plain loop, images/s", "Share", "First epoch, s"]
        table(header, map(row, [False] if given.no_compile else [False, True]))
    print(TARGET)
    taken = probes.packs(given.device, 5 * given.steps)
    table([f"{name}, ms a step" for name in taken], [[f"{ms:.3f}" for ms in taken.values()]])


if __name__ == "__main__":
    main()
