"""The driver: runs the sweeps of one lease, one after another, and records how each ends."""

from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from cgsweep.core.errors import CgsweepError, describe
from cgsweep.core.records import Activity, State
from cgsweep.data.dataset import Dataset, Split
from cgsweep.stages.calibrate import calibrated
from cgsweep.store.models import ModelStore
from cgsweep.store.store import Store, refit_name
from cgsweep.store.writer import LeaseLostError
from cgsweep.sweep.cost import record_cost
from cgsweep.sweep.execution.inline import InlineExecutor
from cgsweep.sweep.execution.lease import Lease, SweepStopped
from cgsweep.sweep.execution.ray_start import cluster_ray, embedded_ray
from cgsweep.sweep.execution.resources import this_machine, trial_resources
from cgsweep.sweep.execution.worker import Executor, describe_outage
from cgsweep.sweep.executors import ray_executor
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.packing import resources_in_driver
from cgsweep.sweep.repairs import run_with_repairs
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search_phase import search
from cgsweep.sweep.selection.assessment import assess
from cgsweep.sweep.selection.choice import select_model
from cgsweep.sweep.selection.evaluation import FinalEvaluation
from cgsweep.sweep.selection.export import export_model, export_refit
from cgsweep.system.plugin_files import changed_files
from cgsweep.system.plugins import using_plugins
from cgsweep.training.labels import Examples

DATABASE_PATIENCE_SECONDS = 600


def run_phases(run: SweepRun, dataset: Dataset) -> None:
    """Run a sweep from wherever it stands. Each phase skips the work that is recorded already."""
    search(run)
    selection, selected = select_model(run)
    assessment = assess(run, selection, selected, dataset)
    if assessment.near_copies:
        run.note(assessment.near_copies)
    model = calibrated(selected.model, assessment.temperature)

    # Test labels are used only from here on, after the selection is recorded.
    test_labels = Examples.of(dataset, Split.ID_TEST, Split.OOD_TEST)
    evaluation = FinalEvaluation(run, selection, model, test_labels)
    models, recorded = ModelStore(run.store, run.id), evaluation.model_is_recorded()
    if not recorded:
        evaluation.repeat_winner_on_fresh_seeds()
        evaluation.predict_test_rows()
        twins = selected.validated if run.plan.folds else []
        evaluation.record_answers(dataset, [calibrated(x, assessment.temperature) for x in twins])
    if not (recorded and models.is_whole(selection.number)):
        export_model(run, selection, assessment, model, evaluation.model_scores())
    if run.spec.refit and not models.is_whole(refit_name(selection.number)):
        export_refit(run, selection, assessment, selected, dataset)
    record_cost(run)
    if not recorded:
        # This comes last, because it tells readers that the model is ready.
        evaluation.record_model_scores()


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
                run = SweepRun(self._store, self._lease, sweep_id, self._start_executor)
                with suppress(LeaseLostError):
                    self._run_sweep(run)

    def _run_sweep(self, run: SweepRun) -> None:
        state: State = "finished"
        reason = None
        with closing(run.mlflow):
            try:
                with using_plugins(run.plan.plugins), self._sweep_cleanup:
                    for path in changed_files(run.plan.plugins):
                        run.note(
                            f"{path} has changed, and the sweep ran the copy that it stored at "
                            "launch. Launch a new sweep to use the edit."
                        )
                    run_with_repairs(run, run_phases, run.load(self._loader))
            except LeaseLostError:
                raise
            except KeyboardInterrupt:
                state, self._lease.interrupted = "interrupted", True
            except SweepStopped as stop:
                state, reason = stop.state, stop.reason
            except Exception as error:
                outage = describe_outage(error)
                state, reason = "interrupted" if outage else "failed", outage or describe(error)
                if not (outage or isinstance(error, CgsweepError)):
                    run.log.exception("The driver failed.")
            if state == "finished":
                run.writer.set_activity(Activity(what="Registering the model"))
            run.notes += run.mlflow.finish(state, reason, run.notes)
        run.log.info("The sweep is %s.%s", state, f" {reason}" if reason else "")
        run.writer.close(state, reason, run.notes)

    def _start_executor(self, run: SweepRun) -> Executor:
        """Called for the first job, so a sweep that is wholly cached starts no Ray."""
        if run.spec.executor == "inline":
            resources = trial_resources(run.spec, this_machine(), run.task.frozen)
            run.mlflow.start()
            return InlineExecutor(run.cache, resources, run.raise_if_stopped)
        if not self._on_cluster and (own := resources_in_driver(run)):
            run.log.info("The features are cached and the heads are small, so Ray is not needed.")
            run.mlflow.start()
            return InlineExecutor(run.cache, own, run.raise_if_stopped)
        if self._ray_scratch is None:
            run.show("Starting Ray")
            ray = cluster_ray() if self._on_cluster else embedded_ray(self._lease.token)
            self._ray_scratch = self._driver_cleanup.enter_context(ray)
        task, lease = run.task, self._lease
        shared = (task.inputs, task.labels, task.test_rows, *(x.labels for x in run.planner.folds))
        others = partial(lease.queue.sharing_cluster, lease.token) if self._on_cluster else None
        executor = ray_executor(run, task.frozen, shared, self._ray_scratch, others)
        return self._sweep_cleanup.enter_context(executor)
