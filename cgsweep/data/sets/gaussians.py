"""Gaussians whose energies add over attributes, the model that CRM assumes.

A group is z = (z₁, …, z_m), the class is z₁, and x | z ~ N(μ(z), I) with

    μ(z) = amplitude · Σᵢ e(i, zᵢ) + drift · (Σᵢ zᵢ) · 1/√dimensions,

where each e(i, v) is an axis of its own. The drift makes the groups' partition functions differ.
Without it, a bias that was never learned for an unseen group is right by accident.
"""

from string import ascii_lowercase
from typing import Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, DataSource, Grid, Request, Rows, Split, Vectors
from cgsweep.data.splits.choosing import divide_cells
from cgsweep.data.splits.holdout import held_out_cells
from cgsweep.data.splits.splitting import reserved_cells

MAX_GROUPS = 2500
MAX_NUMBERS = 200_000_000
SHAPE_OPTIONS = frozenset({"m", "d", "dimensions", "amplitude", "drift", "dropped"})


class Gaussians(DataSource):
    """Synthetic vectors with additive energies, whose Bayes accuracy is known."""

    design: Literal["A", "B"] | None = None
    """A fixed problem. A: μ = (2y, 2a) with (1, 1) dropped. B: the default means, with (y, a) seen
    where (a − y) mod 10 < 2."""
    m: int = Field(2, ge=2, le=11)
    """The number of attributes, counting the class."""
    d: int = Field(10, ge=2, le=50)
    """The number of values of each attribute."""
    dimensions: int | None = Field(None, le=10_000)
    """At least m · d, which is the default. The rest are noise."""
    amplitude: float = Field(2.0, gt=0, le=1000)
    drift: float = Field(0.5, ge=0, le=1000)
    dropped: float = Field(0.8, ge=0, lt=1)
    """The share of groups that training lacks, but 1 + m(d − 1) that span the rest always stay."""
    rows_per_group: int | None = Field(None, ge=1)
    """Training rows of each seen group: 500, or 2,000 in design A."""
    test_rows_per_group: int | None = Field(None, ge=2)
    """Test rows of every group: 200, or 10,000 in design A. Validation has half as many."""
    seed: int = Field(0, ge=0)

    @field_validator("design", mode="before")
    @classmethod
    def _any_case(cls, design: object) -> object:
        return design.upper() if isinstance(design, str) else design

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        fields = type(self).model_fields
        changed = sorted(name for name in SHAPE_OPTIONS if dict(self)[name] != fields[name].default)
        if self.design and changed:
            raise InputError(
                f"Design {self.design} fixes {', '.join(changed)}. Leave out one or the other."
            )
        groups = 4 if self.design == "A" else self.d**self.m
        if groups > MAX_GROUPS:
            raise InputError(
                f"m = {self.m} and d = {self.d} make {groups:,} groups, and the limit is "
                f"{MAX_GROUPS:,}. Lower one of them."
            )
        if self._width < self.m * self.d:
            raise InputError(f"The option 'dimensions' must be at least m · d = {self.m * self.d}.")
        if self.numbers > MAX_NUMBERS:
            raise InputError(
                f"That is over {MAX_NUMBERS:,} numbers. Lower rows_per_group, "
                "test_rows_per_group or dimensions."
            )
        return self

    def read(self, request: Request) -> Rows:
        groups, means, seen = self._mixture(request.draw)
        # The classes are y0, y1, … and the other attributes' values a0, a1, …, b0, b1, …
        y, *attributes = (
            Attribute(letter, tuple(f"{letter}{value}" for value in range(groups.max() + 1)))
            for letter in f"y{ascii_lowercase}"[: groups.shape[1]]
        )
        grid = Grid(y.values, tuple(attributes))
        held_out = held_out_cells(request, grid)
        cells = grid.locate(groups[:, 0], groups[:, 1:])
        if held_out is not None:
            seen = ~grid.mask(held_out)[cells]
        elif request.revision > 1:
            held_out = divide_cells(grid, cells[~seen], request.draw)
        bayes = self.bayes_accuracy(~reserved_cells(grid, held_out or {})[0][cells])
        vectors, codes, splits = [], [], []
        for split, count in self._rows_per_group.items():
            drawn = np.repeat(np.flatnonzero(seen | (split != Split.TRAIN)), count)
            vectors.append(self._sample(means, drawn, split))
            codes.append(groups[drawn])
            splits.append(np.full(len(drawn), split, np.int8))
        return Rows(
            inputs=Vectors(np.concatenate(vectors)),
            classes=grid.classes,
            attributes=grid.attributes,
            labels=np.concatenate(codes)[:, 0],
            attribute_codes=np.concatenate(codes)[:, 1:],
            splits=np.concatenate(splits),
            cells=held_out,
            holdout_applied=True,
            draw_applied=self.design != "A",
            notes=(f"The Bayes classifier's test/accuracy is {bayes:.4f}.",),
        )

    def bayes_accuracy(self, tested: np.ndarray | None = None) -> float:
        """Return the test accuracy of the classifier that knows the true means.

        `tested` marks the groups that test has. The default is all.
        """
        groups, means, _ = self._mixture()
        drawn = np.repeat(np.arange(len(groups)), self._rows_per_group[Split.ID_TEST])
        vectors, labels = self._sample(means, drawn, Split.ID_TEST), groups[drawn, 0]
        predicted = []
        for chunk in np.array_split(vectors, len(vectors) // 2048 + 1):
            log_density = chunk @ means.T - (means**2).sum(axis=1) / 2
            density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
            by_class = density.reshape(len(chunk), labels.max() + 1, -1).sum(axis=2)
            predicted.append(by_class.argmax(axis=1))
        right = np.concatenate(predicted) == labels
        return float((right if tested is None else right[tested[drawn]]).mean())

    @property
    def numbers(self) -> int:
        """The most numbers that its vectors hold together."""
        groups, width = (4, 2) if self.design == "A" else (self.d**self.m, self._width)
        return groups * sum(self._rows_per_group.values()) * width

    @property
    def _width(self) -> int:
        return self.m * self.d if self.dimensions is None else self.dimensions

    @property
    def _rows_per_group(self) -> dict[Split, int]:
        train, test = (2000, 10_000) if self.design == "A" else (500, 200)
        train, test = self.rows_per_group or train, self.test_rows_per_group or test
        return {Split.TRAIN: train, Split.ID_VAL: test // 2, Split.ID_TEST: test}

    def _mixture(self, draw: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the groups × m, with the class varying slowest, their means and which are seen."""
        m, d = (2, 2) if self.design == "A" else (self.m, self.d)
        groups = np.indices([d] * m, dtype=np.int64).reshape(m, -1).T
        if self.design == "A":
            return groups, 2.0 * groups, groups.sum(axis=1) < 2
        means = np.zeros((len(groups), self._width))
        np.put_along_axis(means, groups + d * np.arange(m), self.amplitude, axis=1)
        means += self.drift * groups.sum(axis=1, keepdims=True) / np.sqrt(self._width)
        if self.design == "B":
            return groups, means, (groups[:, 1] - groups[:, 0]) % d < 2

        # Training sees a staircase that spans all the other groups, and more at random. The order
        # depends on the seed and draw, so dropping more only ever removes groups.
        random = np.random.default_rng([self.seed, 0, draw] if draw else [self.seed, 0])
        steps = np.arange(1 + m * (d - 1))
        staircase = [random.permutation(d)[(steps + i) // m] for i in range(m)]
        priority = random.random(d**m)
        priority[np.ravel_multi_index(staircase, [d] * m)] = -1
        kept = max(round((1 - self.dropped) * d**m), len(steps))
        return groups, means, priority.argsort().argsort() < kept

    def _sample(self, means: np.ndarray, drawn: np.ndarray, split: Split) -> np.ndarray:
        """Draw a vector for each group index. Splits have separate streams, so test is fixed."""
        centres = means.astype(np.float32)[drawn]
        random = np.random.default_rng([self.seed, split])
        return centres + random.standard_normal(centres.shape, dtype=np.float32)
