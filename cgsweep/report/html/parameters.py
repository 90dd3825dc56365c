"""Draws the objective against each searched parameter, and finds winners at a range's edge."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from cgsweep.core.records import Trial
from cgsweep.core.space import Choices, Range, show_value
from cgsweep.report.html import plotting as plot
from cgsweep.report.html.plotting import GREY, INK, Chart, Marker
from cgsweep.report.results import SweepResults
from cgsweep.system.formatting import single_line

_MAX_POINTS = 300
_MAX_TICKS = 5
_TICK_CHARACTERS = 17
_EDGE_SHARE = 0.05


def range_edges(results: SweepResults) -> dict[str, str]:
    """Return "low" or "high" for each parameter whose winning value is near an end of its range."""
    if len(results.search_trials) < 2:
        return {}
    edges = {}
    for name, value in results.winner.params.items():
        dimension = results.plan.space.dimensions.get(name)
        if isinstance(dimension, Range) and isinstance(value, int | float):
            position = dimension.position(value)
            if min(position, 1 - position) <= _EDGE_SHARE:
                edges[name] = "low" if position < 0.5 else "high"
    return edges


def slice_charts(
    results: SweepResults, colour: str, importances: Mapping[str, float]
) -> list[Chart]:
    """Return a plot for each searched parameter, the most important first."""
    space, objective = results.plan.space, results.plan.objective
    scored = [t for t in results.search_trials if objective in t.metrics and t.state != "running"]
    if len(scored) < 2:
        return []
    winner = results.winner if results.selection else None
    shown = [t for t in scored[:: math.ceil(len(scored) / _MAX_POINTS)] if t is not winner]
    series = {
        Marker(GREY, hollow=True): [trial for trial in shown if trial.state == "pruned"],
        Marker(colour): [trial for trial in shown if trial.state != "pruned"],
        Marker(INK, "diamond"): [winner] if winner else [],
    }
    drawn = {name for trials in series.values() for trial in trials for name in trial.params}
    names = [name for name in space.searched if name in drawn]
    names.sort(key=lambda name: -importances.get(name, 0))
    return [_slice(results, name, series) for name in names]


def _slice(results: SweepResults, name: str, series: Mapping[Marker, Sequence[Trial]]) -> Chart:
    dimension, objective = results.plan.space.dimensions[name], results.plan.objective
    assert isinstance(dimension, Choices | Range)
    axes = plot.new_axes(200, 150, left=38, bottom=22)
    for marker, trials in series.items():
        # Every trial sets the scale, with this parameter or without, so that the slices line up.
        axes.update_datalim([(0, 100 * trial.metrics[objective]) for trial in trials])
        if active := [trial for trial in trials if name in trial.params]:
            x = [_position(dimension, trial.params[name]) for trial in active]
            y = [100 * trial.metrics[objective] for trial in active]
            tooltips = (
                f"Trial {trial.number}: {show_value(trial.params[name])}, {score:.1f}"
                for trial, score in zip(active, y, strict=True)
            )
            size = 9 if marker.shape == "diamond" else 7
            plot.scatter(axes, x, y, marker, size, tooltips, alpha=0.9)
    ticks = _ticks(dimension)
    labels = [single_line(show_value(tick)) for tick in ticks]
    if not all(isinstance(tick, int | float) for tick in ticks):
        labels = _shortened(labels, max(4, _TICK_CHARACTERS // len(ticks)))
    axes.set_xticks([_position(dimension, tick) for tick in ticks], labels)
    axes.set_xlim(-0.06, 1.06)
    plot.percent_axis(axes.yaxis)
    return plot.finish(axes, name, alt=f"The objective against {name}")


def _shortened(labels: Sequence[str], length: int) -> list[str]:
    """Cut long labels. Those that begin alike, as backbones do, keep their ends."""
    starts = [x if len(x) <= length else f"{x[: length - 1]}…" for x in labels]
    ends = [x if len(x) <= length else f"…{x[1 - length :]}" for x in labels]
    return starts if len(set(starts)) >= len(set(ends)) else ends


def _position(dimension: Choices | Range, value: Any) -> float:
    if isinstance(dimension, Range):
        return dimension.position(value)
    return (dimension.choices.index(value) + 0.5) / len(dimension.choices)


def _ticks(dimension: Choices | Range) -> Sequence[Any]:
    if isinstance(dimension, Choices):
        return dimension.choices[:: math.ceil(len(dimension.choices) / _MAX_TICKS)]
    middle = float(f"{dimension.at(0.5):.2g}")
    return [x for x in {dimension.low, middle, dimension.high} if x in dimension]
