"""The interface of a data set's reader. loading.py checks and splits what a reader returns."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from cgsweep.core.frozen import Frozen
from cgsweep.data.dataset import Attribute, Dataset, Defaults, Split
from cgsweep.data.inputs import Inputs
from cgsweep.system.plugins import Registry
from cgsweep.system.progress import Progress, silent

DATA_REVISION = 2
"""Raised when the same files are read or split differently. A stored sweep keeps its revision."""
ZeroShot = Callable[[Inputs, Sequence[Sequence[str]]], np.ndarray]


@dataclass(frozen=True)
class Request:
    """The data set that the user asked for, as `DataSource.read` receives it.

    Args:
        dataset: A name, `wilds:NAME`, or the path of a folder or a table.
        data_root: The folder that holds the named data sets.
        index_folder: Where file digests are cached, so that an unchanged file is read once.
        base: The folder at which relative paths in `dataset`, `holdout` and `options` start.
        holdout: The values of `--holdout`.
        options: The values of `--data`, which become the source's fields.
        skip_unreadable: Whether unreadable images are left out instead of refused.
        zero_shot: Takes images and a list of prompts for each name, and returns the index of
            the name that CLIP chooses for each image.
        progress: Called with a description, the units done and the total (0 if unknown).
        draw: Which draw of the held-out cells to take, where cgsweep chooses them.
        revision: The revision of the rules for reading and splitting.
        keep_sparse_grid: Whether to hold nothing out by default if some cells have no rows.
        fill_domains: Takes the rows and each one's domain, or -1, and returns every row's.
        cluster_domains: Takes split rows that have no domains, and returns a cluster for each.
    """

    dataset: str
    data_root: Path
    index_folder: Path
    base: Path = field(default_factory=Path.cwd)
    holdout: tuple[str, ...] = ()
    options: Mapping[str, object] = field(default_factory=dict)
    skip_unreadable: bool = False
    zero_shot: ZeroShot | None = None
    progress: Progress = silent
    draw: int = 0
    revision: int = DATA_REVISION
    keep_sparse_grid: bool = False
    fill_domains: Callable[[Dataset, np.ndarray], np.ndarray] | None = None
    cluster_domains: Callable[[Dataset], np.ndarray] | None = None

    def path(self, given: str | Path) -> Path:
        """Resolve a path that the user wrote. Use it for every option that names a file.

        Args:
            given: An absolute path, or one that starts at `~` or at `base`.

        Returns:
            The path to open. It may not exist.

        Raises:
            InputError: In the service, if the path leads outside the data root.
        """
        # Unlike Path.expanduser, this accepts a name such as ~draft.csv.
        return self.base / os.path.expanduser(given)  # noqa: PTH111

    def admit(self, root: Path, paths: Sequence[str]) -> None:
        """Check that image files may be read. cgsweep calls this before it opens them.

        Args:
            root: The folder at which the paths start.
            paths: The files that the data set names.

        Raises:
            InputError: In the service, if a file lies outside the data root.
        """


@dataclass(frozen=True, eq=False)
class Rows:
    """A data set as `DataSource.read` returns it, before cgsweep checks and splits it.

    Args:
        inputs: `ImageFiles`, `ImageArrays`, `Texts` or `Vectors`, with one item for each row.
        classes: The names of the classes.
        attributes: What should not matter to the model. A domain has one value of each.
        labels: Each row's index into `classes`.
        attribute_codes: Rows × attributes. Each is an index into that attribute's `values`,
            or -1 for a missing label.
        splits: Each row's `Split`, or None to have the splits drawn.
        ood_by_cell: If True, a validation or test row is OOD exactly when training lacks its
            cell. If False, ID and OOD stay as `splits` gives them.
        cells: The (domain, class) cells to hold out when the user names none, each mapped to
            `Split.OOD_VAL`, `Split.OOD_TEST`, or None for both. Without `cells` and `splits`,
            a fifth of the cells are held out.
        holdout_applied: Whether the source has read `Request.holdout` itself, into `cells`.
        id_test: Whether drawn splits include an ID test set. Without one they are 9:1.
        defaults: The objective, backbone and prompts to use where the user gives none.
        unscored_domains: The domains that `worst_domain_accuracy` leaves out.
        ignored: Paths that were skipped, such as `Thumbs.db`. They are listed to the user.
        notes: Sentences to show the user before a sweep starts.
        groups: An integer for each row. Rows with the same one, such as a patient's, stay on one
            side of every split and fold. It decides the side, so keep it the same as data grows.
        possible_groups: Such integers by the name of each unused column that might be an id.
        draw_applied: Whether the source's own held-out cells follow `Request.draw`.
        positions: Each row's place in its table, from 0. Give it if rows were left out.
    """

    inputs: Inputs
    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    labels: np.ndarray
    attribute_codes: np.ndarray
    splits: np.ndarray | None = None
    ood_by_cell: bool = True
    cells: Mapping[tuple[str, str], Split | None] | None = None
    holdout_applied: bool = False
    id_test: bool = True
    defaults: Defaults = field(default_factory=Defaults)
    unscored_domains: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    possible_groups: Mapping[str, np.ndarray] = field(default_factory=dict)
    draw_applied: bool = False
    positions: np.ndarray | None = None


def select_rows(rows: Rows, mask: np.ndarray) -> Rows:
    """Return the rows for which the mask is true."""
    if mask.all():
        return rows
    return replace(
        rows,
        inputs=rows.inputs.take(np.flatnonzero(mask)),
        labels=rows.labels[mask],
        attribute_codes=rows.attribute_codes[mask],
        splits=None if rows.splits is None else rows.splits[mask],
        groups=None if rows.groups is None else rows.groups[mask],
        positions=None if rows.positions is None else rows.positions[mask],
        possible_groups={name: codes[mask] for name, codes in rows.possible_groups.items()},
    )


class DataSource(Frozen):
    """The base class of a data set's reader. A subclass implements `read`.

    Its fields are its `--data` options. `cgsweep data list` shows its docstring's first line.

    Attributes:
        folder: The usual name of its folder in the data root, for the subclass's own use.
        family: Whether it reads several data sets, each named as NAME:MEMBER.
        follows_paper: Whether it is a paper's benchmark, which keeps that paper's objective
            and exact shares of rows.
    """

    folder: ClassVar[str | None] = None
    family: ClassVar[bool] = False
    follows_paper: ClassVar[bool] = False

    @abstractmethod
    def read(self, request: Request) -> Rows:
        """Read the data set.

        Args:
            request: Where the data lies, and what the user asked for.

        Returns:
            All rows, in the same order on every call.

        Raises:
            InputError: If the files are missing or damaged.
        """


SOURCES = Registry("data set", DataSource, "cgsweep.data.sets", "cgsweep.datasets")  # type: ignore[type-abstract]
