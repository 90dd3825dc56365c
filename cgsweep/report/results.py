"""Reads sweeps' results from the database, and groups those that ran on the same data."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.core.records import Member, Metrics, Sweep, TestEvaluation, Trial, selections_tested
from cgsweep.report.definitions import Definition, PaperColumn, definition, table_names
from cgsweep.report.errors.records import ErrorAnalysis
from cgsweep.report.errors.stored import validation_errors
from cgsweep.report.records import ScenarioKind
from cgsweep.report.trade_off import TradeOff, trade_off
from cgsweep.store.attachments import COST, TEST_ROWS, Arrays
from cgsweep.store.store import Store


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
        backbones = (self.plan.backbone, *self.plan.other_backbones)
        self.backbone = " or ".join(str(each["name"]).removesuffix(":") for each in backbones)
        # Read the selection first, so that the reads below cover it even while the sweep runs.
        self.selection = selection = store.tested_selection(sweep.id)
        self.trials = store.trials(sweep.id)
        self.search_trials = [trial for trial in self.trials if trial.phase == "search"]
        evaluations = store.test_evaluations(sweep.id)
        self.selections_tested = selections_tested(evaluations)
        tested = {x.trial: x for x in evaluations if selection and x.selection == selection.number}
        self.metrics: dict[int | None, Metrics] = {}
        """Validation and test scores by fresh seed. Without seeds, None holds the model's own."""
        self._evaluations: dict[int | None, TestEvaluation] = {}
        for trial in self.trials:
            if evaluation := tested.get(trial.number):
                self.metrics[trial.seed] = trial.metrics | evaluation.metrics
                self._evaluations[trial.seed] = evaluation
        if selection and not self.metrics:
            self.metrics[None] = selection.model.metrics | tested[None].metrics
            self._evaluations[None] = tested[None]

    @property
    def winner(self) -> Trial:
        assert self.selection is not None
        return self.trials[self.selection.trial]

    @property
    def losses(self) -> str:
        """How many trials failed, if that deserves a caution."""
        return self.sweep.losses if self.sweep.state == "finished" else ""

    @property
    def notes(self) -> list[str]:
        """The sweep's notes, without the one that would repeat that caution."""
        return [x for x in self.sweep.notes if not (self.losses and x.startswith(self.losses))]

    @cached_property
    def trade_off(self) -> TradeOff:
        """The competing trials by their ID and OOD validation scores."""
        return trade_off(self.trials, self.plan.objective)

    @cached_property
    def has_unseen_domain(self) -> bool:
        """Whether there are OOD test rows, and all of them lie in domains that training lacks."""
        test = self.test_rows()
        if not (test and test["ood"].any()):
            return False
        return not test["train_counts"][np.unique(test["domains"][test["ood"]])].any()

    def cumulative_seconds(self) -> list[float]:
        """Return the worker time by the end of each search trial, had the cache been empty.

        A trial that has no such record, as in the first release, counts with the time that it took.
        """
        stored = self.store.attachment(self.id, COST)
        cold = dict(enumerate(stored["cold_by_trial"] if stored else ()))
        trials = [trial for trial in self.trials if trial.phase != "confirm"]
        costs = (float(cold.get(trial.number, trial.seconds)) for trial in trials)
        spent = zip(trials, accumulate(costs), strict=True)
        return [seconds for trial, seconds in spent if trial.phase == "search"]

    def test_rows(self) -> Arrays:
        return self.store.attachment(self.id, TEST_ROWS) or {}

    def predictions(self, seed: int | None) -> np.ndarray:
        return self.store.predictions(self.id, self._evaluations[seed])["predicted"]

    @cached_property
    def geometry(self) -> Arrays:
        """The stored sample of features and the validation counts by cell. It may be empty."""
        return self.store.attachment(self.id, "geometry") or {}

    @cached_property
    def errors(self) -> ErrorAnalysis | None:
        """What the selected model gets wrong on validation, if its answers were stored."""
        if self.selection is None:
            return None
        return validation_errors(self.store, self.id, self.selection.number)

    @cached_property
    def cells(self) -> CellScores:
        test = self.test_rows()
        shape = test["train_counts"].shape
        cell_of_row = test["domains"] * shape[1] + test["labels"]
        correct = np.mean([self.predictions(s) == test["labels"] for s in self.metrics], axis=0)
        rows, hits, ood_rows = (
            np.bincount(cell_of_row, weights, shape[0] * shape[1]).reshape(shape)
            for weights in (None, correct, test["ood"])
        )
        # iWildCam's rare cells count as OOD although they have a few training rows.
        held_out = (test["train_counts"] == 0) | ((rows > 0) & (ood_rows == rows))
        return CellScores(rows, np.where(rows > 0, hits / rows.clip(1), np.nan), held_out)


@dataclass
class MethodResults:
    """One method's sweeps, one for each scenario. It becomes a row of the report."""

    name: str
    """The name in the report, which is unique within the group."""
    row: str
    """The name in its own comparison."""
    source_id: str
    """The id of the comparison or sweep that it comes from."""
    scenarios: dict[str, SweepResults]

    @property
    def sweeps(self) -> list[SweepResults]:
        """The sweeps, in an order that is the same for every method of the group."""
        return sorted(self.scenarios.values(), key=lambda each: each.plan.fingerprint)

    @property
    def first(self) -> SweepResults:
        """The sweep of the first scenario."""
        return next(iter(self.scenarios.values()))

    @property
    def seeds(self) -> list[int | None]:
        """The seeds that all scenarios have, so that every average covers the same scenarios."""
        first, *others = self.sweeps
        return [seed for seed in first.metrics if all(seed in each.metrics for each in others)]

    def scores_by_seed(self) -> dict[str, tuple[float, ...]]:
        """Return each metric's value for each seed, averaged over the scenarios."""
        by_seed = [[each.metrics[seed] for each in self.sweeps] for seed in self.seeds]
        return {
            name: tuple(float(np.mean([run[name] for run in runs])) for runs in by_seed)
            for name in (by_seed[0][0] if by_seed else ())
            if all(name in run for runs in by_seed for run in runs)
        }


@dataclass
class ResultGroup:
    """Methods that ran on the same data. It becomes a column of the report."""

    title: str
    methods: list[MethodResults]
    paper: Definition | None
    column_name: str
    """The name of this column in the paper's table."""

    @property
    def paper_column(self) -> PaperColumn | None:
        return self.paper.columns.get(self.column_name) if self.paper else None

    @property
    def sweeps(self) -> list[SweepResults]:
        return [sweep for method in self.methods for sweep in method.scenarios.values()]

    @property
    def has_ood_test(self) -> bool:
        """Whether some test rows lie in unseen cells."""
        return any(each.plan.rows.get("ood_test") for each in self.sweeps)

    @property
    def has_unseen_domain(self) -> bool:
        """Whether the OOD test rows are whole domains that training lacks."""
        tested = [each for each in self.sweeps if each.selection]
        return bool(tested) and all(each.has_unseen_domain for each in tested)

    @property
    def scenario_kind(self) -> ScenarioKind | None:
        """What differs between a method's sweeps, if it has several."""
        specs = [each.sweep.spec for each in self.methods[0].sweeps]
        if len(specs) == 1:
            return None
        if len({spec.holdout_draw for spec in specs}) > 1:
            return "draw"
        return "domain" if all(spec.holdout[0].endswith(":*") for spec in specs) else "group"


def load_groups(store: Store, ids: Sequence[str]) -> list[ResultGroup]:
    """Read the given sweeps and comparisons, and group them by their data fingerprints."""
    if not ids:
        raise InputError("Name a sweep or a comparison to report on. `cgsweep list` shows them.")
    comparisons = {id: store.comparison(id) for id in ids}
    compared = {sweep for each in comparisons.values() if each for sweep in each.sweeps}
    results = {x.id: SweepResults(store, x) for x in store.sweeps(sorted(compared)) if x.planned}
    groups: dict[tuple[str | None, ...], ResultGroup] = {}
    for id, comparison in comparisons.items():
        if comparison is not None:
            members, table = _reportable(comparison.members, results), comparison.table
        elif id in compared:
            continue
        else:
            results[id] = SweepResults(store, store.sweep(id))
            members, table = [Member(sweep=id, row=results[id].sweep.method)], None
        paper = definition(table) if table in table_names() else None
        rows: dict[tuple[str, str], dict[str, SweepResults]] = defaultdict(dict)
        for member in members:
            rows[member.column, member.row][member.scenario] = results[member.sweep]
        for (column, row), scenarios in rows.items():
            method = MethodResults(row, row, id, scenarios)
            key = (table, column, *(each.plan.fingerprint for each in method.sweeps))
            dataset = method.sweeps[0].sweep.dataset
            title = column or Path(dataset).name or dataset
            groups.setdefault(key, ResultGroup(title, [], paper, column)).methods.append(method)
    _make_names_unique(list(groups.values()))
    return list(groups.values())


def _reportable(members: Sequence[Member], planned: Container[str]) -> list[Member]:
    """Leave out the members that have no plan.

    A row that lacks some scenarios cannot be compared, so it stays only if its column has no
    whole row.
    """
    partial = {(x.column, x.row) for x in members if x.sweep not in planned}
    whole = {x.column for x in members if (x.column, x.row) not in partial}
    return [
        x
        for x in members
        if x.sweep in planned and not (x.column in whole and (x.column, x.row) in partial)
    ]


def _make_names_unique(groups: Sequence[ResultGroup]) -> None:
    titles = Counter(group.title for group in groups)
    for group in groups:
        if titles[group.title] > 1:
            group.title += f", as in {group.methods[0].source_id}"
        names = Counter(method.name for method in group.methods)
        for method in group.methods:
            if names[method.name] > 1:
                method.name += f" ({method.source_id})"
