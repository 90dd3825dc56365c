"""Runs a sweep's phases again when the driver itself meets a damaged cache entry."""

from collections.abc import Callable

from cgsweep.cache.repair import damage_note, repairing
from cgsweep.data.dataset import Dataset
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.unsummed import check_unsummed_features


def run_with_repairs(
    run: SweepRun, phases: Callable[[SweepRun, Dataset], None], dataset: Dataset
) -> None:
    """Run the phases, which skip what is recorded, and note the damage however they end."""

    def attempt() -> None:
        run.wait(lambda: not run.in_flight)
        check_unsummed_features(run)
        phases(run, dataset)

    try:
        repairing(attempt)
    finally:
        if run.cache.damaged:
            run.notes.append(damage_note(run.cache.damaged.values()))
