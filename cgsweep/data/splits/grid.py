"""The domain × class matrix. Its cells are numbered row by row."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cgsweep.data.dataset import Attribute, Split, combine, count_domains, domain_names
from cgsweep.data.limits import check_groups

Cell = tuple[str, str]
"""A domain's name and a class's."""

Cells = Mapping[Cell, Split | None]
"""Held-out cells, each for OOD_VAL, for OOD_TEST, or for both (None)."""


@dataclass(frozen=True)
class Grid:
    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...]

    def __post_init__(self) -> None:
        check_groups(len(self.classes), count_domains(self.attributes))

    @cached_property
    def domains(self) -> tuple[str, ...]:
        return domain_names(self.attributes)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.domains), len(self.classes)

    @property
    def size(self) -> int:
        return len(self.domains) * len(self.classes)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of each attribute, then of the class."""
        return *(len(attribute.values) for attribute in self.attributes), len(self.classes)

    def locate(self, labels: np.ndarray, attribute_codes: np.ndarray) -> np.ndarray:
        """Each row's cell."""
        return np.asarray(combine(attribute_codes, self.attributes) * len(self.classes) + labels)

    def count(self, cells: np.ndarray) -> np.ndarray:
        """How often each cell of the grid is among `cells`."""
        return np.bincount(cells, minlength=self.size)

    def groups(self, cells: np.ndarray) -> np.ndarray:
        """The cells as hull.py takes them: a code for each of `sizes`."""
        return np.stack(np.unravel_index(cells, self.sizes), axis=1)

    def names(self, cells: np.ndarray) -> list[Cell]:
        pairs = (divmod(cell, len(self.classes)) for cell in cells.tolist())
        return [(self.domains[domain], self.classes[label]) for domain, label in pairs]

    def mask(self, cells: Iterable[Cell]) -> np.ndarray:
        """Whether each cell of the grid is among `cells`, which may name others too."""
        domains = {name: code for code, name in enumerate(self.domains)}
        classes = {name: code for code, name in enumerate(self.classes)}
        mask = np.zeros(self.shape, bool)
        for domain, name in cells:
            if domain in domains and name in classes:
                mask[domains[domain], classes[name]] = True
        return mask.ravel()

    def absent(self, cells: np.ndarray) -> list[str]:
        """The classes and attribute values that none of `cells` has, in words."""
        axes = (*self.attributes, Attribute("class", self.classes))
        return [
            f"{axis.name} {axis.values[code]!r}"
            for axis, codes in zip(axes, self.groups(cells).T, strict=True)
            for code in np.setdiff1d(np.arange(len(axis.values)), codes)
        ]


def spell(cell: Cell) -> str:
    """A cell as --holdout takes it."""
    return ":".join(cell)
