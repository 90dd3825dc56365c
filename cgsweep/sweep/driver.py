"""The driver: runs the sweeps of one lease, one after another, and records how each ends."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from pathlib import Path

from cgsweep.cache.shared import open_cache
from cgsweep.core.errors import CgsweepError, describe
from cgsweep.core.records import Activity, State
from cgsweep.data.dataset import Split
from cgsweep.methods._base import METHODS
from cgsweep.store.store import Store
from cgsweep.store.writer import LeaseLostError, SweepLog, SweepWriter
from cgsweep.sweep.execution.inline import InlineExecutor
from cgsweep.sweep.execution.jobs import Executor
from cgsweep.sweep.execution.lease import Lease, SweepStopped
from cgsweep.sweep.execution.ray_start import cluster_ray, embedded_ray
from cgsweep.sweep.execution.resources import (
    TrialResources,
    cluster_nodes,
    this_machine,
    trial_resources,
)
from cgsweep.sweep.execution.worker import describe_outage
from cgsweep.sweep.loader import Loader, planned_task
from cgsweep.sweep.mlflow_sync import MlflowSync
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search_phase import search
from cgsweep.sweep.selection.choice import select_model
from cgsweep.sweep.selection.evaluation import FinalEvaluation
from cgsweep.sweep.selection.export import export_model, is_exported
from cgsweep.sweep.trials import note_cache_savings
from cgsweep.training.labels import Examples

DATABASE_PATIENCE_SECONDS = 600


def run_phases(run: SweepRun, test_labels: Examples) -> None:
    """Run a sweep from wherever it stands. Each phase skips the work that is recorded already."""
    search(run)
    selection, model = select_model(run)

    # Test labels are used only from here on, after the selection is recorded.
    evaluation = FinalEvaluation(run, selection, model, test_labels)
    if not evaluation.model_is_recorded():
        evaluation.repeat_winner_on_fresh_seeds()
        evaluation.predict_test_rows()
        export_model(run, selection, model, evaluation.model_scores())
        # This comes last, because it tells readers that the model is ready.
        evaluation.record_model_scores()
    elif not is_exported(run, selection):  # The model's folder was lost.
        export_model(run, selection, model, evaluation.model_scores())
    note_cache_savings(run)


class Driver:
    def __init__(
        self, store: Store, lease: Lease, on_cluster: bool = False, loader: Loader | None = None
    ):
        self._store, self._lease, self._on_cluster = store, lease, on_cluster
        self._loader = loader or Loader(store.settings)
        self._driver_cleanup, self._sweep_cleanup = ExitStack(), ExitStack()
        self._ray_scratch: Path | None = None

    def run(self) -> None:
        database = self._store.database
        with self._driver_cleanup:
            self._driver_cleanup.callback(setattr, database, "patience", database.patience)
            database.patience = DATABASE_PATIENCE_SECONDS
            while sweep_id := self._lease.next_sweep():
                with suppress(LeaseLostError):
                    self._run_sweep(sweep_id)

    def _run_sweep(self, sweep_id: str) -> None:
        store = self._store
        writer = self._lease.writer = SweepWriter(store.database, sweep_id, self._lease.token)
        notes, log = list(store.plan(sweep_id).notes), SweepLog(store.database, sweep_id)
        state: State = "finished"
        reason = None
        with MlflowSync(store, writer, log) as mlflow_sync:
            try:
                with self._sweep_cleanup:
                    run_phases(*self._load(writer, log, notes, mlflow_sync))
            except LeaseLostError:
                raise
            except KeyboardInterrupt:
                state, self._lease.interrupted = "interrupted", True
            except Exception as error:
                state, reason = _state_after(error, log)
            if state == "finished":
                writer.set_activity(Activity(what="Registering the model"))
            notes += mlflow_sync.finish(state)
        writer.close(state, reason, notes)
        log.info("The sweep is %s.%s", state, f" {reason}" if reason else "")

    def _load(
        self, writer: SweepWriter, log: logging.Logger, notes: list[str], mlflow_sync: MlflowSync
    ) -> tuple[SweepRun, Examples]:
        """Load the sweep and its data. The test labels are kept apart from the rest."""
        store, sweep_id = self._store, writer.sweep_id
        sweep, plan = store.sweep(sweep_id), store.plan(sweep_id)
        spec = sweep.spec.but(trials=sweep.trials_total)  # A resume may have raised the total.
        log.info(
            "Running %s on %s: %d of %d trials are done, and %s selects.",
            *(spec.method, spec.dataset, sweep.trials_done, spec.trials, plan.objective),
        )
        writer.set_activity(Activity(what="Reading the data"))
        self._loader.progress = lambda *_: self._lease.raise_if_stopped()
        dataset = self._loader.same_dataset(spec, plan)
        run = SweepRun(
            id=sweep_id,
            spec=spec,
            plan=plan,
            method=METHODS.load(spec.method),
            task=planned_task(spec, dataset, plan),
            trials=store.trials(sweep_id),
            notes=notes,
            store=store,
            writer=writer,
            cache=open_cache(store.settings),
            log=log,
            raise_if_stopped=self._lease.raise_if_stopped,
            start_executor=partial(self._start_executor, mlflow_sync),
        )
        return run, Examples.of(dataset, Split.ID_TEST, Split.OOD_TEST)

    def _start_executor(self, mlflow_sync: MlflowSync, run: SweepRun) -> Executor:
        """Called for the first job, so a sweep that is wholly cached starts no Ray."""
        if run.spec.executor == "inline":
            resources = trial_resources(run.spec, this_machine(), run.task.frozen)
            mlflow_sync.start()
            return InlineExecutor(run.cache, resources, run.raise_if_stopped)
        if self._ray_scratch is None:
            run.show("Starting Ray")
            ray = cluster_ray() if self._on_cluster else embedded_ray(self._lease.token)
            self._ray_scratch = self._driver_cleanup.enter_context(ray)
        from cgsweep.sweep.execution.ray_tune import RayExecutor

        # The launch has checked the request. If its nodes have left since, they may come back.
        resources = trial_resources(run.spec, cluster_nodes(), run.task.frozen, self._on_cluster)
        run.log.info("Each trial gets %g CPUs and %g GPUs.", resources.cpus, resources.gpus)
        mlflow_sync.start()
        slots = self._slot_counter(run, resources)
        shared = (run.task.inputs, run.task.labels, run.task.test_rows)
        executor = RayExecutor(
            run.cache, resources, run.raise_if_stopped, slots, shared, self._ray_scratch
        )
        self._sweep_cleanup.callback(executor.close)
        return executor

    def _slot_counter(self, run: SweepRun, resources: TrialResources) -> Callable[[], int]:
        """Return a function that says how many jobs may run. It asks Ray at most once a second."""

        @lru_cache(1)
        def slots_at(second: int) -> int:
            lease = self._lease
            others = lease.queue.sharing_cluster(lease.token) if self._on_cluster else []
            slots = resources.fair_slots(cluster_nodes(), others)
            run.show_waiting(slots == 0)
            if self._store.settings.autoscaling:
                # An autoscaler adds nodes only for trials that wait.
                return resources.limit or slots + 1
            return max(1, slots)

        return lambda: slots_at(int(time.monotonic()))


def _state_after(error: Exception, log: logging.Logger) -> tuple[State, str | None]:
    if isinstance(error, SweepStopped):
        return error.state, error.reason
    if outage := describe_outage(error):
        return "interrupted", outage
    if not isinstance(error, CgsweepError):
        log.exception("The driver failed.")
    return "failed", describe(error)
