"""Draws a sweep's trials by their ID and OOD validation scores."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from cgsweep.core.records import Trial
from cgsweep.report.html import plotting as plot
from cgsweep.report.html.plotting import GREY, INK, Chart, Marker
from cgsweep.report.trade_off import TradeOff
from cgsweep.system.formatting import metric_label

_MAX_POINTS = 300
_LABEL_POINTS = (50, 12)
"""The room that a trial's name takes."""


def trade_off_chart(trade: TradeOff, winner: Trial | None, colour: str) -> Chart:
    """Return the plot, with the Pareto front joined and named."""
    front, chosen = trade.front, [trial for trial in trade.trials if trial is winner]
    series = [
        (Marker(GREY), 6, trade.trials[:: math.ceil(len(trade.trials) / _MAX_POINTS)], "other"),
        (Marker(colour), 9, front, "Pareto front"),
        (Marker(INK, "diamond"), 9, chosen, "winner"),
    ]
    axes = plot.new_axes()
    axes.set(xlabel=f"{metric_label(trade.seen)}, %", ylabel="OOD, %")
    axes.margins(0.1)
    axes.plot(*_percent(trade, front).T, color=colour, linewidth=1.5)
    for marker, size, trials, _ in series:
        x, y = _percent(trade, trials).T
        tooltips = (
            f"{trial.name}: {seen:.1f} ID, {unseen:.1f} OOD"
            for trial, seen, unseen in zip(trials, x, y, strict=True)
        )
        plot.scatter(axes, x, y, marker, size, tooltips)
    low, high = axes.get_xlim()
    axes.set_xlim(low, high + 0.15 * (high - low))  # Room for the names.
    plot.percent_axis(axes.xaxis)
    plot.percent_axis(axes.yaxis)
    _name(axes, trade, [*chosen, *front])
    legend = [(marker, name) for marker, _, trials, name in reversed(series) if trials]
    return plot.finish(axes, "", legend=legend, alt="ID against OOD validation of each trial")


def _percent(trade: TradeOff, trials: Sequence[Trial]) -> np.ndarray:
    return 100 * np.reshape([trade.scores(trial) for trial in trials], (-1, 2))


def _name(axes: Axes, trade: TradeOff, trials: Sequence[Trial]) -> None:
    """Write each trial's name beside it, unless that would cover an earlier one."""
    taken: list[np.ndarray] = []
    for trial, scores in zip(trials, _percent(trade, trials), strict=True):
        place = axes.transData.transform(scores) * 72 / axes.figure.dpi
        if all((abs(place - other) > _LABEL_POINTS).any() for other in taken):
            taken.append(place)
            axes.annotate(trial.name, tuple(scores), (5, 5), textcoords="offset points")
