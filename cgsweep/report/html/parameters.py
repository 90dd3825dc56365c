"""Draws the objective against each searched parameter, and finds winners at a range's edge."""

import math
import statistics
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cgsweep.core.records import Trial
from cgsweep.core.space import Choices, Range, show_value
from cgsweep.report.html import plotting as plot
from cgsweep.report.html.plotting import GREY, INK, Chart, Legend, Marker
from cgsweep.report.results import SweepResults
from cgsweep.report.searches import Search, searches, space_of
from cgsweep.system.formatting import percent, single_line

_MAX_POINTS = 300
_MAX_TICKS = 5
_TICK_CHARACTERS = 36
_EDGE_SHARE = 0.05
_LEAST_SPAN = 0.1
"""The vertical axis is never cut closer than this under the best score."""


@dataclass(frozen=True)
class Slices:
    """The plots of one kind of trial."""

    title: str
    importances: Mapping[str, float]
    charts: Sequence[Chart]
    legend: Legend


def range_edges(results: SweepResults) -> list[tuple[str, str, Range]]:
    """Return each parameter whose winning value is near an end, "low" or "high", and its range."""
    winner, edges = results.winner, []
    if sum(trial.phase == winner.phase for trial in results.trials) < 2:
        return []
    for name, value in winner.params.items():
        dimension = space_of(results.plan, winner.phase).dimensions.get(name)
        if isinstance(dimension, Range) and isinstance(value, int | float) and value in dimension:
            position = dimension.position(value)
            if min(position, 1 - position) <= _EDGE_SHARE:
                edges.append((name, "low" if position < 0.5 else "high", dimension))
    return edges


def slices(
    results: SweepResults, colour: str, importances: Mapping[str, Mapping[str, float]]
) -> list[Slices]:
    """Return the plots of the search trials and of the screened heads, the winner's kind first."""
    winner = results.winner if results.selection else None
    found = searches(results.plan, results.trials)
    found.sort(key=lambda each: winner not in each.trials)
    has_heads = any(trial.phase == "screen" for trial in results.trials)
    titles = {"screen": "Frozen heads", "search": "Fine-tunes" if has_heads else ""}
    return [
        _slices(each, titles[each.phase], results, colour, importances.get(each.phase, {}))
        for each in found
    ]


def _slices(
    search: Search, title: str, results: SweepResults, colour: str, shares: Mapping[str, float]
) -> Slices:
    objective, winner = results.plan.objective, results.winner if results.selection else None
    scores = [trial.metrics[objective] for trial in search.trials]
    # One collapsed trial would squeeze all the others into a line.
    floor = max(scores) - max(_LEAST_SPAN, 4 * (max(scores) - statistics.median(scores)))
    markers = {
        "pruned": Marker(GREY, hollow=True),
        "complete": Marker(colour),
        "lower than shown": Marker(GREY, "down"),
        "winner": Marker(INK, "diamond"),
    }
    series: dict[str, list[Trial]] = {kind: [] for kind in markers}
    for place, trial in enumerate(search.trials):
        if trial is winner:
            series["winner"].append(trial)
        elif place % math.ceil(len(scores) / _MAX_POINTS) == 0:
            series["lower than shown" if scores[place] < floor else trial.state].append(trial)
    drawn = {markers[kind]: trials for kind, trials in series.items()}
    names = sorted(search.varied, key=lambda name: -shares.get(name, 0))
    charts = [_slice(search, name, drawn, objective, floor) for name in names]
    legend = [(markers[kind], kind) for kind in reversed(series) if series[kind]]
    return Slices(title, shares, charts, legend)


def _slice(
    search: Search, name: str, series: Mapping[Marker, list[Trial]], objective: str, floor: float
) -> Chart:
    dimension = search.space.dimensions[name]
    assert isinstance(dimension, Choices | Range)
    if isinstance(dimension, Choices):
        tried = [trial.params[name] for trial in search.trials if search.drew(trial, name)]
        dimension = Choices(choices=tuple(each for each in dimension.choices if each in tried))
    axes = plot.new_axes(310, 190, left=52, bottom=36)
    for marker, trials in series.items():
        heights = {t.number: 100 * max(t.metrics[objective], floor) for t in trials}
        # Every trial sets the scale, with this parameter or without, so that the slices line up.
        axes.update_datalim([(0, height) for height in heights.values()])
        if active := [trial for trial in trials if search.drew(trial, name)]:
            x = [_position(dimension, t.params[name]) + _spread(dimension, t) for t in active]
            tooltips = (
                f"{t.name}: {show_value(t.params[name])}, {percent(t.metrics[objective])}%"
                for t in active
            )
            size = 10 if marker.shape == "diamond" else 8
            plot.scatter(axes, x, [heights[t.number] for t in active], marker, size, tooltips, 0.9)
    ticks = _ticks(dimension)
    width = _TICK_CHARACTERS // len(ticks)
    labels = [_wrapped(single_line(show_value(tick)), width) for tick in ticks]
    axes.set_xticks([_position(dimension, tick) for tick in ticks], labels)
    axes.set(xlim=(-0.06, 1.06), ylabel="Objective, %")
    axes.margins(y=0.1)
    plot.percent_axis(axes.yaxis)
    return plot.finish(axes, name, alt=f"The objective against {name}")


def _wrapped(label: str, width: int) -> str:
    """Fit a label into two lines. A longer one keeps both ends, as backbones begin alike."""
    lines = textwrap.wrap(label, max(width, 8))
    return "\n".join(lines if len(lines) <= 2 else [label[:width], f"…{label[1 - width :]}"])


def _position(dimension: Choices | Range, value: Any) -> float:
    if isinstance(dimension, Range):
        return dimension.position(value)
    return (dimension.choices.index(value) + 0.5) / len(dimension.choices)


def _spread(dimension: Choices | Range, trial: Trial) -> float:
    """Return a small sideways step, so that the trials of one choice do not hide each other."""
    if isinstance(dimension, Range):
        return 0
    return (trial.number * 0.618 % 1 - 0.5) * 0.35 / len(dimension.choices)


def _ticks(dimension: Choices | Range) -> Sequence[Any]:
    if isinstance(dimension, Choices):
        return dimension.choices[:: math.ceil(len(dimension.choices) / _MAX_TICKS)]
    if dimension.log:
        ends = math.floor(math.log10(dimension.low)), math.ceil(math.log10(dimension.high))
        powers = (float(f"1e{exponent}") for exponent in range(ends[0], ends[1] + 1))
        if len(inside := [x for x in powers if x in dimension]) > 2:
            return inside[:: math.ceil(len(inside) / _MAX_TICKS)]
    middle = float(f"{dimension.at(0.5):.2g}")
    return [x for x in sorted({dimension.low, middle, dimension.high}) if x in dimension]
