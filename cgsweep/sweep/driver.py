"""Runs the sweeps of one lease, one after another, each to an end that the database records."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import cast

from cgsweep.cache.shared import open_cache
from cgsweep.core.errors import CgsweepError, UnavailableError, describe
from cgsweep.core.records import Activity, State
from cgsweep.data.dataset import Split
from cgsweep.methods._base import METHODS
from cgsweep.store.log import log_of
from cgsweep.store.store import Store
from cgsweep.store.writer import LeaseLostError, SweepWriter
from cgsweep.sweep.execution.inline import InlineExecutor
from cgsweep.sweep.execution.jobs import Executor, Flow, is_disk_full
from cgsweep.sweep.execution.lease import Halted, Lease
from cgsweep.sweep.execution.ray_start import cluster_ray, embedded_ray
from cgsweep.sweep.execution.resources import (
    TrialResources,
    cluster_nodes,
    this_machine,
    trial_resources,
)
from cgsweep.sweep.loader import Loader, same_task
from cgsweep.sweep.mlflow_sync import Publisher
from cgsweep.sweep.run import DISK_FULL, Run
from cgsweep.sweep.search.policy import Search
from cgsweep.sweep.selection.choice import select
from cgsweep.sweep.selection.evaluation import Closing
from cgsweep.training.labels import Examples

DATABASE_PATIENCE_SECONDS = 600


class Driver:
    def __init__(
        self, store: Store, lease: Lease, on_cluster: bool = False, loader: Loader | None = None
    ):
        self.store, self.lease, self.on_cluster = store, lease, on_cluster
        self.loader = loader or Loader(store.settings)
        self._ray = ExitStack()
        self._scratch: Path | None = None

    def drive(self) -> None:
        with self._ray:
            database = self.store.database
            self._ray.callback(setattr, database, "patience", database.patience)
            database.patience = DATABASE_PATIENCE_SECONDS
            while sweep_id := self.lease.await_turn():
                self._run_to_end(sweep_id)

    def _run_to_end(self, sweep_id: str) -> None:
        store = self.store
        writer = self.lease.writer = SweepWriter(store.database, sweep_id, self.lease.token)
        notes = list(store.plan(sweep_id).notes)
        log = log_of(store.database, sweep_id)
        with suppress(LeaseLostError):
            state: State = "finished"
            reason = None
            with Publisher(store, writer, log) as publisher:
                try:
                    self._run(writer, log, notes, publisher)
                except LeaseLostError:
                    raise
                except KeyboardInterrupt:
                    state, self.lease.interrupted = "interrupted", True
                except Exception as error:
                    state, reason = _verdict(error, log)
                if state == "finished":
                    writer.show(Activity(what="Registering the model"))
                notes += publisher.finish(state)
            writer.close(state, reason, notes)
            log.info("The sweep is %s.%s", state, f" {reason}" if reason else "")

    def _run(
        self, writer: SweepWriter, log: logging.Logger, notes: list[str], publisher: Publisher
    ) -> None:
        store, sweep_id = self.store, writer.sweep_id
        sweep, plan = store.sweep(sweep_id), store.plan(sweep_id)
        spec = sweep.spec
        log.info(
            "Running %s on %s: %d of %d trials are done, and %s selects.",
            *(spec.method, spec.dataset, sweep.trials_done, sweep.trials_total, plan.objective),
        )
        writer.show(Activity(what="Reading the data"))
        self.loader.progress = lambda *_: self.lease.check()
        dataset = self.loader.same_dataset(spec, plan)
        run = Run(
            id=sweep_id,
            spec=spec,
            plan=plan,
            total=sweep.trials_total,
            method=METHODS.load(spec.method),
            task=same_task(spec, dataset, plan),
            store=store,
            writer=writer,
            cache=open_cache(store.settings),
            log=log,
            check=self.lease.check,
            notes=notes,
            trials=store.trials(sweep_id),
        )
        flow = _phases(run, Examples.of(dataset, Split.ID_TEST, Split.OOD_TEST))
        # A sweep that the cache answers whole starts no Ray.
        if first := next(flow, None):
            executor = self._executor(run)
            publisher.start()
            executor.run(cast(Flow[None], chain([first], flow)))

    def _executor(self, run: Run) -> Executor:
        if run.spec.executor == "inline":
            resources = trial_resources(run.spec, this_machine(), run.task.frozen)
            return InlineExecutor(run.cache, resources, run.check)
        if self._scratch is None:
            run.show("Starting Ray")
            ray = cluster_ray() if self.on_cluster else embedded_ray(self.lease.token)
            self._scratch = self._ray.enter_context(ray)
        from cgsweep.sweep.execution.ray_tune import RayExecutor

        # The launch has checked the request. If its nodes have left since, they may come back.
        resources = trial_resources(
            run.spec, cluster_nodes(), run.task.frozen, wait=self.on_cluster
        )
        slots = self._slots(run, resources)
        run.log.info("Each trial gets %g CPUs and %g GPUs.", resources.cpus, resources.gpus)
        bulky = (run.task.inputs, run.task.labels, run.task.test_rows)
        return RayExecutor(run.cache, resources, run.check, slots, bulky, self._scratch)

    def _slots(self, run: Run, resources: TrialResources) -> Callable[[], int]:
        @lru_cache(1)
        def during(second: int) -> int:
            others = self.lease.queue.sharing_cluster(self.lease.token) if self.on_cluster else []
            slots = resources.fair_slots(cluster_nodes(), others)
            run.hold(None if slots else "Waiting for resources")
            # Trials that wait are what makes an autoscaler add nodes.
            wanted = resources.limit or slots + 1 if self.store.settings.autoscaling else slots
            return max(1, wanted)

        return lambda: during(int(time.monotonic()))


def _phases(run: Run, test: Examples) -> Flow[None]:
    yield from Search(run).flow()
    selection, model = yield from select(run)
    yield from Closing(run, selection, model, test).flow()
    if saved := run.seconds_saved():
        run.note(f"The cache saved {saved:,.1f} s of work that earlier sweeps had done.")


def _verdict(error: Exception, log: logging.Logger) -> tuple[State, str | None]:
    if isinstance(error, Halted):
        return error.state, error.reason
    if is_disk_full(error):
        return "interrupted", DISK_FULL
    if isinstance(error, UnavailableError):
        return "interrupted", str(error)
    if not isinstance(error, CgsweepError):
        log.exception("The driver failed.")
    return "failed", describe(error)
