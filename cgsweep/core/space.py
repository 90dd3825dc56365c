"""A search space: for each parameter a fixed value, some choices or a range."""

import math
import random
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import Field, JsonValue, model_validator

from cgsweep.core.errors import InputError
from cgsweep.core.frozen import Frozen

Params = dict[str, JsonValue]
Scalar = bool | int | float | str | None
HEAD_ONLY: Params = {"train_encoder": False}
"""Makes a setting of a fine-tuning method stop at its frozen head."""


class _Conditional(Frozen):
    when: dict[str, Scalar] = Field(default_factory=dict)
    """The parameter exists only in trials where these others have these values."""

    def active(self, params: Mapping[str, JsonValue]) -> bool:
        return all(name in params and params[name] == value for name, value in self.when.items())


class Fixed(_Conditional):
    """A parameter with one value."""

    value: JsonValue
    """The value."""

    def grid(self) -> list[Any]:
        return [self.value]

    def draw(self, rng: random.Random) -> Any:
        return self.value

    def __contains__(self, value: Any) -> bool:
        return bool(value == self.value)

    def __str__(self) -> str:
        return show_value(self.value)


class Choices(_Conditional):
    """A parameter with a list of values."""

    choices: tuple[Scalar, ...] = Field(min_length=1, max_length=1000)
    """The values."""

    def grid(self) -> list[Any]:
        return list(self.choices)

    def draw(self, rng: random.Random) -> Any:
        return rng.choice(self.choices)

    def __contains__(self, value: Any) -> bool:
        return value in self.choices

    def __str__(self) -> str:
        return " | ".join(map(show_value, self.choices))


class Range(_Conditional):
    """A parameter with a range of numbers."""

    low: float
    """The smallest value."""
    high: float
    """The largest value."""
    log: bool = False
    """Whether values are drawn on a logarithmic scale."""
    integer: bool = False
    """Whether values are whole numbers. It follows from the parameter's type."""
    points: int = Field(3, ge=2, le=1000)
    """How many values grid search takes from the range."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}); swap them")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range needs low above 0, not {self.low:g}")
        if not math.isfinite(self.high - self.low):
            raise ValueError("the range is too wide for a floating-point number")
        return self

    def grid(self) -> list[Any]:
        return list(dict.fromkeys(self.at(i / (self.points - 1)) for i in range(self.points)))

    def draw(self, rng: random.Random) -> Any:
        if not self.integer:
            return self.at(rng.random())
        # Each integer gets the interval that rounds to it, so the two ends get a whole share too.
        low, high, position = self.low - 0.5, self.high + 0.5, rng.random()
        value = low * (high / low) ** position if self.log else low + position * (high - low)
        return int(min(max(round(value), self.low), self.high))

    def at(self, position: float) -> float:
        """Return the value at a position from 0 (low) to 1 (high)."""
        if self.log:
            value = self.low ** (1 - position) * self.high**position
        else:
            value = self.low + position * (self.high - self.low)
        value = min(max(float(f"{value:.12g}"), self.low), self.high)
        return round(value) if self.integer else value

    def position(self, value: float) -> float:
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (" (log)" if self.log else "")


Dimension = Fixed | Choices | Range


def parse_dimension(name: str, written: Any) -> Dimension:
    try:
        if isinstance(written, list | tuple):
            return Choices.parse({"choices": written}, "key")
        if not isinstance(written, Mapping):
            return Fixed.parse({"value": written}, "key")
        if "value" in written:
            return Fixed.parse(written, "key")
        if written.keys() & {"min", "max"}:
            raise InputError("write a range with low and high, as in {low: 0.1, high: 10}.")
        ranged = written.keys() & {"low", "high"}
        return Range.parse(written, "key") if ranged else Choices.parse(written, "key")
    except InputError as error:
        raise InputError(f"In the search space, {name}: {error}") from None


class Space(Frozen):
    """A resolved search space."""

    dimensions: dict[str, Dimension] = Field(default_factory=dict)
    """The values that each parameter can take."""
    first: Params = Field(default_factory=dict)
    """Values for the first trial. The sampler draws the others."""

    def ordered(self) -> list[tuple[str, Dimension]]:
        """Return the dimensions, with conditional ones after those that they depend on."""
        return sorted(self.dimensions.items(), key=lambda item: (bool(item[1].when), item[0]))

    @property
    def searched(self) -> list[str]:
        return [name for name, each in self.dimensions.items() if not isinstance(each, Fixed)]

    def draw(self, rng: random.Random) -> Params:
        params: Params = {}
        for name, dimension in self.ordered():
            if dimension.active(params):
                params[name] = dimension.draw(rng)
        return params

    def grid(self, every_integer: bool = False) -> Iterator[Params]:
        """Yield every setting of the grid."""
        ordered = self.ordered()

        def extend(params: Params, index: int) -> Iterator[Params]:
            if index == len(ordered):
                yield params
                return
            name, each = ordered[index]
            if not each.active(params):
                yield from extend(params, index + 1)
                return
            whole = every_integer and isinstance(each, Range) and each.integer
            for value in range(int(each.low), int(each.high) + 1) if whole else each.grid():  # type: ignore[union-attr]
                yield from extend({**params, name: value}, index + 1)

        return extend({}, 0)


def show_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"
    return "none" if value is None else str(value).lower() if type(value) is bool else str(value)
