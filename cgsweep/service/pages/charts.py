"""Lays out a sweep's charts. Positions are percentages of the plot, from its top left corner."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from cgsweep.core.records import Point, Trial

XY = tuple[float, float]
_TICKS = 4
_LEGEND = {
    "best": "Best",
    "running": "Running",
    "trial": "Trials",
    "pruned": "Pruned",
    "head": "Heads",
}


@dataclass(frozen=True)
class Series:
    """A line, or with one point a dot."""

    name: str
    style: str
    points: Sequence[XY]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    series: Sequence[Series]

    @property
    def legend(self) -> dict[str, str]:
        used = {each.style for each in self.series}
        return {style: label for style, label in _LEGEND.items() if style in used}


def score_history(scored: Sequence[Trial], objective: str, best: Trial | None) -> Chart | None:
    """Chart each ended trial's score in the order tried, with the best so far."""
    if len(scored) < 2:
        return None
    scores = [100 * trial.metrics[objective] for trial in scored]
    dots = [
        Series(f"{trial.name}: {score:.1f}%", _style(trial, best), [(place, score)])
        for place, (trial, score) in enumerate(zip(scored, scores, strict=True), 1)
    ]
    complete = [dot.points[0] for dot, trial in zip(dots, scored, strict=True) if trial.competes]
    records = accumulate((score for _, score in complete), max)
    ends = [place for place, _ in complete[1:]] + [len(scored)]
    steps = [
        (place, record)
        for (start, _), end, record in zip(complete, ends, records, strict=False)
        for place in (start, end)
    ]
    line = [Series("Best so far", "record", steps)] if steps else []
    x_ticks = _ticks(0, max(len(scored), _TICKS))
    return _chart(
        "Score of each trial, and the best so far", "Order tried", x_ticks, "", line + dots, "%"
    )


def training_curves(
    trials: Sequence[Trial],
    curves: Mapping[int, Sequence[Point]],
    objective: str,
    best: Trial | None,
) -> list[Chart]:
    """Chart the trials' validation score and loss against the share of their training."""
    charts = []
    for title, metric, scale, unit in (
        ("Validation score in training", objective, 100, "%"),
        ("Training loss", "train/loss", 1, ""),
    ):
        lines = []
        for trial in trials:
            known = (point for point in curves.get(trial.number, ()) if metric in point.metrics)
            if points := [(100 * x.fraction, scale * x.metrics[metric]) for x in known]:
                lines.append(Series(trial.name, _style(trial, best), points))
        if any(len(line.points) > 1 for line in lines):
            x_ticks = [0, 25, 50, 75, 100]
            charts.append(_chart(title, "Share of training", x_ticks, "%", lines, unit))
    return charts


def _style(trial: Trial, best: Trial | None) -> str:
    if best and trial.number == best.number:
        return "best"
    if trial.state in ("running", "pruned"):
        return trial.state
    return "head" if trial.phase == "screen" else "trial"


def _chart(
    title: str,
    x_label: str,
    x_ticks: Sequence[float],
    x_unit: str,
    series: Sequence[Series],
    y_unit: str,
) -> Chart:
    values = [y for each in series for _, y in each.points]
    y_ticks = _ticks(min(values), max(values))
    across, down = _scale(x_ticks[0], x_ticks[-1]), _scale(y_ticks[-1], y_ticks[0])
    placed = [
        Series(each.name, each.style, [(across(x), down(y)) for x, y in each.points])
        for each in sorted(series, key=lambda each: each.style in ("best", "running"))
    ]
    return Chart(
        title,
        x_label,
        [(across(x), f"{x:g}{x_unit}") for x in x_ticks],
        [(down(y), f"{y:.4g}{y_unit}") for y in y_ticks],
        placed,
    )


def _scale(start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(100 * (value - start) / (end - start), 2)


def _ticks(low: float, high: float) -> list[float]:
    """Return round numbers that enclose the range, in steps of 1, 2 or 5 times a power of ten."""
    rough = max(high - low, abs(high) / 100, 1e-6) / _TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
    last = math.ceil(high / step)
    return [count * step for count in range(min(math.floor(low / step), last - 1), last + 1)]
