"""Plots that set a column's rows side by side."""

import numpy as np

from cgsweep.report import words
from cgsweep.report.html.markup import figure
from cgsweep.report.html.svg import GREY, Axis, Mark, Plot, legend
from cgsweep.report.lineup import Entry, Lineup
from cgsweep.report.summary import Column
from cgsweep.report.tables import shown_pairs

_LONGEST_LABEL = 46


def differences(column: Column) -> str:
    if not (pairs := shown_pairs(column)):
        return ""
    x = Axis.around("Points", [0, *(100 * end for p in pairs for end in (p.low, p.high))])
    plot = Plot(x, Axis("", len(pairs), 0), height=max(230, 50 + 32 * len(pairs)))
    plot.line([(0, 0), (0, len(pairs))], GREY, 1, dashed=True)
    lift = 0.36 if len(pairs) > 3 else 0.08 * len(pairs)
    width = x.high - x.low
    start = 0.02 * width if -x.low < 0.15 * width else x.low
    for place, pair in enumerate(pairs):
        colour, y = "#1b2430" if pair.different else GREY, place + 0.5 + lift / 2
        plot.label(start, y - lift, f"{pair.first} − {pair.second}"[:_LONGEST_LABEL])
        plot.line([(100 * pair.low, y), (100 * pair.high, y)], colour, 2.5)
        plot.dot(100 * pair.difference, y, Mark(colour), 5, words.points(pair.difference))
    title = f"Differences in {words.metric_words(column.judged or '')}"
    return figure(title, plot.svg(title), "An interval that reaches zero is a tie, and is grey.")


def id_against_ood(column: Column) -> str:
    rows = {place: row for place, row in enumerate(column.rows) if row.scores}

    def shared(*names: str) -> str | None:
        return next((x for x in names if all(x in row.scores for row in rows.values())), None)

    seen = shared("id_test/accuracy", "id_val/accuracy")
    unseen = shared("ood_test/accuracy", "ood_val/accuracy")
    if not (rows and seen and unseen):
        return ""
    x, y = (
        Axis.of_scores(
            f"{words.metric_words(name)}, %",
            (100 * score for row in rows.values() for score in row.by_seed[name]),
        )
        for name in (seen, unseen)
    )
    plot = Plot(x, y)
    for place, row in rows.items():
        for across, up in zip(row.by_seed[seen], row.by_seed[unseen], strict=True):
            plot.dot(100 * across, 100 * up, Mark.nth(place), 3, opacity=0.45)
    for place, row in rows.items():
        across, up = row.scores[seen].mean, row.scores[unseen].mean
        tip = f"{row.name}: {words.percent(across)} ID, {words.percent(up)} OOD"
        plot.dot(100 * across, 100 * up, Mark.nth(place), 6, tip)
    keys = legend((Mark.nth(place), row.name) for place, row in rows.items())
    title = "ID against OOD accuracy"
    return figure(title, plot.svg(title) + keys, "Large marks are means, and small ones seeds.")


def best_against_compute(lineup: Lineup) -> str:
    curves = {i: curve for i, entry in enumerate(lineup.entries) if len(curve := _curve(entry))}
    if not curves or all(len(each.searched) < 2 for each in lineup.sweeps):
        return ""
    every = np.concatenate(list(curves.values()))
    longest = every[:, 0].max()
    unit, size = (
        ("Hours", 3600) if longest > 2e4 else ("Minutes", 60) if longest > 300 else ("Seconds", 1)
    )
    objectives = {each.plan.objective for each in lineup.sweeps}
    name = words.metric_words(objectives.pop()) if len(objectives) == 1 else "objective"
    plot = Plot(
        Axis.around(f"{unit} of search", [0, longest / size]),
        Axis.of_scores(f"{words.capital(name)}, %", every[:, 1]),
    )
    for place, curve in curves.items():
        mark, points = Mark.nth(place), curve / [size, 1]
        gains = points[np.diff(points[:, 1], prepend=-1) > 0]
        ends = [*gains[1:, 0], points[-1, 0]]
        steps = [p for (x, y), end in zip(gains, ends, strict=True) for p in ((x, y), (end, y))]
        plot.line(steps, mark.colour)
        for x, y in gains:
            plot.dot(x, y, mark, 3.5, f"{y:.1f}")
    keys = legend((Mark.nth(place), lineup.entries[place].name) for place in curves)
    cached = any(trial.cached for each in lineup.sweeps for trial in each.searched)
    title = "Best score against compute"
    caption = "The best trial so far." + " Trials from the cache cost nothing." * cached
    return figure(title, plot.svg(title) + keys, caption)


def _curve(entry: Entry) -> np.ndarray:
    """After each trial: the seconds of all scenarios, and the mean of their best, in percent."""
    length = max(len(each.searched) for each in entry.sweeps)
    seconds, best = np.zeros(length), np.zeros(length)
    for each in entry.sweeps:
        unrun, objective = length - len(each.searched), each.plan.objective
        seconds += np.maximum.accumulate(each.costs() + [0] * unrun)
        scores = [t.metrics[objective] if t.state == "complete" else np.nan for t in each.searched]
        best += np.fmax.accumulate(scores + [np.nan] * unrun)
    return np.column_stack([seconds, 100 * best / len(entry.sweeps)])[~np.isnan(best)]
