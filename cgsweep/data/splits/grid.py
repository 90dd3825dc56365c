"""The domain × class matrix. Its cells are numbered row by row."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import Attribute, Split, domain_indices, domain_names
from cgsweep.data.limits import MAX_GROUPS

Cell = tuple[str, str]
"""A domain's name and a class's name."""

Cells = Mapping[Cell, Split | None]
"""Held-out cells, each for OOD_VAL, for OOD_TEST, or for both (None)."""


@dataclass(frozen=True)
class Grid:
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
        return domain_names(self.attributes)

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
        return np.asarray(
            domain_indices(attribute_codes, self.attributes) * len(self.classes) + labels
        )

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


def spell(cell: Cell) -> str:
    """Return a cell as DOMAIN:CLASS, the form that --holdout takes."""
    return ":".join(cell)
