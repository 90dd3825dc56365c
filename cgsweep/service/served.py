"""The workspace as requests may use it: inside the data root, and within the limits."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import ConflictError, InputError, NotFoundError
from cgsweep.core.records import Candidate, Comparison
from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.service.config import Limits
from cgsweep.service.errors import BusyError
from cgsweep.store.listing import Listing
from cgsweep.store.store import Store
from cgsweep.system.progress import Progress
from cgsweep.workspace import Status, Watch, Workspace

if TYPE_CHECKING:
    from cgsweep.sweep.loader import Loader

_IMPORTING = threading.Lock()


def import_libraries() -> None:
    """On first need, in one thread: two that import torch at once can see half a module."""
    with _IMPORTING:
        import_module("cgsweep.sweep.preflight")


class ServedWorkspace(Workspace):
    def __init__(self, limits: Limits, home: Path | None = None, data_root: Path | None = None):
        super().__init__(home, data_root=data_root)
        self.limits = limits
        self.listing = Listing(self._store)
        self._admitting = threading.Lock()
        self._entering = 0

    @property
    def store(self) -> Store:
        return self._store

    @property
    def settings(self) -> Settings:
        return self._settings

    def comparison(self, id: str) -> Comparison:
        found = self._store.comparison(id)
        if found is None:
            raise NotFoundError(
                f"There is no comparison {id[:100]!r}. GET /comparisons lists them."
            )
        return found

    def check_trials(self, trials: int) -> None:
        if trials > self.limits.max_trials:
            raise InputError(
                f"This service runs at most {self.limits.max_trials:,} trials a sweep, not "
                f"{trials:,}. Ask for fewer, or raise CGSWEEP_MAX_TRIALS where it runs."
            )

    def check_table_options(self, options: Mapping[str, Any]) -> None:
        """A table looks for the backbone's folder before any loader sees its name."""
        import_libraries()
        from cgsweep.service.confinement import check_paths

        spec = {"method": "any", "dataset": ".", "backbone": options.get("backbone")}
        check_paths(SweepSpec.parse(spec), self._settings.data_root)

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Holds a place while a request is checked, so that many at once cannot overfill it."""
        with self._admitting:
            if self.listing.live_drivers() + self._entering >= self.limits.max_queue:
                raise BusyError(
                    f"The queue is full: its limit is {self.limits.max_queue:,} sweeps or "
                    "comparisons. Try again when one has ended, or cancel one."
                )
            self._entering += 1
        try:
            yield
        finally:
            with self._admitting:
                self._entering -= 1

    def interrupt(self, id: str) -> Status:
        """What Ctrl-C does to a sweep that is waited for."""
        ids = self._members(id)
        self._queue.ask_to_stop(ids, "interrupted")
        self._await_stop(ids)
        return self.status(id)

    def relaunch(self, ids: Sequence[str]) -> None:
        """Under one driver, as they were. `resume` would also take a comparison's failed sweeps."""
        embedded = self._embedded(sweep.spec for sweep in self._store.sweeps(ids))
        self._run(ids[0], self._queue.reenter(ids, None, embedded), True, None)

    def model_folder(self, sweep_id: str) -> Path:
        return self._model_folder(sweep_id)

    def mlflow_run(self, sweep_id: str) -> tuple[str, str]:
        """The ids of the experiment and of the sweep's run."""
        self._store.sweep(sweep_id)
        settings, found = self._settings, None
        if settings.remote_tracking_uri or settings.tracking_database.exists():
            with self._reaching_mlflow():
                found = self._mirror(sweep_id).parent_run()
        if found is None:
            raise ConflictError(
                f"{sweep_id} has no run in MLflow yet. Wait until it has started, or run "
                f"`cgsweep sync {sweep_id}`."
            )
        return found

    def _base(self) -> Path:
        return self._settings.data_root

    def _loader(self, progress: Progress) -> "Loader":
        import_libraries()
        from cgsweep.service.confinement import ConfinedLoader

        return ConfinedLoader(self._settings, progress)

    def _run_group(
        self,
        name: str,
        table: str | None,
        candidates: Sequence[Candidate],
        loader: "Loader",
        detach: bool,
        watch: Watch | None,
    ) -> Comparison:
        if len(candidates) > self.limits.max_sweeps:
            raise InputError(
                f"This would run {len(candidates):,} sweeps, and the service's limit is "
                f"{self.limits.max_sweeps:,}. Compare fewer methods, data sets or holdouts."
            )
        for each in candidates:
            self.check_trials(each.spec.trials)
        return super()._run_group(name, table, candidates, loader, detach, watch)
