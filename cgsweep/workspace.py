"""The one entry point. The command line and the service call nothing else to run sweeps."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import CgsweepError, InputError, UnavailableError, describe
from cgsweep.core.records import ACTIVE, Best, Candidate, Comparison, Preview, Sweep, Trial
from cgsweep.core.settings import Settings, absolute, silence_libraries, without_passwords
from cgsweep.core.spec import MAX_TRIALS, SweepSpec
from cgsweep.store.log import read_log
from cgsweep.store.models import ModelStore
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.system.progress import Progress, silent
from cgsweep.system.threads import repeating
from cgsweep.tracking.relocation import repair_paths

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from cgsweep.experiments.reproduce import Outline
    from cgsweep.models.classifier import Classifier
    from cgsweep.sweep.loader import Loader

Spec = SweepSpec | Mapping[str, Any]
Status = Sweep | Comparison
Watch = Callable[[Status], None]
"""Gets the status a few times a second while a call waits, and once at its end."""

_POLL_SECONDS = 0.3
_STOP_SECONDS = 30


class Workspace:
    """Sweeps with their trials and models, in a folder: `home`, CGSWEEP_HOME or ./.cgsweep."""

    def __init__(self, home: Path | str | None = None, *, data_root: Path | str | None = None):
        silence_libraries()
        settings = Settings.from_environment(home)
        self._settings = replace(settings, data_root=absolute(data_root or settings.data_root))
        self._store = Store(self._settings)
        self._queue = Queue(self._store.database)
        repair_paths(self._settings)

    @property
    def home(self) -> Path:
        return self._settings.home

    @property
    def tracking_uri(self) -> str:
        return self._settings.tracking_uri

    def launch(
        self,
        spec: Spec,
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Sweep:
        """Check a spec and run it. The same name and spec again give the same sweep."""
        from cgsweep.sweep.submission import prepare_sweep

        loader = self._loader(progress)
        new = prepare_sweep(_spec(spec), loader, self._queue, self._base())
        self._run(
            new.id,
            self._queue.enter([new], None, self._embedded([new.spec])),
            detach,
            watch,
            loader,
        )
        return self._store.sweep(new.id)

    def preview(self, spec: Spec, *, progress: Progress = silent) -> Preview:
        """Check a spec and resolve it, and run nothing."""
        from cgsweep.diagnostics.dry_run import dry_run

        spec = _spec(spec)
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
        """One sweep a method, with the same `options`: a spec without its method."""
        from cgsweep.experiments.compare import compared_sweeps
        from cgsweep.sweep.submission import generate_id

        loader = self._loader(progress)
        candidates = compared_sweeps(methods, options, loader, self._base())
        spec = candidates[0].spec
        name = spec.name or generate_id("compare", Path(spec.dataset).stem)
        return self._run_group(name, None, candidates, loader, detach, watch)

    def preview_comparison(
        self, methods: Sequence[str], options: Mapping[str, Any], *, progress: Progress = silent
    ) -> list[Preview]:
        from cgsweep.diagnostics.dry_run import dry_run
        from cgsweep.experiments.compare import compared_sweeps

        loader, base = self._loader(progress), self._base()
        return [
            dry_run(each.spec, loader, base, timed=place < len(methods))
            for place, each in enumerate(compared_sweeps(methods, options, loader, base))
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
        """Run a paper's table. The options `datasets`, `backbones` and `methods` narrow it."""
        from cgsweep.experiments.reproduce import candidates
        from cgsweep.sweep.submission import generate_id

        loader, options = self._loader(progress), options or {}
        found = candidates(table, options, loader, self._base())
        name = found[0].spec.name or generate_id(table)
        return self._run_group(name, table, found, loader, detach, watch)

    def preview_reproduction(
        self, table: str, options: Mapping[str, Any] | None = None, *, progress: Progress = silent
    ) -> "Outline":
        from cgsweep.experiments.reproduce import outline

        return outline(table, options or {}, self._loader(progress), self._base())

    def resume(
        self,
        id: str,
        trials: int | None = None,
        *,
        detach: bool = False,
        watch: Watch | None = None,
    ) -> Status:
        """Go on with a sweep or a comparison. `trials` is the new total."""
        if trials is not None and not 1 <= trials <= MAX_TRIALS:
            raise InputError(f"The number of trials must be from 1 to {MAX_TRIALS:,}.")
        ids = self._members(id)
        self._await_stop(ids)
        sweeps = self._store.sweeps(ids)
        finished = [sweep.id for sweep in sweeps if sweep.state == "finished"]
        lost = [each for each in finished if not self._model_folder(each).exists()]
        embedded = self._embedded(sweep.spec for sweep in sweeps)
        self._run(id, self._queue.reenter(ids, trials, embedded, lost), detach, watch)
        return self.status(id)

    def wait(self, id: str, *, watch: Watch | None = None) -> Status:
        while (status := self.status(id)).state in ACTIVE:
            if watch is not None:
                watch(status)
            time.sleep(_POLL_SECONDS)
        if watch is not None:
            watch(status)
        return status

    def cancel(self, id: str) -> Status:
        """Stop a sweep or a comparison. Its trials stay, and it can be resumed."""
        ids = self._members(id)
        self._queue.ask_to_stop(ids, "cancelled")
        self._await_stop(ids)
        return self.status(id)

    def delete(self, id: str, *, mlflow: bool = False) -> None:
        """Remove a sweep or a comparison. Its runs and models in MLflow stay, unless `mlflow`."""
        ids = self._members(id)
        self._queue.remove(ids, id, dry=True)
        for each in ids if mlflow else ():
            with self._reaching_mlflow():
                self._mirror(each).delete()
        for each in ids:
            ModelStore(self._store, each).delete()
            self._settings.process_log(each).unlink(missing_ok=True)
        self._queue.remove(ids, id)

    def sweeps(self) -> list[Sweep]:
        """Newest first."""
        return self._store.sweeps()

    def comparisons(self) -> list[Comparison]:
        return self._store.comparisons()

    def status(self, id: str) -> Status:
        return self._store.comparison(id) or self._store.sweep(id)

    def trials(self, id: str, first: int = 0) -> list[Trial]:
        """In order, from the trial numbered `first`."""
        return self._store.trials(id, first)

    def best(self, id: str) -> Best:
        return self._store.best(id)

    def logs(self, id: str) -> str:
        return read_log(self._store.database, self._members(id))

    def report(self, *ids: str, format: str = "markdown") -> str:
        """Of sweeps and comparisons, as table, markdown, latex, csv, html or json."""
        from cgsweep.report.render import render

        return render(self._store, ids, format, _importances)

    def frame(self, id: str) -> "pd.DataFrame":
        """The trials, with a column for each parameter and each metric."""
        from cgsweep.report.frame import trials_frame

        return trials_frame(self.trials(id))

    def study(self, id: str) -> "optuna.Study":
        """The search trials, as an in-memory copy."""
        from cgsweep.sweep.study import study_of

        return study_of(self._store, id)

    def rows(self, id: str, split: str = "val") -> "pd.DataFrame":
        """A split's rows: the input as the MLflow model reads it, `label` and `domain`."""
        from cgsweep.data.frame import rows_frame

        spec, plan = self._store.sweep(id).spec, self._store.plan(id)
        return rows_frame(self._loader(silent).same_dataset(spec, plan), split)

    def model(self, id: str, device: str = "cpu") -> "Classifier":
        folder = self._model_folder(id)
        from cgsweep.models.classifier import load_model

        return load_model(folder, device)

    def export(self, id: str, folder: Path | str) -> Path:
        """Copy the best model into a new or empty folder."""
        from cgsweep.models.export import copy_model

        copy_model(self._model_folder(id), absolute(folder))
        return absolute(folder)

    def sync(self, id: str | None = None) -> list[str]:
        """Bring MLflow up to date, and return the sweeps' ids. Running sweeps see to their own."""
        sweeps = self._store.sweeps(None if id is None else self._members(id))
        ended = [sweep for sweep in reversed(sweeps) if sweep.state not in ACTIVE]
        for sweep in ended:
            with self._reaching_mlflow():
                self._mirror(sweep.id).sync(sweep.state)
            self._queue.drop_notes(sweep.id, "MLflow is behind")
        return [sweep.id for sweep in ended]

    def _base(self) -> Path:
        """Where a spec's relative paths start."""
        return Path.cwd()

    def _model_folder(self, id: str) -> Path:
        self.best(id)  # Says why, if there is no model.
        selection = self._store.settled(id)
        assert selection is not None
        return ModelStore(self._store, id).folder(selection.number)

    def _embedded(self, specs: Iterable[SweepSpec]) -> bool:
        from cgsweep.sweep.launcher import on_cluster

        return not on_cluster(self._settings, specs)

    def _loader(self, progress: Progress) -> "Loader":
        from cgsweep.sweep.loader import Loader

        return Loader(self._settings, progress)

    def _members(self, id: str) -> Sequence[str]:
        status = self.status(id)
        return status.sweeps if isinstance(status, Comparison) else [id]

    def _run_group(
        self,
        name: str,
        table: str | None,
        candidates: Sequence[Candidate],
        loader: "Loader",
        detach: bool,
        watch: Watch | None,
    ) -> Comparison:
        from cgsweep.experiments.compare import prepare_comparison

        sweeps, group = prepare_comparison(
            name, table, candidates, loader, self._queue, self._base()
        )
        embedded = self._embedded(each.spec for each in sweeps)
        self._run(name, self._queue.enter(sweeps, group, embedded), detach, watch, loader)
        comparison = self._store.comparison(name)
        assert comparison is not None
        return comparison

    def _run(
        self,
        id: str,
        token: str | None,
        detach: bool,
        watch: Watch | None,
        loader: "Loader | None" = None,
    ) -> None:
        from cgsweep.sweep.launcher import run_driver

        if token is not None:
            with self._watching(id, None if detach else watch):
                run_driver(self._store, token, self._members(id), detach, loader)
        if detach:
            return
        try:
            self.wait(id, watch=watch)
        except KeyboardInterrupt:
            if token is not None:  # A driver on a cluster hears of it through the database.
                self._queue.ask_to_stop(self._members(id), "interrupted")
                self._await_stop(self._members(id))
            raise

    @contextmanager
    def _watching(self, id: str, watch: Watch | None) -> Iterator[None]:
        """From a thread, since an inline sweep runs in this one."""
        if watch is None:
            yield
            return
        watch(self.status(id))
        with repeating(lambda: watch(self.status(id)), _POLL_SECONDS):
            yield

    def _await_stop(self, ids: Sequence[str]) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while self._queue.stopping(ids) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 3)

    def _mirror(self, id: str) -> Any:
        from cgsweep.sweep.mlflow_sync import mirror_of

        return mirror_of(self._store, id)

    @contextmanager
    def _reaching_mlflow(self) -> Iterator[None]:
        try:
            yield
        except CgsweepError:
            raise
        except Exception as error:
            message = f"MLflow at {self.tracking_uri} cannot be updated: {describe(error)}"
            raise UnavailableError(
                f"{without_passwords(message)}. Check that it is up, and try again."
            ) from error


def _spec(given: Spec) -> SweepSpec:
    return given if isinstance(given, SweepSpec) else SweepSpec.parse(given)


def _importances(store: Store, sweep_id: str) -> dict[str, float]:
    from cgsweep.sweep.study import importances

    return importances(store, sweep_id)
