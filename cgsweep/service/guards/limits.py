"""Limits what a request may launch: its files, its size and its place in the queue."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cgsweep.core.errors import InputError
from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.service.config import Limits
from cgsweep.service.errors import BusyError
from cgsweep.store.listing import Listing
from cgsweep.system.progress import Progress
from cgsweep.workspace import LaunchPolicy

if TYPE_CHECKING:
    from cgsweep.sweep.loader import Loader

_IMPORT_LOCK = threading.Lock()


def import_libraries() -> None:
    """Import torch under a lock. Two threads that import it at once can see half a module."""
    with _IMPORT_LOCK:
        import_module("cgsweep.sweep.preflight")


class ServicePolicy(LaunchPolicy):
    """Keeps launches inside the data root and within the service's limits."""

    relaunches_drivers = True

    def __init__(self, limits: Limits):
        self._limits = limits
        self._queue_lock = threading.Lock()
        self._reserved_slots = 0

    def base(self, settings: Settings) -> Path:
        return settings.data_root

    def loader(self, settings: Settings, progress: Progress) -> "Loader":
        import_libraries()
        from cgsweep.service.guards.paths import ConfinedLoader

        return ConfinedLoader(settings, progress)

    def check_comparison(self, specs: Sequence[SweepSpec]) -> None:
        if len(specs) > self._limits.max_sweeps:
            raise InputError(
                f"This would run {len(specs):,} sweeps, and the service's limit is "
                f"{self._limits.max_sweeps:,}. Compare fewer methods, data sets or holdouts."
            )
        self.check_trials(max(spec.trials for spec in specs))

    def check_trials(self, trials: int) -> None:
        if trials > self._limits.max_trials:
            raise InputError(
                f"This service runs at most {self._limits.max_trials:,} trials a sweep, not "
                f"{trials:,}. Ask for fewer, or raise CGSWEEP_MAX_TRIALS where it runs."
            )

    def check_table_options(self, options: Mapping[str, Any], settings: Settings) -> None:
        # A table looks for the backbone's folder before any loader sees its name.
        import_libraries()
        from cgsweep.service.guards.paths import check_paths

        spec = SweepSpec.parse(
            {"method": "any", "dataset": ".", "backbone": options.get("backbone")}
        )
        check_paths(spec, settings.data_root)

    @contextmanager
    def queue_slot(self, listing: Listing) -> Iterator[None]:
        """Reserve a slot while a request is checked, so that concurrent ones obey the limit."""
        with self._queue_lock:
            if listing.live_drivers() + self._reserved_slots >= self._limits.max_queue:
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
