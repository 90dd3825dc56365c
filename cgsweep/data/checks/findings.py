"""Finds what a user should know about a data set before running a sweep on it."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cgsweep.data.dataset import TEST, VALIDATION, Cell, Dataset, Split, spell
from cgsweep.data.inputs import EncodedImages, Inputs
from cgsweep.data.names import lookalikes, printable, some
from cgsweep.data.splits.hull import fewest_to_add, in_hull

FEWEST_TO_SCORE = 5
"""With fewer rows than this, one row moves a group's accuracy by more than 20 points."""

_PLACEHOLDERS = {"na", "n/a", "nan", "null", "<na>", "\\n", "-", "?", "inf"}


class Use(IntEnum):
    """What a cell's rows are used for."""

    TRAINING = 0
    HELD_OUT = 1
    VALIDATION_ONLY = 2
    TEST_ONLY = 3
    EMPTY = 4

    @property
    def words(self) -> str:
        held_out = ("held out", "held out for validation", "held out for test")
        return ("in training", *held_out, "no rows")[self]


class CellMatrix(NamedTuple):
    """The cells as they are shown: the longer axis runs down the page."""

    axes: tuple[str, str]
    row_names: tuple[str, ...]
    column_names: tuple[str, ...]
    counts: np.ndarray
    uses: np.ndarray
    unreachable: np.ndarray


class Findings:
    """The checks of a data set. `unreadable` has the path and the reason for each removed file."""

    def __init__(
        self,
        dataset: Dataset,
        unreadable: Sequence[tuple[str, str]] = (),
        ignored: Sequence[str] = (),
    ) -> None:
        self.dataset, self.unreadable, self.ignored = dataset, unreadable, ignored
        self.grid = grid = dataset.grid
        self._cells = grid.locate(dataset.labels, dataset.attribute_codes)
        trained = self.counts(Split.TRAIN)
        self.seen = np.flatnonzero(trained)
        self.unseen = np.flatnonzero(trained == 0)
        """The cells that training lacks, whether held out or empty."""
        inside = in_hull(grid.groups(self.unseen), grid.groups(self.seen), grid.sizes)
        self.unreachable = self.unseen[~inside]
        """The unseen cells outside the affine hull of the training cells."""

    def counts(self, *splits: Split) -> np.ndarray:
        """Count the rows of these splits (default: all used rows), as domains × classes."""
        rows = self.dataset.rows(*splits or (Split.TRAIN, *VALIDATION, *TEST))
        return self.grid.count(self._cells[rows]).reshape(self.grid.shape)

    def split_sizes(self) -> dict[str, int]:
        return {split.name.lower(): len(self.dataset.rows(split)) for split in Split}

    def matrix(self) -> CellMatrix:
        train, val, test = (self.counts(*part) > 0 for part in ((Split.TRAIN,), VALIDATION, TEST))
        uses = np.select(
            [train, val & test, val, test],
            [Use.TRAINING, Use.HELD_OUT, Use.VALIDATION_ONLY, Use.TEST_ONLY],
            Use.EMPTY,
        )
        unreachable = self.grid.count(self.unreachable).reshape(self.grid.shape) > 0
        figures = self.counts(), uses, unreachable
        domains, classes = self.grid.domains, self.grid.classes
        if len(domains) > len(classes):
            return CellMatrix(("domain", "class"), domains, classes, *figures)
        return CellMatrix(("class", "domain"), classes, domains, *(each.T for each in figures))

    @cached_property
    def to_collect(self) -> np.ndarray:
        """The fewest cells to add to training that bring every cell into the hull.

        Empty cells are preferred, since training on a held-out one gives up its scores."""
        has_rows = self.counts().ravel()[self.unreachable] > 0
        cells = self.unreachable[np.argsort(has_rows, kind="stable")]
        groups, seen = self.grid.groups(cells), self.grid.groups(self.seen)
        return np.sort(cells[fewest_to_add(groups, seen, self.grid.sizes)])

    @cached_property
    def duplicates(self) -> list[np.ndarray]:
        """Each set of identical rows that spans more than one of train, val and test."""
        splits = self.dataset.splits
        parts = [splits == Split.TRAIN, np.isin(splits, VALIDATION), np.isin(splits, TEST)]
        keys = self.dataset.inputs.content_keys
        distinct, parts_with = np.unique(
            np.concatenate([np.unique(keys[part]) for part in parts]), return_counts=True
        )
        rows = np.flatnonzero(np.isin(keys, distinct[parts_with > 1]) & (splits != Split.UNUSED))
        rows = rows[np.argsort(keys[rows], kind="stable")]
        _, starts = np.unique(keys[rows], return_index=True)
        return np.split(rows, starts)[1:]

    @cached_property
    def small_groups(self) -> list[tuple[Cell, int, int]]:
        """The cells that are too small to score, with their validation and test row counts."""
        val, test = self.counts(*VALIDATION).ravel(), self.counts(*TEST).ravel()
        trained = self.counts(Split.TRAIN).ravel() > 0
        # A held-out cell may belong to validation alone, or to test alone.
        small = (val < FEWEST_TO_SCORE) & (trained | (val > 0))
        small |= (test < FEWEST_TO_SCORE) & (test > 0)
        cells = np.flatnonzero(small)
        names = self.grid.names(cells)
        return list(zip(names, val[cells].tolist(), test[cells].tolist(), strict=True))

    def describe_row(self, row: int) -> str:
        name = describe_input(self.dataset.inputs, row, self.dataset.positions)
        return f"{name} ({Split(self.dataset.splits[row]).name.lower()})"

    def warnings(self) -> list[str]:
        """Return one note for each kind of finding."""
        warnings = []
        if self.unreadable:
            paths = some((path for path, _ in self.unreadable), 3)
            warnings.append(f"Unreadable files skipped: {len(self.unreadable):,} ({paths}).")
        if self.ignored:
            warnings.append(f"Paths ignored: {len(self.ignored):,} ({some(self.ignored, 3)}).")
        if self.duplicates:
            example = some(map(self.describe_row, self.duplicates[0]), 2)
            warnings.append(
                f"Inputs with copies in more than one of train, val and test: "
                f"{len(self.duplicates):,}, such as {example}. They can inflate the scores."
            )
        if self.small_groups:
            warnings.append(
                f"Groups with fewer than {FEWEST_TO_SCORE} validation or test rows: "
                f"{len(self.small_groups):,}. Their accuracies are noisy, and a group with no rows "
                "in a split is left out of that split's scores."
            )
        domains = {domain for domain, _ in self.grid.names(self.unreachable)}
        if domains - set(self.dataset.unseen_domains):
            warnings.append(
                f"Unseen cells outside the affine hull of the training cells: "
                f"{len(self.unreachable):,}. Nothing in training determines them. Training rows "
                f"in {some(map(spell, self.grid.names(self.to_collect)))} would reach them all."
            )
        return warnings + self.naming_warnings()

    def naming_warnings(self) -> list[str]:
        warnings = []
        if absent := self.grid.absent(self.seen):
            warnings.append(
                f"Training has no rows for {some(absent)}. CRM's guarantee covers new combinations "
                "of seen classes and domains only, so it does not cover these."
            )
        counts = self.counts()
        warnings += _suspicious_names("classes", self.grid.classes, counts.sum(axis=0))
        return warnings + _suspicious_names("domains", self.grid.domains, counts.sum(axis=1))

    def to_json(self) -> dict[str, Any]:
        def named(cells: np.ndarray) -> list[dict[str, str]]:
            return [{"domain": domain, "class": name} for domain, name in self.grid.names(cells)]

        dataset = self.dataset
        return {
            "dataset": printable(dataset.name),
            "rows": int(self.counts().sum()),
            "classes": list(dataset.classes),
            "domains": list(self.grid.domains),
            "fingerprint": dataset.fingerprint,
            "objective": dataset.defaults.objective,
            "splits": self.split_sizes(),
            "counts": self.counts().tolist(),
            "unseen": named(self.unseen),
            "unreachable": named(self.unreachable),
            "collect": named(self.to_collect),
            "problems": [{"path": path, "reason": reason} for path, reason in self.unreadable],
            "ignored": list(self.ignored),
            "duplicates": [list(map(self.describe_row, rows)) for rows in self.duplicates],
            "small_groups": [
                {"domain": domain, "class": name, "val_rows": val, "test_rows": test}
                for (domain, name), val, test in self.small_groups
            ],
            "notes": [*dataset.notes, *self.naming_warnings()],
        }


def describe_input(inputs: Inputs, row: int, positions: np.ndarray | None) -> str:
    """Return an image's path or a row's number. A text may be private, so it is not quoted."""
    if isinstance(inputs, EncodedImages):
        return printable(inputs.paths[row])
    return f"row {(row if positions is None else positions[row]) + 1}"


def _suspicious_names(what: str, names: tuple[str, ...], counts: np.ndarray) -> list[str]:
    """Return notes on names that look like typos or missing values."""
    warnings = []
    if alike := lookalikes(names):
        pairs = some(" and ".join(map(repr, each)) for each in alike)
        warnings.append(f"These count as different {what}; rename them if they are not: {pairs}.")
    # -1 marks a missing value among codes that start at 0, but is a class of its own beside 1.
    placeholders = _PLACEHOLDERS | {"-1"} if "0" in names else _PLACEHOLDERS
    if blanks := [repr(name) for name in names if name.casefold() in placeholders]:
        warnings.append(f"The {what} include {some(blanks)}. Remove rows whose value is missing.")
    if lone := [repr(names[code]) for code in np.flatnonzero(counts == 1)]:
        warnings.append(f"These {what} have one row each; check their spelling: {some(lone)}.")
    return warnings
