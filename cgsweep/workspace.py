"""The local workspace. The command line and the service run sweeps only through this class."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cgsweep.base_workspace import BaseWorkspace, Spec, Status, Watch, as_spec
from cgsweep.core.errors import InputError
from cgsweep.core.records import ACTIVE, Best, Candidate, Comparison, Preview, Sweep, Trial
from cgsweep.core.settings import Settings, absolute, silence_libraries
from cgsweep.core.spec import MAX_TRIALS, SweepSpec
from cgsweep.store.models import ModelStore
from cgsweep.store.queue import Queue, Stop
from cgsweep.store.store import Store
from cgsweep.sweep.mlflow_sync import open_mirror, sync_stopped_sweep
from cgsweep.system.progress import Progress, silent
from cgsweep.system.threads import repeating
from cgsweep.tracking.relocation import repair_paths

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from cgsweep.experiments.reproduce import Outline
    from cgsweep.sweep.loader import Loader

_STOP_SECONDS = 30


class LaunchPolicy:
    """Decides which files a spec may name and how much it may ask for. This one allows anything."""

    relaunches_drivers = False

    def base(self, settings: Settings) -> Path:
        """Return the folder at which a spec's relative paths start."""
        return Path.cwd()

    def loader(self, settings: Settings, progress: Progress) -> "Loader":
        """Return the object that reads a spec's data and backbone."""
        from cgsweep.sweep.loader import Loader

        return Loader(settings, progress)

    def check_comparison(self, specs: Sequence[SweepSpec]) -> None:
        """Raise InputError if a comparison of these sweeps is too large."""

    def check_table_options(self, options: Mapping[str, Any], settings: Settings) -> None:
        """Raise InputError if the options of a paper's table name a forbidden path."""


class Workspace(BaseWorkspace):
    """A folder on this machine that holds sweeps, with their trials and models.

    See `BaseWorkspace` for the methods. The folder is created by the first launch.

    Args:
        home: The folder. By default CGSWEEP_HOME, or else `./.cgsweep`.
        data_root: The folder of the named data sets. By default CGSWEEP_DATA, or else `./data`.
        policy: For `cgsweep serve`, which restricts what a spec may ask for.

    Raises:
        InputError: An environment variable has an invalid value.
    """

    def __init__(
        self,
        home: Path | str | None = None,
        *,
        data_root: Path | str | None = None,
        policy: LaunchPolicy | None = None,
    ):
        silence_libraries()
        settings = Settings.from_environment(home)
        self.settings = replace(settings, data_root=absolute(data_root or settings.data_root))
        self._policy = policy or LaunchPolicy()
        self._store = Store(self.settings, self._policy.relaunches_drivers)
        self._queue = Queue(self._store.database)
        repair_paths(self.settings)

    @property
    def home(self) -> Path:
        return self.settings.home

    @property
    def tracking_uri(self) -> str:
        return self.settings.tracking_uri

    @property
    def store(self) -> Store:
        """The reader of the database, for the service. It is not part of the public API."""
        return self._store

    def launch(
        self,
        spec: Spec,
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Sweep:
        from cgsweep.sweep.submission import prepare_sweep

        loader = self._loader(progress)
        new = prepare_sweep(as_spec(spec), loader, self._queue, self._base())
        token = self._queue.submit([new], None, self._is_embedded([new.spec]))
        self._run(new.id, token, detach, watch, loader)
        return self._store.sweep(new.id)

    def preview(self, spec: Spec, *, progress: Progress = silent) -> Preview:
        from cgsweep.diagnostics.dry_run import dry_run

        spec = as_spec(spec)
        if spec.name is not None:
            self._queue.check_name(spec.name, spec)
        return dry_run(spec, self._loader(progress), self._base())

    def compare(
        self,
        methods: Sequence[str],
        options: Mapping[str, Any],
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Comparison:
        from cgsweep.experiments.compare import compared_sweeps
        from cgsweep.sweep.submission import generate_id

        loader = self._loader(progress)
        candidates = compared_sweeps(methods, options, loader, self._base())
        spec = candidates[0].spec
        name = spec.name or generate_id("compare", Path(spec.dataset).stem)
        return self._run_comparison(name, None, candidates, loader, detach, watch)

    def preview_comparison(
        self, methods: Sequence[str], options: Mapping[str, Any], *, progress: Progress = silent
    ) -> list[Preview]:
        from cgsweep.diagnostics.dry_run import dry_run
        from cgsweep.experiments.compare import compared_sweeps

        loader, base = self._loader(progress), self._base()
        return [
            dry_run(each.spec, loader, base, timed=index < len(methods))
            for index, each in enumerate(compared_sweeps(methods, options, loader, base))
        ]

    def reproduce(
        self,
        table: str,
        options: Mapping[str, Any] | None = None,
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Comparison:
        from cgsweep.experiments.reproduce import candidates
        from cgsweep.sweep.submission import generate_id

        self._policy.check_table_options(options or {}, self.settings)
        loader = self._loader(progress)
        found = candidates(table, options or {}, loader, self._base())
        name = found[0].spec.name or generate_id(table)
        return self._run_comparison(name, table, found, loader, detach, watch)

    def preview_reproduction(
        self, table: str, options: Mapping[str, Any] | None = None, *, progress: Progress = silent
    ) -> "Outline":
        from cgsweep.experiments.reproduce import outline

        self._policy.check_table_options(options or {}, self.settings)
        return outline(table, options or {}, self._loader(progress), self._base())

    def resume(
        self,
        id: str,
        trials: int | None = None,
        *,
        detach: bool = False,
        watch: Watch | None = None,
    ) -> Status:
        if trials is not None and not 1 <= trials <= MAX_TRIALS:
            raise InputError(f"The number of trials must be from 1 to {MAX_TRIALS:,}.")
        ids = self._sweep_ids(id)
        self._await_stop(ids)
        sweeps = self._store.sweeps(ids)
        finished = [sweep.id for sweep in sweeps if sweep.state == "finished"]
        lost = [x for x in finished if not ModelStore(self._store, x).best_folder().exists()]
        embedded = self._is_embedded([sweep.spec for sweep in sweeps])
        self._run(id, self._queue.resubmit(ids, trials, embedded, lost), detach, watch)
        return self.status(id)

    def cancel(self, id: str) -> Status:
        return self.stop(id, "cancelled")

    def stop(self, id: str, state: Stop) -> Status:
        """Stop a sweep or a comparison in the given state. It is not part of the public API."""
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

    def best(self, id: str) -> Best:
        return self._store.best(id)

    def logs(self, id: str) -> str:
        return self._store.log(self._sweep_ids(id))

    def report(self, *ids: str, format: str = "markdown") -> str:
        from cgsweep.report.render import render

        return render(self._store, ids, format, _importances)

    def study(self, id: str) -> "optuna.Study":
        from cgsweep.sweep.study import study_of

        return study_of(self._store, id)

    def rows(self, id: str, split: str = "val") -> "pd.DataFrame":
        from cgsweep.data.frame import rows_frame

        spec, plan = self._store.sweep(id).spec, self._store.plan(id)
        return rows_frame(self._loader(silent).same_dataset(spec, plan), split)

    def sync(self, id: str | None = None) -> list[str]:
        sweeps = self._store.sweeps(None if id is None else self._sweep_ids(id))
        stopped = [sweep for sweep in reversed(sweeps) if sweep.state not in ACTIVE]
        for sweep in stopped:
            sync_stopped_sweep(self._store, sweep.id, sweep.state)
        return [sweep.id for sweep in stopped]

    def _model_folder(self, id: str) -> AbstractContextManager[Path]:
        return nullcontext(ModelStore(self._store, id).best_folder())

    def _base(self) -> Path:
        return self._policy.base(self.settings)

    def _loader(self, progress: Progress) -> "Loader":
        return self._policy.loader(self.settings, progress)

    def _is_embedded(self, specs: Sequence[SweepSpec]) -> bool:
        from cgsweep.sweep.launcher import on_cluster

        return not on_cluster(self.settings, specs)

    def _sweep_ids(self, id: str) -> Sequence[str]:
        status = self.status(id)
        return status.sweeps if isinstance(status, Comparison) else [id]

    def _run_comparison(
        self,
        name: str,
        table: str | None,
        candidates: Sequence[Candidate],
        loader: "Loader",
        detach: bool,
        watch: Watch | None,
    ) -> Comparison:
        from cgsweep.experiments.compare import prepare_comparison

        specs, base = [each.spec for each in candidates], self._base()
        self._policy.check_comparison(specs)
        sweeps, group = prepare_comparison(name, table, candidates, loader, self._queue, base)
        token = self._queue.submit(sweeps, group, self._is_embedded(specs))
        self._run(name, token, detach, watch, loader)
        return cast(Comparison, self.status(name))

    def _run(
        self,
        id: str,
        token: str | None,
        detach: bool,
        watch: Watch | None,
        loader: "Loader | None" = None,
    ) -> None:
        """Start a driver for the lease `token`, if there is one, and wait unless detached."""
        from cgsweep.sweep.launcher import run_driver

        if token is not None:
            with self._watching(id, None if detach else watch):
                run_driver(self._store, token, self._sweep_ids(id), detach, loader)
        if detach:
            return
        try:
            self.wait(id, watch=watch)
        except KeyboardInterrupt:
            if token is not None:  # A driver on a cluster learns of Ctrl-C through the database.
                self.stop(id, "interrupted")
            raise

    @contextmanager
    def _watching(self, id: str, watch: Watch | None) -> Iterator[None]:
        """Call `watch` from another thread, because an inline sweep occupies this one."""
        if watch is None:
            yield
            return
        watch(self.status(id))
        with repeating(lambda: watch(self.status(id)), self._poll_seconds):
            yield

    def _await_stop(self, ids: Sequence[str]) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while self._queue.stopping(ids) and time.monotonic() < deadline:
            time.sleep(self._poll_seconds / 3)


def _importances(store: Store, sweep_id: str) -> dict[str, float]:
    """Import Optuna only for the report formats that show importances."""
    from cgsweep.sweep.study import importances

    return importances(store, sweep_id)
