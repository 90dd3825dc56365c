"""The benchmarks of docs/performance.md. Each compares within one run, so keep the machine idle."""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import driver, finetuning, probes
from benchmarks.common import table
from cgsweep.core.settings import silence_libraries

CPU = torch.device("cpu")


def _warm(scratch: Path, quick: bool) -> None:
    driver.warm_cache(scratch, 6 if quick else 20)


def _packs(scratch: Path, quick: bool) -> None:
    taken = probes.packs(CPU, 30 if quick else 200)
    ratio = f"{taken['packed'] / taken['products']:.2f}×"
    header = [*(f"{name}, ms a step and setting" for name in taken), "packed over products"]
    table(header, [[*(f"{ms:.2f}" for ms in taken.values()), ratio]])


def _lbfgs(scratch: Path, quick: bool) -> None:
    rows = (probes.solvers(shape, 600 if quick else 6000) for shape in probes.SHAPES)
    table(["Shape", "Objective", "AdamW, CPU s", "L-BFGS, CPU s", "Gain"], rows)


def _throughput(scratch: Path, quick: bool) -> None:
    ours, bare, _ = finetuning.throughput(scratch, CPU, "resnet18", 64, 32, 8 if quick else 32)
    header = ["From JPEG files, images/s", "Bare model, images/s", "Share"]
    table(header, [[f"{ours:.0f}", f"{bare:.0f}", f"{ours / bare:.0%}"]])


def _overhead(scratch: Path, quick: bool) -> None:
    driver.overhead(scratch, [100] if quick else [100, 1000])


def _memory(scratch: Path, quick: bool) -> None:
    counts = (200, 2000) if quick else (2000, 20_000)
    rows = ([f"{n:,}", *map(round, finetuning.peak_memory(scratch, n))] for n in counts)
    table(["Images", "After the imports, MB", "Peak, MB"], rows)


def main() -> None:
    parts = (_packs, _lbfgs, _throughput, _memory, _warm, _overhead)
    by_name = {part.__name__[1:]: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller, for tuning")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--scratch", type=Path, help="a new folder in which to keep the sweeps")
    given = parser.parse_args()
    silence_libraries()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.only:
            print(f"\n## {name}", flush=True)
            by_name[name]((given.scratch or Path(scratch)).absolute() / name, given.quick)


if __name__ == "__main__":
    main()
