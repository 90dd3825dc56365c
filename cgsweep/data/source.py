"""What a data set's reader implements. Checking and splitting are shared; see loading.py."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from cgsweep.core.frozen import Frozen
from cgsweep.data.dataset import Attribute, Defaults, Split
from cgsweep.data.inputs import Inputs
from cgsweep.system.plugins import Registry
from cgsweep.system.progress import Progress, silent

ZeroShot = Callable[[Inputs, Sequence[Sequence[str]]], np.ndarray]
"""Given images and some prompts for each name, the pinned CLIP's choice of name for each image."""


@dataclass(frozen=True)
class Request:
    dataset: str
    """A name, `wilds:NAME`, or the path of a folder or a table."""
    data_root: Path
    """Holds the named data sets' folders."""
    index_folder: Path
    """For what is remembered about files, so that an unchanged one is not read again."""
    base: Path = field(default_factory=Path.cwd)
    """Relative paths in `dataset`, `holdout` and `options` start here."""
    holdout: tuple[str, ...] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    """Values for the source's fields."""
    skip_unreadable: bool = False
    zero_shot: ZeroShot | None = None
    progress: Progress = silent

    def path(self, given: str | Path) -> Path:
        """Where a path that the user wrote leads."""
        # Unlike Path.expanduser, this takes a name such as ~draft.csv.
        return self.base / os.path.expanduser(given)  # noqa: PTH111

    def admit(self, root: Path, paths: Sequence[str]) -> None:
        """Gets the files that a folder or a table names, unread. The service refuses some."""


@dataclass(frozen=True, eq=False)
class Rows:
    """A data set as its publisher or its owner laid it out."""

    inputs: Inputs
    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    labels: np.ndarray
    attribute_codes: np.ndarray
    """rows × attributes."""
    splits: np.ndarray | None = None
    """A `Split` a row, or None to have them drawn."""
    ood_by_cell: bool = True
    """Whether a validation or test row is OOD exactly when training lacks its cell, whatever
    `splits` calls it. False keeps the given ID and OOD, as for FMoW's years."""
    cells: Mapping[tuple[str, str], Split | None] | None = None
    """The (domain, class) cells held out unless the user says otherwise, each for OOD_VAL, for
    OOD_TEST, or for both (None). With neither this nor `splits`, a fifth is chosen."""
    holdout_applied: bool = False
    """Whether `cells` already is the user's holdout, from `holdout.held_out_cells`. For a source
    that needs the held-out cells to make its rows."""
    id_test: bool = True
    """Whether drawn splits have an ID test set. CG-Bench has none, and splits ID rows 9:1."""
    defaults: Defaults = field(default_factory=Defaults)
    unscored_domains: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Paths that were passed over, such as `Thumbs.db`."""
    notes: tuple[str, ...] = ()


class DataSource(Frozen):
    """The reader of one data set. Its fields are its options, and its docstring's first line
    describes it."""

    folder: ClassVar[str | None] = None
    """The usual name of its folder in the data root, if it has one."""
    family: ClassVar[bool] = False
    """Whether it is named as NAME:MEMBER, like wilds:amazon."""

    @abstractmethod
    def read(self, request: Request) -> Rows: ...


SOURCES = Registry("data set", DataSource, "cgsweep.data.sets", "cgsweep.datasets")  # type: ignore[type-abstract]
