"""Decides whether the leading method is better than each of the others, and says so.

The claim needs every one of the leader's intervals to lie above zero, so their level needs no
correction: it is an intersection-union test.
"""

from collections.abc import Sequence

from cgsweep.report.records import (
    EQUIVALENCE_MARGIN,
    IdLoss,
    Interval,
    Noise,
    Outcome,
    Pair,
    Remedy,
    ReportRow,
    Verdict,
)
from cgsweep.report.results import ResultGroup
from cgsweep.system.formatting import join_names, metric_label, percent, points

_REMEDIES: dict[Remedy, str] = {
    "seeds": "more seeds (--seeds)",
    "rows": "more test rows",
    "cells": "more held-out cells (--repeats draws them again)",
}
_NOISES: dict[Noise, str] = {
    "seeds": "seeds",
    "rows": "test rows",
    "groups": "groups of test rows",
    "cells": "test cells",
    "draws": "draws of the held-out cells, each with its own search",
}


def without_pairs(rows: Sequence[ReportRow], metric: str | None) -> Verdict:
    """Give a single method's score, or say why the methods cannot be compared."""
    with_scores = sum(bool(row.scores) for row in rows)
    if not with_scores:
        return _undecided("No method has a result.")
    if metric is None:
        return _undecided("There are no test rows. The validation scores shown are optimistic.")
    if len(rows) == 1:
        score = rows[0].scores[metric]
        detail = f"The winning setting's test score, as the mean ± sd over {score.n} fresh seeds."
        if score.sd == 0:
            detail += " They all score the same, but other test rows or cells would not."
        if score.n == 1:
            detail = "This is the test score of one run. Use --seeds 3 to see how much it varies."
        spread = "" if score.sd is None else f" ± {percent(score.sd)}"
        headline = f"{rows[0].name}: {percent(score.mean)}%{spread} {metric_label(metric)}"
        return Verdict(kind="single", headline=headline, detail=detail)
    if with_scores == 1:
        return _undecided("Only one method has a result.")
    return _undecided("A comparison needs at least two seeds per method. Use --seeds 3.")


def _undecided(reason: str) -> Verdict:
    return Verdict(kind="undecided", outcome="inconclusive", headline="No verdict", detail=reason)


def decide(pairs: Sequence[Pair], metric: str, losses: Sequence[IdLoss] = ()) -> Verdict:
    """Judge the leader, whose pairs come first, against each of the others."""
    top, leader = pairs[0], pairs[0].first
    own = [pair for pair in pairs if pair.first == leader]
    beaten, equal, unsettled = (
        [pair.second for pair in own if pair.outcome == outcome]
        for outcome in ("better", "equivalent", "inconclusive")
    )
    needs = tuple(dict.fromkeys(remedy for pair in own for remedy in pair.needs))
    sentences = [
        f"{leader} leads {top.second} by {100 * abs(top.difference):.1f} points of "
        f"{metric_label(metric)} (interval {span(top.interval)})."
    ]
    outcome: Outcome = "better"
    headline = f"{leader} wins"
    if beaten:
        sentences.append(f"It is significantly better than {join_names(beaten)}.")
    if equal:
        outcome, headline = "equivalent", f"{leader} is equivalent to {join_names(equal)}"
        sentences.append(
            f"It is within {100 * EQUIVALENCE_MARGIN:g} points of {join_names(equal)}."
        )
    if unsettled:
        outcome = "inconclusive"
        headline = f"Inconclusive between {join_names([leader, *equal, *unsettled])}"
        sentences.append(
            f"Against {join_names(unsettled)}, it is not shown to be better, nor to be within "
            f"{100 * EQUIVALENCE_MARGIN:g} points. To settle that, it needs "
            f"{join_names(_REMEDIES[remedy] for remedy in needs)}."
        )
    if losses:
        worst = min(losses, key=lambda loss: loss.difference)
        sentences.append(
            f"On seen cells it loses {-100 * worst.difference:.1f} points of "
            f"{metric_label(worst.metric)} to {worst.against} (interval {span(worst.interval)})."
        )
    return Verdict(
        kind="win" if outcome == "better" else "tie",
        leaders=(leader, *(pair.second for pair in own if pair.outcome != "better")),
        headline=headline,
        detail=" ".join(sentences),
        outcome=outcome,
        needs=needs,
        id_losses=tuple(losses),
    )


def scope(group: ResultGroup, metric: str, noise: Sequence[Noise]) -> list[str]:
    """Say what the intervals cover, and which cells the verdict holds for."""
    sentences = [f"The interval covers {describe_noise(noise)}."] if noise else []
    if not group.has_ood_test:
        sentences.append(
            "Every test row is in a cell that training saw, so it holds for those only."
        )
    elif metric.endswith("/train_weighted_accuracy"):
        sentences.append("This metric gives unseen cells no weight.")
    elif noise and group.has_unseen_domain:
        sentences.append("It holds for the held-out domains, not for new ones.")
    elif noise and group.scenario_kind is None and "cells" not in noise:
        sentences.append("It holds for these held-out cells only; --repeats covers their choice.")
    return sentences


def describe_noise(noise: Sequence[Noise]) -> str:
    """Name the kinds of noise that an interval covers."""
    return f"the variation between {join_names(_NOISES[each] for each in noise)}"


def span(interval: Interval) -> str:
    """Write an interval in percentage points."""
    return f"{points(interval.low)} to {points(interval.high)}"
