"""What one probe costs on 200,000 rows as the grid of classes × domains grows."""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import cpu_seconds, table
from cgsweep.backbones.resolve import NONE, resolve
from cgsweep.cache.cache import Cache
from cgsweep.data.inputs import Vectors
from cgsweep.methods._base import METHODS
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.task import Task
from cgsweep.training.labels import Examples, Labels, RowIndices

ROWS, WIDTH, STEPS = 200_000, 64, 200
GRIDS = ((50, 5), (500, 50))
DEFAULT_METHODS = ("crm", "additive-gaussian", "lc", "sla", "group-dro", "cfa", "lp")


def make_task(classes: int, domains: int) -> Task:
    """A tenth of the cells is unseen, and a fifth of the other cells' rows validates."""
    rng = np.random.default_rng(0)
    y, e = rng.integers(classes, size=ROWS), rng.integers(domains, size=ROWS)
    means = [rng.standard_normal((size, WIDTH), np.float32) for size in (classes, domains)]
    vectors = means[0][y] + means[1][e] + 2 * rng.standard_normal((ROWS, WIDTH), np.float32)
    rows = Examples(np.arange(ROWS), y, e, (y + e) % 10 == 0)
    validates = rows.ood | (rng.random(ROWS) < 0.2)
    return Task(
        inputs=Vectors(vectors),
        labels=Labels(classes, (domains,), rows.take(~validates), rows.take(validates)),
        test_rows=RowIndices(np.arange(0)),
        backbone=resolve(NONE, None, vectors[0])[0],
        objective="ood_val/accuracy",
        frozen=True,
        classes=tuple(map(str, range(classes))),
        domains=tuple(map(str, range(domains))),
    )


def measure(method: str, classes: int, domains: int) -> str:
    """Build a head of 200 steps, with its finishing pass and its validation."""
    torch.set_num_threads(1)
    kind = METHODS.load(method)
    params = {"lp_iterations": STEPS} if "lp_iterations" in kind.model_fields else {}
    stage = kind.parse(params).plan(make_task(classes, domains), 0)
    with tempfile.TemporaryDirectory() as folder:
        context = BuildContext(Cache(Path(folder)), torch.device("cpu"))
        context.get(stage.features)
        seconds = cpu_seconds(lambda: context.get(stage))
        score = context.get(stage).result["metrics"]["ood_val/accuracy"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{seconds:.1f} s, {peak:,.0f} MB, {score:.2%}"


def main() -> None:
    # A process for each, so that its peak memory is its own. The imports are done beforehand.
    context = get_context("forkserver")
    context.set_forkserver_preload(["cgsweep.methods.crm", "torch._dynamo"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        rows = (
            [method, *(pool.submit(measure, method, *grid).result() for grid in GRIDS)]
            for method in sys.argv[1:] or DEFAULT_METHODS
        )
        table(["Method", *(f"{classes} × {domains}" for classes, domains in GRIDS)], rows)


if __name__ == "__main__":
    main()
