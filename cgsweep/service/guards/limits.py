"""The workspace that is served. It limits a launch's files, its size and its place in the queue."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cgsweep.base_workspace import AnySpec, ComparisonSpec, Status, Watch
from cgsweep.core.errors import InputError
from cgsweep.core.spec import SweepSpec, with_underscores
from cgsweep.service.config import Limits
from cgsweep.service.errors import BusyError
from cgsweep.store.listing import Listing
from cgsweep.system.progress import Progress, silent
from cgsweep.workspace import Workspace

if TYPE_CHECKING:
    from cgsweep.sweep.launching.admission import Admitted
    from cgsweep.sweep.launching.members import Draft
    from cgsweep.sweep.loader import Loader

CHECK_SECONDS = 1.0
"""After this long, a launch's remaining checks are left to its driver."""
_IMPORT_LOCK = threading.Lock()


def import_libraries() -> None:
    """Import torch under a lock. Two threads that import it at once can see half a module."""
    with _IMPORT_LOCK:
        import_module("cgsweep.sweep.preflight")
        import_module("cgsweep.sweep.launching.admission")


class ServedWorkspace(Workspace):
    """A workspace that keeps launches inside the data root and within the service's limits."""

    _relaunches_drivers = True

    def __init__(self, limits: Limits):
        super().__init__()
        self.store, self.listing = self._store, Listing(self._store)
        self._limits = limits
        self._queue_lock = threading.Lock()
        self._reserved_slots = 0

    def submit(self, spec: AnySpec) -> Status:
        return self._launch(spec, detach=True, progress=silent, watch=None)

    def dry_run(self, spec: AnySpec, progress: Progress) -> Any:
        return self._preview(spec, progress)

    def interrupt(self, id: str) -> Status:
        return self._stop(id, "interrupted")

    def _launch(self, spec: AnySpec, detach: bool, progress: Progress, watch: Watch | None) -> Any:
        self._check(spec)
        with self._queue_slot():
            return super()._launch(spec, detach, progress, watch)

    def _preview(self, spec: AnySpec, progress: Progress) -> Any:
        self._check(spec)
        return super()._preview(spec, progress)

    def _resume(self, id: str, trials: int | None, detach: bool, watch: Watch | None) -> Status:
        self._check_trials(trials or 0)
        with self._queue_slot():
            return super()._resume(id, trials, detach, watch)

    def _loader(self, progress: Progress) -> "Loader":
        import_libraries()
        from cgsweep.sweep.launching.confinement import ConfinedLoader

        return ConfinedLoader(self.settings, progress)

    def _loader_for_answers(self, progress: Progress) -> "Loader":
        loader = self._loader(progress)
        from cgsweep.sweep.launching.heavy_work import SmallPassOnly

        loader.heavy_work = SmallPassOnly()
        return loader

    def _draft(self, spec: ComparisonSpec, loader: "Loader") -> "Draft":
        draft = super()._draft(spec, loader)
        self._check_trials(max(each.spec.trials for each in draft.cells))
        return draft.but(most_sweeps=min(draft.most_sweeps, self._limits.max_sweeps))

    def _admit(self, work: "SweepSpec | Draft", loader: "Loader", detach: bool) -> "Admitted":
        from cgsweep.sweep.launching.admission import admit
        from cgsweep.sweep.launching.heavy_work import UntilDeadline

        # In a burst, even the small data of new sweeps is left to their drivers. A known sweep is
        # checked here, so that a finished one need not wait in the queue.
        in_burst = (
            self._reserved_slots > 1
            and isinstance(work, SweepSpec)
            and not (work.name and self.store.sweeps([work.name]))
        )
        loader.heavy_work = UntilDeadline(0 if in_burst else CHECK_SECONDS)
        return admit(work, loader, self._queue)

    def _dry_run(self, spec: AnySpec, loader: "Loader") -> Any:
        from cgsweep.sweep.launching.heavy_work import NoLongModelPass

        loader.heavy_work = NoLongModelPass()
        return super()._dry_run(spec, loader)

    def _check(self, spec: AnySpec) -> None:
        options = spec.fields() if isinstance(spec, SweepSpec) else with_underscores(spec.options)
        if options.get("plugin") not in (None, [], ()):
            raise InputError(
                "The option 'plugin' runs a Python file, so the service never accepts it. Install "
                "the plug-in as a package where the service runs, or launch without CGSWEEP_SERVER."
            )
        if isinstance(spec, SweepSpec):
            self._check_trials(spec.trials)
        elif spec.table is not None:
            # A table looks for the backbone's folder before any loader sees its name.
            import_libraries()
            from cgsweep.sweep.launching.confinement import check_paths

            values: dict[str, Any] = {"method": "any", "dataset": "."}
            values |= {key: options.get(key) for key in ("backbone", "other_backbones", "weights")}
            check_paths(SweepSpec.parse(values), self.settings.data_root)

    def _check_trials(self, trials: int) -> None:
        if trials > self._limits.max_trials:
            raise InputError(
                f"This service runs at most {self._limits.max_trials:,} trials a sweep, not "
                f"{trials:,}. Ask for fewer, or raise CGSWEEP_MAX_TRIALS where it runs."
            )

    @contextmanager
    def _queue_slot(self) -> Iterator[None]:
        """Reserve a slot while a request is checked, so that concurrent ones obey the limit."""
        with self._queue_lock:
            if self.listing.live_drivers() + self._reserved_slots >= self._limits.max_queue:
                raise BusyError(
                    f"The queue is full: its limit is {self._limits.max_queue:,} sweeps or "
                    "comparisons. Try again when one has ended, or cancel one."
                )
            self._reserved_slots += 1
        try:
            yield
        finally:
            with self._queue_lock:
                self._reserved_slots -= 1
