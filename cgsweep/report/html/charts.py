"""Draws the plots that compare the methods of a column."""

import numpy as np

from cgsweep.report.html import plotting as plot
from cgsweep.report.html.plotting import GREY, INK, Chart, Marker
from cgsweep.report.records import EQUIVALENCE_MARGIN, ReportColumn
from cgsweep.report.results import MethodResults, ResultGroup
from cgsweep.report.tables import shown_pairs
from cgsweep.system import formatting as fmt

_MAX_LABEL_LENGTH = 46


def comparison_charts(column: ReportColumn, group: ResultGroup) -> list[Chart]:
    charts = [_differences(column), _id_against_ood(column), _best_against_compute(group)]
    return [chart for chart in charts if chart]


def _differences(column: ReportColumn) -> Chart | None:
    pairs = shown_pairs(column)
    if not pairs or column.judged is None:
        return None
    axes = plot.new_axes(height=max(230, 50 + 32 * len(pairs)), left=10)
    axes.set(xlabel="Points", yticks=[], ylim=(len(pairs) - 0.6, -0.6))
    axes.axvline(0, color=GREY, linewidth=1, linestyle="--")
    ends = np.array([(pair.interval.low, pair.interval.high) for pair in pairs])
    lowest, highest = ends.min(), ends.max()
    margin = 100 * EQUIVALENCE_MARGIN
    axes.axvspan(-margin, margin, color=GREY, alpha=0.15, linewidth=0)
    # Labels start at the left end, unless the zero line would cross their first letters.
    label_x = 100 * lowest if lowest < -0.15 * (highest - lowest) else 0
    for y, pair in enumerate(pairs):
        colour = GREY if pair.outcome == "inconclusive" else INK
        label = f"{pair.first} − {pair.second}"
        axes.plot(100 * ends[y], [y, y], color=colour, linewidth=2.5)
        tooltip = fmt.points(pair.difference)
        plot.scatter(axes, 100 * pair.difference, y, Marker(colour), 10, [tooltip])
        label = fmt.single_line(label)[:_MAX_LABEL_LENGTH]
        axes.annotate(label, (label_x, y), (5, 10), textcoords="offset points")
    title = f"Differences in {fmt.metric_label(column.judged)}"
    caption = "An interval inside the band is equivalent. Inconclusive ones are grey."
    return plot.finish(axes, title, caption)


def _id_against_ood(column: ReportColumn) -> Chart | None:
    rows = [(Marker.of_method(i), row) for i, row in enumerate(column.rows) if row.scores]

    def first_shared(*names: str) -> str | None:
        return next((name for name in names if all(name in row.scores for _, row in rows)), None)

    seen = first_shared("id_test/accuracy", "id_val/accuracy")
    unseen = first_shared("ood_test/accuracy", "ood_val/accuracy")
    if not (len(rows) > 1 and seen and unseen):
        return None
    axes = plot.new_axes()
    axes.set(xlabel=f"{fmt.metric_label(seen)}, %", ylabel=f"{fmt.metric_label(unseen)}, %")
    for marker, row in rows:
        x, y = 100 * np.array([row.by_seed[seen], row.by_seed[unseen]])
        plot.scatter(axes, x, y, marker, 6, alpha=0.45)
    for marker, row in rows:
        x, y = 100 * row.scores[seen].mean, 100 * row.scores[unseen].mean
        plot.scatter(axes, x, y, marker, 12, [f"{row.name}: {x:.1f} ID, {y:.1f} OOD"])
    plot.percent_axis(axes.xaxis)
    plot.percent_axis(axes.yaxis)
    title, caption = "ID against OOD accuracy", "Large markers are means; small ones are seeds."
    return plot.finish(axes, title, caption, [(marker, row.name) for marker, row in rows])


def _best_against_compute(group: ResultGroup) -> Chart | None:
    curves = [
        (Marker.of_method(i), each.name, *_curve(each)) for i, each in enumerate(group.methods)
    ]
    curves = [curve for curve in curves if len(curve[-1])]
    if not curves or all(len(each.search_trials) < 2 for each in group.sweeps):
        return None
    longest = max(seconds[-1] for *_, seconds, _ in curves)
    unit, scale = ("Minutes", 60) if longest > 300 else ("Seconds", 1)
    if longest > 20_000:
        unit, scale = "Hours", 3600
    objectives = {each.plan.objective for each in group.sweeps}
    label = fmt.metric_label(objectives.pop()) if len(objectives) == 1 else "objective"
    axes = plot.new_axes()
    for marker, _, seconds, best in curves:
        axes.step(seconds / scale, best, where="post", color=marker.colour, linewidth=2)
        improved = np.diff(best, prepend=-1) > 0
        tooltips = (f"{score:.1f}" for score in best[improved])
        plot.scatter(axes, seconds[improved] / scale, best[improved], marker, 8, tooltips)
    # Shared features may take most of the time, and are done before the first trial ends.
    start = min(seconds[0] for *_, seconds, _ in curves) / scale
    margin = 0.05 * (longest / scale - start) or 1
    axes.set(xlabel=f"{unit} of worker time", ylabel="Best score, %")
    axes.set_xlim(start - margin, longest / scale + margin)
    plot.percent_axis(axes.yaxis)
    title = "Best score against compute"
    caption = f"The best {label} so far. Work that came from the cache counts at what it once cost."
    return plot.finish(axes, title, caption, [(marker, name) for marker, name, *_ in curves])


def _curve(method: MethodResults) -> tuple[np.ndarray, np.ndarray]:
    """Return, after each trial, the scenarios' total seconds and mean best score in percent."""
    length = max(len(each.search_trials) for each in method.sweeps)
    seconds, best = np.zeros(length), np.zeros(length)
    for each in method.sweeps:
        trials, objective = each.search_trials, each.plan.objective
        missing = length - len(trials)
        seconds += np.maximum.accumulate(each.cumulative_seconds() + [0] * missing)
        scores = [t.metrics[objective] if t.state == "complete" else np.nan for t in trials]
        heads = [t.metrics[objective] for t in each.trials if t.phase == "screen" and t.competes]
        best += np.fmax.accumulate(heads + scores + [np.nan] * missing)[len(heads) :]
    known = ~np.isnan(best)
    return seconds[known], 100 * best[known] / len(method.sweeps)
