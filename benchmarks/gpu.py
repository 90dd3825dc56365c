"""Time fine-tuning against a plain bf16 loop, and packed against single probes, on a GPU.

    python -m benchmarks.gpu

It needs no Ray, MLflow, download or data.
"""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import finetuning, probes
from benchmarks.common import table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--model", default="vit_base_patch16_224", help="a timm architecture")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=60, help="in each of three epochs")
    given = parser.parse_args()
    if given.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU. To try the script: --device cpu --batch 2 --steps 16")
    with tempfile.TemporaryDirectory() as scratch:
        rates = finetuning.throughput(
            Path(scratch), given.device, given.model, 224, given.batch, given.steps
        )
    table(["cgsweep, images/s", "Plain loop, images/s"], [[f"{rate:,.1f}" for rate in rates]])
    taken = probes.packs(given.device, 5 * given.steps)
    table([f"{name}, ms a step" for name in taken], [[f"{ms:.3f}" for ms in taken.values()]])


if __name__ == "__main__":
    main()
