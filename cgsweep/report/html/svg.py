"""Small plots as SVG. One unit is about a pixel on a phone, so that the text stays legible."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from cgsweep.report.html.markup import text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
GREY = "#8a939e"
_SHAPES = (
    "m-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0z",
    "m-.9-.9h1.8v1.8h-1.8z",
    "m0-1.2l1.15 2.1h-2.3z",
    "m0-1.3l1.2 1.3l-1.2 1.3l-1.2-1.3z",
)
Point = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    colour: str
    shape: int = 0
    hollow: bool = False

    @classmethod
    def nth(cls, place: int) -> Self:
        return cls(COLOURS[place % len(COLOURS)], place)

    def draw(self, x: float, y: float, size: float, tip: str = "", opacity: float = 1) -> str:
        fill, edge = ("#fff", self.colour) if self.hollow else (self.colour, "#fff")
        return (
            f'<path d="M0 0{_SHAPES[self.shape % len(_SHAPES)]}" '
            f'transform="translate({x:.1f} {y:.1f})scale({size})" fill="{fill}" stroke="{edge}" '
            f'stroke-width="{0.35 if self.hollow else 0.15}" opacity="{opacity}">'
            f"{f'<title>{text(tip)}</title>' if tip else ''}</path>"
        )

    def key(self) -> str:
        return f'<svg class="key" viewBox="0 0 14 14" aria-hidden="true">{self.draw(7, 7, 5)}</svg>'


def legend(entries: Iterable[tuple[Mark, str]]) -> str:
    inside = "".join(f"<span>{mark.key()}{text(name)}</span>" for mark, name in entries)
    return f'<div class="legend">{inside}</div>'


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()

    @classmethod
    def around(
        cls, title: str, values: Iterable[float], label: Callable[[float], str] = "{:g}".format
    ) -> Self:
        every = list(values)
        margin = 0.07 * (max(every) - min(every)) or 1
        low, high = min(every) - margin, max(every) + margin
        power = 10 ** math.floor(math.log10((high - low) / 5.5))
        step = next(power * each for each in (1, 2, 5, 10) if (high - low) / (power * each) <= 5.5)
        places = (i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1))
        return cls(title, low, high, [(place, label(place).replace("-", "−")) for place in places])

    @classmethod
    def of_scores(cls, title: str, percents: Iterable[float]) -> Self:
        axis = cls.around(title, percents)
        return cls(title, axis.low, axis.high, [x for x in axis.ticks if 0 <= x[0] <= 100.001])


class Plot:
    def __init__(self, x: Axis, y: Axis, width: int = 330, height: int = 230):
        self._x, self._y, self._size = x, y, (width, height)
        self._left, self._right = 10 + 24 * bool(y.ticks) + 16 * bool(y.title), width - 12
        self._top, self._bottom = 8, height - 8 - 14 * bool(x.ticks) - 16 * bool(x.title)
        self._parts: list[str] = []
        for value, label in x.ticks:
            self.line([(value, y.low), (value, y.high)], "#e7eaee", 1)
            self._write(self._at(value, y.low)[0], self._bottom + 15, label, "middle")
        for value, label in y.ticks:
            self.line([(x.low, value), (x.high, value)], "#e7eaee", 1)
            self._write(self._left - 5, self._at(x.low, value)[1] + 4, label, "end")
        self._write((self._left + self._right) / 2, height - 5, x.title, "middle")
        self._write(-(self._top + self._bottom) / 2, 12, y.title, "middle", "rotate(-90)")

    def dot(
        self, x: float, y: float, mark: Mark, size: float = 4, tip: str = "", opacity: float = 1
    ) -> None:
        self._parts.append(mark.draw(*self._at(x, y), size, tip, opacity))

    def line(
        self, points: Iterable[Point], colour: str, width: float = 2, dashed: bool = False
    ) -> None:
        places = " ".join("{:.1f},{:.1f}".format(*self._at(*point)) for point in points)
        dashes = ' stroke-dasharray="4 3"' * dashed
        self._parts.append(
            f'<polyline points="{places}" fill="none" stroke="{colour}" stroke-width="{width}"'
            f"{dashes}/>"
        )

    def label(self, x: float, y: float, words: str) -> None:
        self._write(*self._at(x, y), words, "start")

    def svg(self, description: str) -> str:
        return (
            f'<svg class="plot" viewBox="0 0 {self._size[0]} {self._size[1]}" role="img" '
            f'aria-label="{text(description)}">{"".join(self._parts)}</svg>'
        )

    def _at(self, x: float, y: float) -> Point:
        across = (x - self._x.low) / (self._x.high - self._x.low)
        up = (y - self._y.low) / (self._y.high - self._y.low)
        return (
            self._left + across * (self._right - self._left),
            self._bottom - up * (self._bottom - self._top),
        )

    def _write(self, x: float, y: float, words: str, anchor: str, turn: str = "") -> None:
        if words:
            turned = f' transform="{turn}"' if turn else ""
            self._parts.append(
                f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{turned}>{text(words)}</text>'
            )
