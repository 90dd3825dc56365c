"""The local workspace. The command line and the service run sweeps only through this class."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgsweep.base_workspace import AnySpec, BaseWorkspace, ComparisonSpec, Status, Watch
from cgsweep.core.errors import NotFoundError
from cgsweep.core.records import ACTIVE, Best, Comparison, Sweep, Trial
from cgsweep.core.settings import Settings, absolute, silence_libraries
from cgsweep.core.spec import SweepSpec
from cgsweep.store.models import ModelStore
from cgsweep.store.names import NewSweep
from cgsweep.store.queue import Queue
from cgsweep.store.rows import Stop
from cgsweep.store.store import Store, not_checked
from cgsweep.sweep.mlflow_sync import open_mirror, sync_stopped_sweep
from cgsweep.system.plugin_files import read_plugins
from cgsweep.system.plugins import using_plugins
from cgsweep.system.progress import Progress, silent
from cgsweep.system.threads import repeating
from cgsweep.tracking.relocation import repair_paths

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from cgsweep.diagnostics.mistakes import AnswerReader
    from cgsweep.report.errors.records import ErrorAnalysis
    from cgsweep.sweep.launching.admission import Admitted
    from cgsweep.sweep.launching.members import Draft
    from cgsweep.sweep.loader import Loader

_STOP_SECONDS = 30


class Workspace(BaseWorkspace):
    """A folder on this machine that holds sweeps, with their trials and models.

    See `BaseWorkspace` for the methods. The folder is created by the first launch.

    Args:
        home: The folder. By default CGSWEEP_HOME, or else `./.cgsweep`.
        data_root: The folder of the named data sets. By default CGSWEEP_DATA, or else `./data`.

    Raises:
        InputError: An environment variable has an invalid value.
    """

    _relaunches_drivers = False

    def __init__(self, home: Path | str | None = None, *, data_root: Path | str | None = None):
        silence_libraries()
        settings = Settings.from_environment(home)
        self.settings = replace(settings, data_root=absolute(data_root or settings.data_root))
        self._store = Store(self.settings, self._relaunches_drivers)
        self._queue = Queue(self._store.database)
        repair_paths(self.settings)

    @property
    def home(self) -> Path:
        return self.settings.home

    @property
    def tracking_uri(self) -> str:
        return self.settings.tracking_uri

    def _launch(self, spec: AnySpec, detach: bool, progress: Progress, watch: Watch | None) -> Any:
        """Check the spec as far as is quick, queue its sweeps with a lease, and see to a driver."""
        loader = self._loader(progress)
        with _plugins_of(spec):
            work = spec if isinstance(spec, SweepSpec) else self._draft(spec, loader)
            sweeps, comparison = self._admit(work, loader, detach)
        token = self._queue.submit(sweeps, comparison, self._is_embedded(sweeps))
        id = comparison.id if comparison else sweeps[0].id
        return self._run(id, token, detach, watch, loader)

    def _admit(self, work: "SweepSpec | Draft", loader: "Loader", detach: bool) -> "Admitted":
        from cgsweep.sweep.launching.admission import admit, launchers_share

        loader.heavy_work = launchers_share(work, loader, detach)
        return admit(work, loader, self._queue)

    def _run(
        self,
        id: str,
        token: str | None,
        detach: bool,
        watch: Watch | None,
        loader: "Loader | None" = None,
    ) -> Status:
        """Start a driver for the lease `token`, and wait unless detached."""
        from cgsweep.sweep.launcher import run_driver

        if token is None:  # The work has finished, or another driver has it.
            return self.status(id) if detach else self.wait(id, watch=watch)
        with ExitStack() as stack:
            if watch and not detach:
                watch(self.status(id))
                # An inline sweep occupies this thread, so another one has to call `watch`.
                stack.enter_context(repeating(lambda: watch(self.status(id)), self._poll_seconds))
            run_driver(self._store, token, self._sweep_ids(id), detach, loader)
        return self.status(id) if detach else self._wait_or_interrupt(id, watch)

    def _draft(self, spec: ComparisonSpec, loader: "Loader") -> "Draft":
        from cgsweep.experiments import compare, reproduce

        if spec.table is None:
            return compare.draft(spec.methods, spec.options)
        return reproduce.draft(spec.table, spec.options, loader)

    def _preview(self, spec: AnySpec, progress: Progress) -> Any:
        from cgsweep.sweep.launching.heavy_work import NoLongModelPass

        loader = self._loader(progress)
        if self.settings.ray_address:
            loader.heavy_work = NoLongModelPass()
        with _plugins_of(spec):
            return self._dry_run(spec, loader)

    def _dry_run(self, spec: AnySpec, loader: "Loader") -> Any:
        from cgsweep.experiments import reproduce

        if isinstance(spec, ComparisonSpec) and spec.table is not None:
            return reproduce.outline(spec.table, spec.options, loader)
        # An outline does without this slow import.
        from cgsweep.diagnostics.dry_run import dry_run, dry_runs
        from cgsweep.sweep.launching.admission import with_progress
        from cgsweep.sweep.launching.members import expand

        if isinstance(spec, ComparisonSpec):
            specs = [each.spec for each in expand(self._draft(spec, loader), loader)]
            return dry_runs(with_progress(specs, loader), loader)
        if spec.name is not None:
            self._queue.check_name(spec.name, spec)
        return dry_run(spec, loader)

    def _resume(self, id: str, trials: int | None, detach: bool, watch: Watch | None) -> Status:
        ids = self._sweep_ids(id)
        if trials is not None and id in ids and self._store.comparison(id):
            raise not_checked(id)
        self._await_stop(ids)
        sweeps = self._store.sweeps(ids)
        finished = [sweep.id for sweep in sweeps if sweep.state == "finished"]
        lost = [x for x in finished if ModelStore(self._store, x).needs_rebuilding()]
        token = self._queue.resubmit(ids, trials, self._is_embedded(sweeps), lost)
        return self._run(id, token, detach, watch)

    def _stop(self, id: str, state: Stop) -> Status:
        ids = self._sweep_ids(id)
        try:
            self._queue.ask_to_stop(ids, state)
        except NotFoundError:  # A comparison's sweeps have just replaced their stand-in.
            ids = self._sweep_ids(id)
            self._queue.ask_to_stop(ids, state)
        self._await_stop(ids)
        return self.status(id)

    def delete(self, id: str, *, mlflow: bool = False) -> None:
        ids = self._sweep_ids(id)
        self._queue.remove(ids, id, dry=True)
        if mlflow:
            for each in ids:
                with open_mirror(self._store, each) as mirror:
                    mirror.delete()
        self.settings.process_log(id).unlink(missing_ok=True)
        for each in ids:
            ModelStore(self._store, each).delete()
            self.settings.process_log(each).unlink(missing_ok=True)
        self._queue.remove(ids, id)

    def sweeps(self) -> list[Sweep]:
        return self._store.sweeps()

    def comparisons(self) -> list[Comparison]:
        return self._store.comparisons()

    def status(self, id: str) -> Status:
        return self._store.comparison(id) or self._store.sweep(id)

    def trials(self, id: str, first: int = 0) -> list[Trial]:
        return self._store.trials(id, first)

    def _best(self, id: str) -> Best:
        return self._store.best(id)

    def logs(self, id: str) -> str:
        return self._store.log(self._sweep_ids(id))

    def report(self, *ids: str, format: str = "markdown", thumbnails: bool = True) -> str:
        from cgsweep.report.render import render

        for id in ids:
            if not self.status(id).planned:
                raise not_checked(id)
        return render(self._store, ids, format, _importances, thumbnails)

    def _errors(self, id: str, split: str, images: bool, progress: Progress) -> "ErrorAnalysis":
        return self._answer_reader(id, progress).errors(split, images)

    def _predictions(self, id: str, split: str, progress: Progress) -> Any:
        return self._answer_reader(id, progress).predictions(split)

    def _answer_reader(self, id: str, progress: Progress) -> "AnswerReader":
        from cgsweep.diagnostics.mistakes import AnswerReader

        return AnswerReader(self._store, id, lambda: self._loader_for_answers(progress))

    def _loader_for_answers(self, progress: Progress) -> "Loader":
        return self._loader(progress)

    def study(self, id: str) -> "optuna.Study":
        from cgsweep.sweep.study import study_of

        return study_of(self._store, id)

    def rows(self, id: str, split: str = "val") -> "pd.DataFrame":
        from cgsweep.data.frame import rows_frame

        spec, plan = self._store.sweep(id).spec, self._store.plan(id)
        return rows_frame(self._loader(silent).same_dataset(spec, plan), split)

    def sync(self, id: str | None = None) -> list[str]:
        sweeps = self._store.sweeps(None if id is None else self._sweep_ids(id))
        stopped = [
            sweep for sweep in reversed(sweeps) if sweep.planned and sweep.state not in ACTIVE
        ]
        for sweep in stopped:
            sync_stopped_sweep(self._store, sweep.id, sweep.state)
        return [sweep.id for sweep in stopped]

    def _model_folder(self, id: str) -> AbstractContextManager[Path]:
        return nullcontext(ModelStore(self._store, id).best_folder())

    def _loader(self, progress: Progress) -> "Loader":
        from cgsweep.sweep.loader import Loader

        return Loader(self.settings, progress)

    def _is_embedded(self, sweeps: Sequence[NewSweep | Sweep]) -> bool:
        from cgsweep.sweep.launcher import on_cluster

        return not on_cluster(self.settings, [sweep.spec for sweep in sweeps])

    def _sweep_ids(self, id: str) -> Sequence[str]:
        status = self.status(id)
        # While a comparison has no sweeps, a row with its own id stands in for them.
        return (status.sweeps if isinstance(status, Comparison) else ()) or [id]

    def _await_stop(self, ids: Sequence[str]) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while self._queue.stopping(ids) and time.monotonic() < deadline:
            time.sleep(self._poll_seconds / 3)


def _plugins_of(spec: AnySpec) -> AbstractContextManager[None]:
    """Import the spec's plug-in files, for the checks before a launch."""
    if isinstance(spec, ComparisonSpec):
        plugin = spec.options.get("plugin")
        spec = SweepSpec.parse({"method": "any", "dataset": "any", "plugin": plugin})
    return using_plugins(read_plugins(spec.plugin))


def _importances(store: Store, sweep_id: str) -> dict[str, dict[str, float]]:
    """Import Optuna only for the report formats that show importances."""
    from cgsweep.sweep.study import importances

    return importances(store, sweep_id)
