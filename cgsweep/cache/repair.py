"""Work that meets a damaged entry runs again. The entry is gone by then, and so is built anew."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from cgsweep.core.errors import DamagedError
from cgsweep.system.formatting import join_names

MAX_REPAIRS = 3
"""An entry that is damaged again after this many repairs means a failing disk."""
T = TypeVar("T")


def repairing(work: Callable[[], T]) -> T:
    """Call `work` until it meets no damaged entry."""
    repairs: Counter[str] = Counter()
    while True:
        try:
            return work()
        except DamagedError as error:
            repairs[error.key] += 1
            if repairs[error.key] > MAX_REPAIRS:
                raise


def damage_note(names: Iterable[str]) -> str:
    """Return what a sweep says about damaged entries, given the stage of each."""
    counts = Counter(names)
    listed = join_names([f"{name} ({count})" for name, count in sorted(counts.items())])
    return (
        f"Damaged files were found in the cache, in {listed}. They were discarded, and what the "
        "sweep needed of them was built or fetched again. If this recurs, check the disk."
    )
