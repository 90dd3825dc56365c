"""Counts the looks that a whole workspace has had at each test set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from cgsweep.core.records import selections_tested
from cgsweep.report.results import SweepResults
from cgsweep.store.store import Store


@dataclass
class Looks:
    scored: int = 0
    """The number of selections that were scored on the test set."""
    shown_at: list[float] = field(default_factory=list)
    """When someone first saw a selection's answers on its rows, in Unix seconds."""


def looks_at_test(store: Store, reported: Sequence[SweepResults]) -> dict[str, Looks]:
    """Return the looks at each reported sweep's test set, including those of unreported sweeps."""
    # Reading every plan would be slow. Shown rows count however their data set was named.
    datasets = {each.sweep.dataset for each in reported}
    shown = store.sweeps_with_test_rows_shown()
    by_digest: dict[str, Looks] = defaultdict(Looks)
    for sweep in store.sweeps():
        if sweep.dataset not in datasets and sweep.id not in shown:
            continue
        if scored := selections_tested(store.test_evaluations(sweep.id)):
            looks = by_digest[store.plan(sweep.id).digests["test_labels"]]
            looks.scored += scored
            looks.shown_at += store.test_rows_shown(sweep.id)
    return {each.id: by_digest[each.plan.digests["test_labels"]] for each in reported}
