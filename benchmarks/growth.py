"""What features cost when data grows by 1%: python -m benchmarks.growth FOLDER [BACKBONE]."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cgsweep.backbones.resolve import full_name, resolve
from cgsweep.cache.cache import Cache
from cgsweep.data.loading import load_dataset
from cgsweep.data.source import Request
from cgsweep.stages.features import Features, Pretrained
from cgsweep.stages.stage import BuildContext

ROWS, ADDED, IMAGE_SIZE = 1000, 10, 112


def main(scratch: Path, folder: str, name: str = "timm:resnet18.a1_in1k") -> None:
    inputs = load_dataset(Request(folder, scratch, scratch / "index")).inputs
    rows = np.random.default_rng(0).permutation(len(inputs))[: ROWS + ADDED]
    backbone, _ = resolve(full_name(name, Path.cwd()), IMAGE_SIZE, inputs.read(0))
    context, pretrained = BuildContext(Cache(scratch / "cache")), Pretrained(backbone=backbone)
    context.get(pretrained)

    def cpu_seconds(taken: np.ndarray) -> float:
        started = time.process_time()
        context.get(Features(inputs=inputs.take(taken), pretrained=pretrained))
        return time.process_time() - started

    first = cpu_seconds(np.sort(rows[:ROWS]))
    print(f"{ROWS:,} rows: {first:.2f} CPU s")
    for change, taken in (("1% added", np.sort(rows)), ("1% removed, shuffled", rows[2 * ADDED :])):
        seconds = cpu_seconds(taken)
        print(f"{change}: {seconds:.3f} CPU s, {seconds / first:.2%} of that")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
