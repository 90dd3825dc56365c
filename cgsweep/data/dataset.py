"""A loaded data set: rows with a split, each in one cell of a domain × class grid."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data.inputs import Inputs
from cgsweep.data.limits import MAX_GROUPS
from cgsweep.system.digests import digest_arrays, digest_json


class Split(IntEnum):
    """The part of a data set that a row belongs to.

    Attributes:
        UNUSED: Neither trained on nor scored.
        TRAIN: Trained on.
        ID_VAL: Validation, in a cell that training has.
        OOD_VAL: Validation, in a cell that training lacks.
        ID_TEST: Test, in a cell that training has.
        OOD_TEST: Test, in a cell that training lacks.
    """

    UNUSED = 0
    TRAIN = 1
    ID_VAL = 2
    OOD_VAL = 3
    ID_TEST = 4
    OOD_TEST = 5


VALIDATION = (Split.ID_VAL, Split.OOD_VAL)
TEST = (Split.ID_TEST, Split.OOD_TEST)

Cell = tuple[str, str]
"""A domain's name and a class's name."""
Cells = Mapping[Cell, Split | None]
"""Held-out cells, each for OOD_VAL, for OOD_TEST, or for both (None)."""


class Caveat(str):
    """A note that goes onto the model's card. Others may quote the data, so they stay behind."""


@dataclass(frozen=True)
class Attribute:
    """A property of each row that should not affect its class, such as the site or the style.

    Args:
        name: The property's name.
        values: The names of its values, which `Rows.attribute_codes` indexes.
    """

    name: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Defaults:
    """The settings that a data set suggests where the user gives none.

    Args:
        objective: A SPLIT/METRIC to select by. None chooses one to suit the splits.
        backbone: A backbone's name. None means `clip` for images and `bert` for texts.
        image_size: The input size in pixels. It applies to the default backbone only.
        max_tokens: The length at which texts are cut.
        prompts: Zero-shot templates, with {} for the class. Empty means generic ones.
        prompt_names: The words for a class or a domain in a prompt. The default is its name,
            with spaces for underscores.
        paper_resize: The `paper` recipe resizes the short side to this times the crop's size.
    """

    objective: str | None = None
    backbone: str | None = None
    image_size: int | None = None
    max_tokens: int = 256
    prompts: tuple[str, ...] = ()
    prompt_names: Mapping[str, str] = field(default_factory=dict)
    paper_resize: float = 1.0


@dataclass(frozen=True)
class Grid:
    """The domain × class matrix. Its cells are numbered row by row."""

    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...]

    def __post_init__(self) -> None:
        if self.size > MAX_GROUPS:
            raise InputError(
                f"{len(self.classes):,} classes × {math.prod(self.sizes[:-1]):,} domains make "
                f"{self.size:,} groups, and the limit is {MAX_GROUPS:,}. Merge values or use fewer "
                "attributes; a column of ids or measurements cannot be the label or the domain."
            )

    @cached_property
    def domains(self) -> tuple[str, ...]:
        """The domains' names. A domain is one combination of the attributes' values."""
        return tuple(map("+".join, product(*(each.values for each in self.attributes))))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.domains), len(self.classes)

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of values of each attribute, then the number of classes."""
        return *(len(attribute.values) for attribute in self.attributes), len(self.classes)

    def locate(self, labels: np.ndarray, attribute_codes: np.ndarray) -> np.ndarray:
        """Return the number of each row's cell."""
        return np.asarray(np.ravel_multi_index((*attribute_codes.T, labels), self.sizes))

    def count(self, cells: np.ndarray) -> np.ndarray:
        """Return how often each cell of the grid occurs in `cells`."""
        return np.bincount(cells, minlength=self.size)

    def groups(self, cells: np.ndarray) -> np.ndarray:
        """Return each cell's attribute codes and label, which is the form that hull.py takes."""
        return np.stack(np.unravel_index(cells, self.sizes), axis=1)

    def names(self, cells: np.ndarray) -> list[Cell]:
        pairs = (divmod(cell, len(self.classes)) for cell in cells.tolist())
        return [(self.domains[domain], self.classes[label]) for domain, label in pairs]

    def mask(self, cells: Iterable[Cell]) -> np.ndarray:
        """Return whether each cell of the grid is in `cells`. Unknown names are ignored."""
        domains = {name: code for code, name in enumerate(self.domains)}
        classes = {name: code for code, name in enumerate(self.classes)}
        mask = np.zeros(self.shape, bool)
        for domain, name in cells:
            if domain in domains and name in classes:
                mask[domains[domain], classes[name]] = True
        return mask.ravel()

    def absent(self, cells: np.ndarray) -> list[str]:
        """Describe the classes and attribute values that none of `cells` has."""
        axes = (*self.attributes, Attribute("class", self.classes))
        return [
            f"{axis.name} {axis.values[code]!r}"
            for axis, codes in zip(axes, self.groups(cells).T, strict=True)
            for code in np.setdiff1d(np.arange(len(axis.values)), codes)
        ]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A checked and split data set. The fields are as in `Rows`; splits are int8."""

    name: str
    inputs: Inputs
    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    labels: np.ndarray
    attribute_codes: np.ndarray
    splits: np.ndarray
    defaults: Defaults = field(default_factory=Defaults)
    unscored_domains: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    positions: np.ndarray | None = None
    missing_domains: Literal["none", "some", "all"] = "none"
    """How many rows came without a domain label."""

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.classes, self.attributes)

    @property
    def domains(self) -> tuple[str, ...]:
        return self.grid.domains

    @cached_property
    def domain_codes(self) -> np.ndarray:
        return self.grid.locate(self.labels, self.attribute_codes) // len(self.classes)

    @cached_property
    def fingerprint(self) -> str:
        rows = digest_arrays(self.labels, self.attribute_codes, self.splits)
        names = [self.classes, [attribute.values for attribute in self.attributes]]
        groups = [] if self.groups is None else [digest_arrays(self.groups)]
        return digest_json([self.inputs.digest, rows, names, *groups])

    @cached_property
    def unseen_domains(self) -> tuple[str, ...]:
        """The domains with an attribute value that no training row has."""
        trained = self.attribute_codes[self.splits == Split.TRAIN]
        values = self.grid.groups(np.arange(0, self.grid.size, len(self.classes)))
        known = [np.isin(values[:, place], column) for place, column in enumerate(trained.T)]
        return tuple(self.domains[code] for code in np.flatnonzero(~np.all(known, axis=0)))

    def rows(self, *splits: Split) -> np.ndarray:
        return np.flatnonzero(np.isin(self.splits, splits))


def spell(cell: Cell) -> str:
    """Return a cell as DOMAIN:CLASS, the form that --holdout takes."""
    return ":".join(cell)
