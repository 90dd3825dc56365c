"""What the database holds about one sweep, arranged for a report."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from cgsweep.core.records import Metrics, Sweep, TestEvaluation, Trial, selections_tested
from cgsweep.core.space import Range
from cgsweep.store.arrays import Arrays
from cgsweep.store.store import TEST_ROWS, Store

_EDGE = 0.05
"""Of a range's width, on its own scale."""


@dataclass(frozen=True)
class Tested:
    metrics: Metrics
    """On validation and on test."""
    look: TestEvaluation


@dataclass(frozen=True)
class Cells:
    """Each array is domains × classes."""

    rows: np.ndarray
    accuracy: np.ndarray
    """The mean over the seeds. NaN where there is no test row."""
    held_out: np.ndarray


class Evidence:
    def __init__(self, store: Store, sweep: Sweep):
        self.store, self.sweep, self.id = store, sweep, sweep.id
        self.plan = store.plan(sweep.id)
        # Read first: a running sweep's later trials and looks then include all of its own.
        self.selection = store.settled(sweep.id)
        self.trials = store.trials(sweep.id)
        self.searched = [trial for trial in self.trials if trial.phase == "search"]
        looks = store.test_evaluations(sweep.id)
        self.test_looks = selections_tested(looks)
        self.runs: dict[int | None, Tested] = {}
        """By fresh seed. With none, the selected model stands under None."""
        if (selection := self.selection) is None:
            return
        own = {look.trial: look for look in looks if look.selection == selection.number}
        for trial in self.trials:
            if look := own.get(trial.number):
                self.runs[trial.seed] = Tested(trial.metrics | look.metrics, look)
        if not self.runs:
            self.runs[None] = Tested(selection.model.metrics | own[None].metrics, own[None])

    @property
    def winner(self) -> Trial:
        assert self.selection is not None
        return self.trials[self.selection.trial]

    @property
    def failed_seeds(self) -> int:
        return sum(t.confirms == self.winner.number and t.state == "failed" for t in self.trials)

    @property
    def backbone(self) -> str:
        return str(self.plan.backbone["name"]).removesuffix(":")

    def costs(self) -> list[float]:
        """The seconds spent by the end of each search trial, with the screening before it."""
        paid = [trial for trial in self.trials if trial.phase != "confirm"]
        spent = zip(paid, accumulate(trial.seconds for trial in paid), strict=True)
        return [seconds for trial, seconds in spent if trial.phase == "search"]

    def edges(self) -> dict[str, str]:
        """The ranges at whose `low` or `high` end the winner sits."""
        found = {}
        for name, value in self.winner.params.items() if len(self.searched) > 1 else ():
            dimension = self.plan.space.dimensions.get(name)
            if isinstance(dimension, Range) and isinstance(value, int | float):
                position = dimension.position(value)
                if min(position, 1 - position) <= _EDGE:
                    found[name] = "low" if position < 0.5 else "high"
        return found

    def test_rows(self) -> Arrays:
        rows = self.store.attachment(self.id, TEST_ROWS)
        assert rows is not None
        return rows

    def predicted(self, seed: int | None) -> np.ndarray:
        return self.store.predictions(self.id, self.runs[seed].look)["predicted"]

    @cached_property
    def cells(self) -> Cells:
        test = self.test_rows()
        shape = test["train_counts"].shape
        places = test["domains"] * shape[1] + test["labels"]

        def total(weights: np.ndarray | None) -> np.ndarray:
            return np.bincount(places, weights, shape[0] * shape[1]).reshape(shape)

        right = np.mean([self.predicted(seed) == test["labels"] for seed in self.runs], axis=0)
        rows = total(None)
        accuracy = np.where(rows > 0, total(right) / rows.clip(1), np.nan)
        # iWildCam's rare cells have a few training rows, and are OOD all the same.
        all_ood = (rows > 0) & (total(test["ood"]) == rows)
        return Cells(rows, accuracy, (test["train_counts"] == 0) | all_ood)

    def cell_name(self, domain: int, label: int) -> str:
        return f"{self.plan.domains[domain]}:{self.plan.classes[label]}"
