"""Gives a running sweep its executor on a Ray that has started."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from cgsweep.store.writer import safe_text
from cgsweep.sweep.execution.capacity import Capacity
from cgsweep.sweep.execution.dispatch import IDLE_SECONDS, Dispatcher
from cgsweep.sweep.execution.resources import cluster_nodes
from cgsweep.sweep.execution.worker import Executor
from cgsweep.sweep.run import SweepRun
from cgsweep.system.formatting import join_names


@contextmanager
def ray_executor(
    run: SweepRun,
    frozen: bool,
    shared: Sequence[object],
    scratch: Path,
    other_limits: Callable[[], Sequence[int | None]] | None,
) -> Iterator[Executor]:
    """Yield the executor, and note at its end which GPUs failed.

    `other_limits` gives the `max_concurrent` of the cluster's other sweeps. It is None on an
    embedded Ray.
    """
    from cgsweep.sweep.execution.ray_tune import RayExecutor

    autoscaling = other_limits is not None and run.store.settings.autoscaling
    capacity = Capacity(run.spec, frozen, cluster_nodes, other_limits or list, autoscaling)
    dispatcher = Dispatcher(capacity, run.log, IDLE_SECONDS if other_limits else math.inf)
    executor = RayExecutor(
        run.cache,
        dispatcher,
        run.raise_if_stopped,
        run.show_load,
        shared,
        scratch,
        while_worker_starts=run.mlflow.start,
    )
    try:
        with closing(executor):
            yield executor
    finally:
        if errors := dispatcher.bad_gpus.errors:
            names, error = join_names(list(map(str, errors))), next(iter(errors.values()))
            run.notes.append(f"{names} failed and got no more jobs. {safe_text(error)}")
