"""The public methods of a workspace. The local and the remote one supply the abstract ones."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cgsweep.core.errors import ConflictError, InputError
from cgsweep.core.records import ACTIVE, Best, Comparison, Preview, Sweep, Trial
from cgsweep.core.settings import absolute
from cgsweep.core.spec import MAX_TRIALS, SweepSpec
from cgsweep.experiments.preference import preferred_sweep
from cgsweep.system.progress import Progress, silent

if TYPE_CHECKING:
    import optuna
    import pandas as pd

    from cgsweep.experiments.reproduce import Outline
    from cgsweep.models.classifier import Classifier
    from cgsweep.report.errors.records import ErrorAnalysis
    from cgsweep.store.rows import Stop

Spec = SweepSpec | Mapping[str, Any]
Status = Sweep | Comparison
Watch = Callable[[Status], None]


@dataclass(frozen=True)
class ComparisonSpec:
    """The arguments of `compare`, or with `table` those of `reproduce`."""

    options: Mapping[str, Any]
    methods: Sequence[str] = ()
    table: str | None = None


AnySpec = SweepSpec | ComparisonSpec


class BaseWorkspace(ABC):
    """The methods that `Workspace` and `RemoteWorkspace` share.

    Every method raises `UnavailableError` if the database or the service does not answer, and
    every method that takes an id raises `NotFoundError` if the id does not exist.

    Several methods take these keyword arguments:

    - `detach`: return as soon as the work is queued. Otherwise the call waits for the end, and
      Ctrl-C leaves the work `interrupted`. A sweep that fails is returned in the state `failed`.
      Large data is checked by the driver, so a detached sweep may still fail with a `refusal`.
    - `progress`: called with `(what, done, total)` while this process reads the data. What a
      driver or a service reads shows in the status's `activity`.
    - `watch`: called with the status a few times a second while the call waits, and at the end.
    """

    _poll_seconds = 0.3

    @property
    @abstractmethod
    def home(self) -> Path:
        """The workspace's folder. For a remote workspace it is on the service's machine."""

    @property
    @abstractmethod
    def tracking_uri(self) -> str:
        """The URI of the MLflow store or server that mirrors the workspace."""

    def launch(
        self,
        spec: Spec,
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Sweep:
        """Check a spec and run its sweep. The same name and spec again give the same sweep.

        Args:
            spec: A `SweepSpec`, or a mapping of its keys.

        Returns:
            The sweep's status.

        Raises:
            InputError: The spec, the data or the backbone cannot be used.
            ConflictError: A different sweep has the name.
        """
        return self._start(_as_spec(spec), detach, progress, watch)

    def preview(self, spec: Spec, *, progress: Progress = silent) -> Preview:
        """Check a spec as `launch` does, and run no trial.

        Args:
            spec: A `SweepSpec`, or a mapping of its keys.

        Returns:
            The plan, the first trial's parameters and the estimated cost.

        Raises:
            InputError: `launch` would refuse the spec.
        """
        return self._preview(_as_spec(spec), progress)

    def compare(
        self,
        methods: Sequence[str],
        options: Mapping[str, Any],
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Comparison:
        """Run one sweep for each method, all with the same options.

        Args:
            methods: The names of the methods.
            options: The keys of a spec, without `method`. `name` names the comparison, and
                `repeats` runs it on that many different draws of the held-out cells.

        Returns:
            The comparison's status.

        Raises:
            InputError: A method or an option cannot be used.
            ConflictError: The name is taken.
        """
        return self._start(ComparisonSpec(options, methods), detach, progress, watch)

    def preview_comparison(
        self, methods: Sequence[str], options: Mapping[str, Any], *, progress: Progress = silent
    ) -> list[Preview]:
        """Check a comparison as `compare` does, and run no trial.

        Args:
            methods: The names of the methods.
            options: The keys of a spec, without `method`.

        Returns:
            A preview of each sweep. Their estimates add up to the comparison's cost.

        Raises:
            InputError: A method or an option cannot be used.
        """
        return self._preview(ComparisonSpec(options, methods), progress)

    def reproduce(
        self,
        table: str,
        options: Mapping[str, Any] | None = None,
        *,
        detach: bool = False,
        progress: Progress = silent,
        watch: Watch | None = None,
    ) -> Comparison:
        """Run the sweeps of a paper's table.

        Args:
            table: The table's name, such as `cfa-table1`.
            options: Keys of a spec that apply to every sweep. The lists `datasets`, `backbones`
                and `methods` select a part of the table.

        Returns:
            The comparison's status.

        Raises:
            InputError: The table is unknown, an option cannot be used, or data is missing.
            ConflictError: The name is taken.
        """
        return self._start(ComparisonSpec(options or {}, table=table), detach, progress, watch)

    def preview_reproduction(
        self, table: str, options: Mapping[str, Any] | None = None, *, progress: Progress = silent
    ) -> "Outline":
        """List what `reproduce` would run. This needs neither the data nor the weights.

        Args:
            table: The table's name.
            options: As for `reproduce`.

        Returns:
            The number of sweeps and runs, and the data sets that are missing.

        Raises:
            InputError: The table is unknown, or an option cannot be used.
        """
        return self._preview(ComparisonSpec(options or {}, table=table), progress)

    def resume(
        self,
        id: str,
        trials: int | None = None,
        *,
        detach: bool = False,
        watch: Watch | None = None,
    ) -> Status:
        """Continue a stopped sweep or comparison, or extend a finished one.

        Args:
            id: The id of a sweep or a comparison.
            trials: The new total of search trials for each sweep.

        Returns:
            The status.

        Raises:
            InputError: `trials` is out of range.
            ConflictError: `trials` is below the number already run, or would extend active work.
        """
        if trials is not None and trials not in range(1, MAX_TRIALS + 1):
            raise InputError(f"The number of trials must be from 1 to {MAX_TRIALS:,}.")
        return self._resume(id, trials, detach, watch)

    def wait(self, id: str, *, watch: Watch | None = None) -> Status:
        """Wait until a sweep or a comparison is neither queued nor running.

        Args:
            id: The id of a sweep or a comparison.

        Returns:
            The final status.
        """
        while True:
            status = self._poll(id)
            if watch is not None:
                watch(status)
            if status.state not in ACTIVE:
                return status
            time.sleep(self._poll_seconds)

    def cancel(self, id: str) -> Status:
        """Stop a sweep or a comparison. Its trials are kept, and it can be resumed.

        Args:
            id: The id of a sweep or a comparison.

        Returns:
            The status, after waiting up to 30 seconds for the driver to stop.
        """
        return self._stop(id, "cancelled")

    @abstractmethod
    def delete(self, id: str, *, mlflow: bool = False) -> None:
        """Delete a sweep or a comparison, with its models and logs.

        Args:
            id: The id of a sweep or a comparison.
            mlflow: Whether to delete its runs and registered models in MLflow too.

        Raises:
            ConflictError: It has not stopped, or the sweep belongs to a comparison.
        """

    @abstractmethod
    def sweeps(self) -> list[Sweep]:
        """Return the status of every sweep, newest first."""

    @abstractmethod
    def comparisons(self) -> list[Comparison]:
        """Return the status of every comparison, newest first."""

    @abstractmethod
    def status(self, id: str) -> Status:
        """Return the status of a sweep or a comparison.

        Args:
            id: The id of a sweep or a comparison.
        """

    @abstractmethod
    def trials(self, id: str, first: int = 0) -> list[Trial]:
        """Return a sweep's trials in order.

        Args:
            id: The sweep's id.
            first: The number of the first trial to return.
        """

    def preferred(self, id: str) -> str:
        """Return the id of the sweep that `best`, `model` and `export` use.

        For a comparison, it is the sweep whose model is best on validation. With repeats, it is
        the first draw of the method that is best on average. Test scores play no part.

        Args:
            id: The id of a comparison, or of a sweep, which is returned as it is.

        Raises:
            ConflictError: A sweep has no model yet, or the sweeps differ in their data.
        """
        status = self.status(id)
        if isinstance(status, Sweep):
            return id
        if not status.sweeps:
            raise ConflictError(f"{id} has no sweeps yet. See `cgsweep status {id}`.")
        sweeps = {each: cast(Sweep, self.status(each)) for each in status.sweeps}
        return preferred_sweep(status, sweeps, self._best)

    def best(self, id: str) -> Best:
        """Return a sweep's winning setting, its scores and the address of its model.

        Args:
            id: The id of a sweep, or of a comparison for its `preferred` sweep.

        Raises:
            ConflictError: The sweep has not selected a model.
        """
        return self._best(self.preferred(id))

    @abstractmethod
    def logs(self, id: str) -> str:
        """Return the log of a sweep, or of all the sweeps of a comparison.

        Args:
            id: The id of a sweep or a comparison.
        """

    @abstractmethod
    def report(self, *ids: str, format: str = "markdown", thumbnails: bool = True) -> str:
        """Return a report that compares the results of sweeps.

        Args:
            ids: The ids of sweeps and comparisons.
            format: `table`, `markdown`, `latex`, `csv`, `html` or `json`.
            thumbnails: Whether the HTML report may show the worst mistakes' images or texts.

        Raises:
            InputError: No id is given, or the format is unknown.
        """

    def errors(
        self, id: str, split: str = "val", *, images: bool = False, progress: Progress = silent
    ) -> "ErrorAnalysis":
        """Return what a sweep's best model gets wrong: its worst cells, and where errors go.

        Args:
            id: The id of a sweep, or of a comparison for its `preferred` sweep.
            split: `val` or `test`, or either with `id_` or `ood_` in front. Asking for test rows
                is recorded as a look at the test set.
            images: Whether the mistakes come with their thumbnails.

        Raises:
            InputError: The split is unknown.
            ConflictError: The sweep has not selected a model, or the split has no rows.
        """
        return self._errors(self.preferred(id), split, images, progress)

    def predictions(
        self, id: str, split: str = "val", *, progress: Progress = silent
    ) -> "pd.DataFrame":
        """Return the answer of a sweep's best model on each row of a split.

        Args:
            id: The id of a sweep, or of a comparison for its `preferred` sweep.
            split: As for `errors`; or `folds`, for the cells that folds hid from their models.

        Returns:
            A DataFrame with `id`, `split`, `domain`, `label`, `predicted`, `probability`,
            `correct` and `fold`, in the order of `rows`, which has the inputs.

        Raises:
            InputError: The split is unknown.
            ConflictError: The sweep has not selected a model, or the split has no rows.
        """
        from cgsweep.report.frame import predictions_frame

        return predictions_frame(self._predictions(self.preferred(id), split, progress))

    def frame(self, id: str) -> "pd.DataFrame":
        """Return a sweep's trials as a DataFrame, with a column for each parameter and metric.

        Args:
            id: The sweep's id.
        """
        from cgsweep.report.frame import trials_frame

        return trials_frame(self.trials(id))

    @abstractmethod
    def study(self, id: str) -> "optuna.Study":
        """Return a copy of a sweep's search trials as an in-memory Optuna study.

        Args:
            id: The sweep's id.
        """

    @abstractmethod
    def rows(self, id: str, split: str = "val") -> "pd.DataFrame":
        """Return the rows of one split of a sweep's data.

        Args:
            id: The sweep's id.
            split: The split's name, such as `train`, `val` or `ood_test`.

        Returns:
            A DataFrame with the input as the MLflow model reads it, `label` and `domain`.

        Raises:
            InputError: The split is unknown, the data has changed, or the workspace is remote.
        """

    def model(self, id: str, device: str = "cpu") -> "Classifier":
        """Load a sweep's best model.

        Args:
            id: The id of a sweep, or of a comparison for its `preferred` sweep.
            device: The torch device to predict on, such as `cuda`.

        Returns:
            The model, ready to predict.

        Raises:
            ConflictError: The sweep has not selected a model.
            InputError: The model's files are missing or damaged, or the device does not exist.
        """
        with self._model_folder(self.preferred(id)) as source:
            from cgsweep.models.classifier import load_model

            return load_model(source, device)

    def export(self, id: str, folder: Path | str) -> Path:
        """Copy a sweep's best model into a folder, which `load_model` can read on any machine.

        Args:
            id: The id of a sweep, or of a comparison for its `preferred` sweep.
            folder: A new or empty folder.

        Returns:
            The folder's absolute path.

        Raises:
            ConflictError: The sweep has not selected a model.
            InputError: The folder is not empty, or cannot be written.
        """
        from cgsweep.models.export import check_destination, copy_model

        folder = absolute(folder)
        check_destination(folder)
        with self._model_folder(self.preferred(id)) as source:
            copy_model(source, folder)
        return folder

    @abstractmethod
    def sync(self, id: str | None = None) -> list[str]:
        """Bring MLflow up to date. Active sweeps are skipped, since their drivers do this.

        Args:
            id: The id of a sweep or a comparison. By default, all sweeps.

        Returns:
            The ids of the sweeps that were synced.

        Raises:
            UnavailableError: MLflow cannot be updated.
        """

    @abstractmethod
    def _launch(self, spec: AnySpec, detach: bool, progress: Progress, watch: Watch | None) -> Any:
        """Check, queue and run the work, and return its `Sweep` or `Comparison`."""

    @abstractmethod
    def _preview(self, spec: AnySpec, progress: Progress) -> Any:
        """Return a sweep's `Preview`, a list of them for a comparison, or a table's `Outline`."""

    @abstractmethod
    def _resume(self, id: str, trials: int | None, detach: bool, watch: Watch | None) -> Status:
        """Queue the work again and run it."""

    @abstractmethod
    def _stop(self, id: str, state: "Stop") -> Status:
        """Stop the work in the given state, and wait for its driver."""

    @abstractmethod
    def _best(self, id: str) -> Best:
        """Return the result of one sweep."""

    @abstractmethod
    def _errors(self, id: str, split: str, images: bool, progress: Progress) -> "ErrorAnalysis":
        """Return the errors of one sweep."""

    @abstractmethod
    def _predictions(self, id: str, split: str, progress: Progress) -> Any:
        """Return one sweep's answers, as columns or as rows."""

    @abstractmethod
    def _model_folder(self, id: str) -> AbstractContextManager[Path]:
        """Provide a local folder with the sweep's best model for the length of a `with` block."""

    def _start(self, spec: AnySpec, detach: bool, progress: Progress, watch: Watch | None) -> Any:
        """Launch, and raise a driver's refusal as the launcher would have, with the name free."""
        status = self._launch(spec, detach, progress, watch)
        if detach or status.refusal is None:
            return status
        if not status.planned:
            self.delete(status.id)
        raise (ConflictError if status.refusal == "conflict" else InputError)(status.error)

    def _poll(self, id: str) -> Status:
        return self.status(id)

    def _wait_or_interrupt(self, id: str, watch: Watch | None) -> Status:
        """Wait for the end, and pass Ctrl-C on to the driver, which may be on another machine."""
        try:
            return self.wait(id, watch=watch)
        except KeyboardInterrupt:
            self._stop(id, "interrupted")
            raise


def _as_spec(spec: Spec) -> SweepSpec:
    return spec if isinstance(spec, SweepSpec) else SweepSpec.parse(spec)
