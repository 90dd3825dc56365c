"""The driver: runs the sweeps of one lease, one after another, and records how each ends."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cgsweep.cache.shared import open_cache
from cgsweep.core.errors import CgsweepError, ConflictError, InputError, describe, describe_outage
from cgsweep.core.records import Activity, Refusal, State
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Dataset, Split
from cgsweep.stages.calibrate import calibrated
from cgsweep.stages.features import Features
from cgsweep.stages.stage import BuildContext
from cgsweep.store.models import ModelStore
from cgsweep.store.store import Store, refit_name
from cgsweep.store.writer import LeaseLostError
from cgsweep.sweep.cost import record_cost
from cgsweep.sweep.execution.inline import InlineExecutor
from cgsweep.sweep.execution.lease import Lease, SweepStopped
from cgsweep.sweep.execution.ray_start import cluster_ray, embedded_ray
from cgsweep.sweep.execution.resources import this_machine, trial_resources
from cgsweep.sweep.execution.worker import Executor
from cgsweep.sweep.executors import ray_executor
from cgsweep.sweep.launching.checking import check_launch
from cgsweep.sweep.launching.heavy_work import HeavyWork, OnWorkers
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
    # A model that is whole here may be damaged in the storage, or may never have arrived.
    if recorded and models.is_whole(selection.number):
        models.upload(selection.number)
    else:
        export_model(run, selection, assessment, model, evaluation.model_scores())
    if run.spec.refit and models.is_whole(refit_name(selection.number)):
        models.upload(refit_name(selection.number))
    elif run.spec.refit:
        export_refit(run, selection, assessment, selected, dataset)
    if not recorded:
        record_cost(run)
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
                    if unchecked := self._store.requests(self._lease.token):
                        self._check_launch(run, unchecked)
                    else:
                        self._run_sweep(run)

    def _check_launch(self, run: SweepRun, rows: Sequence[Any]) -> None:
        try:
            self._loader = check_launch(run, self._lease, rows, self._heavy_work(run))
        except InputError as error:
            run.log.info("The launch is refused. %s", error)
            refusal: Refusal = "conflict" if isinstance(error, ConflictError) else "invalid"
            self._lease.queue.refuse(self._lease.token, str(error), refusal)
        except (Exception, KeyboardInterrupt) as error:
            run.notes += self._store.sweeps([run.id])[0].notes
            _close(run, *self._ending(run, error))

    def _run_sweep(self, run: SweepRun) -> None:
        state: State = "finished"
        reason = None
        run.notes += run.plan.notes
        self._loader.heavy_work = self._heavy_work(run)
        with closing(run.mlflow):
            try:
                with using_plugins(run.plan.plugins), self._sweep_cleanup:
                    for path in changed_files(run.plan.plugins):
                        run.note(
                            f"{path} has changed, and the sweep ran the copy that it stored at "
                            "launch. Launch a new sweep to use the edit."
                        )
                    run_with_repairs(run, run_phases, run.load(self._loader))
            except (Exception, KeyboardInterrupt) as error:
                state, reason = self._ending(run, error)
            if state == "finished":
                run.writer.set_activity(Activity(what="Registering the model"))
            run.notes += run.mlflow.finish(state, reason, run.notes)
        _close(run, state, reason)

    def _ending(self, run: SweepRun, error: BaseException) -> tuple[State, str | None]:
        """Return the state in which an error leaves the sweep, and the reason to show."""
        if isinstance(error, LeaseLostError):
            raise error
        if isinstance(error, SweepStopped):
            return error.state, error.reason
        if not isinstance(error, Exception):
            self._lease.interrupted = True
            return "interrupted", None
        if outage := describe_outage(error):
            return "interrupted", outage
        if not isinstance(error, CgsweepError):
            run.log.exception("The driver failed.")
        return "failed", describe(error)

    def _heavy_work(self, run: SweepRun) -> HeavyWork:
        spec = self._store.sweeps([run.id])[0].spec
        if spec.executor == "inline":
            return HeavyWork()
        return OnWorkers(partial(self._extract, run.id, spec), partial(self._start_ray, run))

    def _extract(self, sweep_id: str, spec: SweepSpec, features: Features) -> None:
        """Have workers extract features that the splits depend on, before there is any task."""
        with ExitStack() as cleanup:

            def start_executor(run: SweepRun) -> Executor:
                return cleanup.enter_context(self._ray_executor(run, False, [features.inputs]))

            run = SweepRun(self._store, self._lease, sweep_id, start_executor)
            run.spec, run.cache, run.trials = spec, open_cache(self._store.settings), []
            run.mlflow.close()  # There is nothing to mirror yet.
            BuildContext(run.cache).get(features.pretrained)  # Workers may lack the weights.
            run.build_shared_stages(features)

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
        task = run.task
        shared = (task.inputs, task.labels, task.test_rows, *(x.labels for x in run.planner.folds))
        return self._sweep_cleanup.enter_context(self._ray_executor(run, task.frozen, shared))

    def _ray_executor(
        self, run: SweepRun, frozen: bool, shared: Sequence[object]
    ) -> AbstractContextManager[Executor]:
        lease = self._lease
        if not self._on_cluster:  # This machine cannot grow, so a request must fit it.
            trial_resources(run.spec, this_machine(), frozen)
        others = partial(lease.queue.sharing_cluster, lease.token) if self._on_cluster else None
        return ray_executor(run, frozen, shared, self._start_ray(run), others)

    def _start_ray(self, run: SweepRun) -> Path:
        """Connect to Ray, once for all sweeps, and return its scratch folder."""
        if self._ray_scratch is None:
            run.show("Starting Ray")
            ray = cluster_ray() if self._on_cluster else embedded_ray(self._lease.token)
            self._ray_scratch = self._driver_cleanup.enter_context(ray)
        return self._ray_scratch


def _close(run: SweepRun, state: State, reason: str | None) -> None:
    run.log.info("The sweep is %s.%s", state, f" {reason}" if reason else "")
    run.writer.close(state, reason, run.notes)
