"""Reads one sweep's results from the database."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from cgsweep.core.records import Metrics, Sweep, TestEvaluation, Trial, selections_tested
from cgsweep.store.store import TEST_ROWS, Arrays, Store


@dataclass(frozen=True)
class CellScores:
    """Test results by cell. Each array is domains × classes."""

    rows: np.ndarray
    accuracy: np.ndarray
    """The mean over the seeds, or NaN where there are no test rows."""
    held_out: np.ndarray


class SweepResults:
    """A sweep's trials, its selection and the test results of its winning setting."""

    def __init__(self, store: Store, sweep: Sweep):
        self.store, self.sweep, self.id = store, sweep, sweep.id
        self.plan = store.plan(sweep.id)
        self.backbone = str(self.plan.backbone["name"]).removesuffix(":")
        # Read the selection first, so that the reads below cover it even while the sweep runs.
        self.selection = selection = store.tested_selection(sweep.id)
        self.trials = store.trials(sweep.id)
        self.search_trials = [trial for trial in self.trials if trial.phase == "search"]
        evaluations = store.test_evaluations(sweep.id)
        self.selections_tested = selections_tested(evaluations)
        self.metrics: dict[int | None, Metrics] = {}
        """Validation and test scores by fresh seed. Without seeds, None holds the model's own."""
        self._evaluations: dict[int | None, TestEvaluation] = {}
        if selection is None:
            return
        by_trial = {each.trial: each for each in evaluations if each.selection == selection.number}
        for trial in self.trials:
            if evaluation := by_trial.get(trial.number):
                self.metrics[trial.seed] = trial.metrics | evaluation.metrics
                self._evaluations[trial.seed] = evaluation
        if not self.metrics:
            self.metrics[None] = selection.model.metrics | by_trial[None].metrics
            self._evaluations[None] = by_trial[None]

    @property
    def winner(self) -> Trial:
        assert self.selection is not None
        return self.trials[self.selection.trial]

    @property
    def failed_seeds(self) -> int:
        return sum(t.confirms == self.winner.number and t.state == "failed" for t in self.trials)

    def cumulative_seconds(self) -> list[float]:
        """Return the seconds spent by the end of each search trial, screening included."""
        trials = [trial for trial in self.trials if trial.phase != "confirm"]
        spent = zip(trials, accumulate(trial.seconds for trial in trials), strict=True)
        return [seconds for trial, seconds in spent if trial.phase == "search"]

    def test_rows(self) -> Arrays:
        rows = self.store.attachment(self.id, TEST_ROWS)
        assert rows is not None
        return rows

    def predictions(self, seed: int | None) -> np.ndarray:
        return self.store.predictions(self.id, self._evaluations[seed])["predicted"]

    @cached_property
    def geometry(self) -> Arrays:
        """The stored sample of features and the validation counts by cell. It may be empty."""
        return self.store.attachment(self.id, "geometry") or {}

    @cached_property
    def cells(self) -> CellScores:
        test = self.test_rows()
        shape = test["train_counts"].shape
        cell_of_row = test["domains"] * shape[1] + test["labels"]

        def sum_by_cell(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(cell_of_row, values, shape[0] * shape[1]).reshape(shape)

        correct = np.mean([self.predictions(s) == test["labels"] for s in self.metrics], axis=0)
        rows = sum_by_cell(None)
        accuracy = np.where(rows > 0, sum_by_cell(correct) / rows.clip(1), np.nan)
        # iWildCam's rare cells count as OOD although they have a few training rows.
        all_ood = (rows > 0) & (sum_by_cell(test["ood"]) == rows)
        return CellScores(rows, accuracy, (test["train_counts"] == 0) | all_ood)
