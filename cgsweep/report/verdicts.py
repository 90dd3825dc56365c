"""Compares the methods of a group in pairs, and decides which of them win or tie."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from cgsweep.report.formatting import join_names, metric_label, percent, plus_minus
from cgsweep.report.grouping import ResultGroup
from cgsweep.report.intervals import MIN_CELLS, Jackknife, SeedScores, interval
from cgsweep.report.records import LEVEL, Pair, ReportRow, SampleUnit, Verdict


def rank(rows: Sequence[ReportRow], metric: str) -> list[ReportRow]:
    """Return the rows that have at least two seeds, best first."""
    repeated = (row for row in rows if row.scores and row.scores[metric].n > 1)
    return sorted(repeated, key=lambda row: -row.scores[metric].mean)


def compare_pairs(
    group: ResultGroup, ranked: Sequence[ReportRow], metric: str
) -> tuple[tuple[Pair, ...], SampleUnit]:
    """Return every pair's difference with its interval, and what the jackknife left out."""
    by_name = {method.name: method for method in group.methods}
    methods = [by_name[row.name] for row in ranked]
    split, _, measure = metric.partition("/")
    scores: dict[str, list[SeedScores]] = {method.name: [] for method in methods}
    by_cells = False
    for scenario in zip(*(method.sweeps for method in methods), strict=True):
        test = scenario[0].test_rows()
        in_split = test["ood"] if split == "ood_test" else np.ones_like(test["ood"])
        labels, domains, ood = (test[name][in_split] for name in ("labels", "domains", "ood"))
        runs = [
            [(each.metrics[s][metric], each.predictions(s)[in_split]) for s in method.seeds]
            for method, each in zip(methods, scenario, strict=True)
        ]
        unscored = []
        if measure == "worst_domain_accuracy":
            unscored = unscored_domains(labels, domains, [run for own in runs for run in own])
        jackknife = Jackknife(labels, domains, ood, measure, unscored)
        by_cells |= jackknife.by_cells
        for name, own in zip(scores, runs, strict=True):
            scores[name].append(jackknife.seed_scores(*zip(*own, strict=True)))
    cell_per_scenario = split == "ood_test" and len(group.methods[0].scenarios) >= MIN_CELLS
    alpha = LEVEL / math.comb(len(methods), 2)  # Bonferroni's correction.
    pairs = []
    for first, second in combinations(scores, 2):
        low, high = interval(scores[first], scores[second], alpha, cell_per_scenario)
        pairs.append(
            Pair(
                first=first,
                second=second,
                difference=(low + high) / 2,
                low=max(low, -1),
                high=min(high, 1),
                different=low > 0,
            )
        )
    return tuple(pairs), "cells" if by_cells or cell_per_scenario else "rows"


def unscored_domains(
    labels: np.ndarray, domains: np.ndarray, runs: Sequence[tuple[float, np.ndarray]]
) -> list[int]:
    """Find the domains that worst-domain accuracy ignores, such as FMoW's "Other".

    Each run is its recorded worst-domain accuracy and its predictions. A domain that scores below
    that accuracy cannot have been counted.
    """
    rows = np.bincount(domains)
    below = [np.bincount(domains, found == labels) < worst * rows - 1e-6 for worst, found in runs]
    return np.flatnonzero(np.any(below, axis=0)).tolist()


def decide(
    rows: Sequence[ReportRow],
    ranked: Sequence[ReportRow],
    pairs: Sequence[Pair],
    metric: str | None,
) -> Verdict:
    """Name the winner, or the methods that tie with the leader, or say why neither is known."""
    with_scores = sum(bool(row.scores) for row in rows)
    if not with_scores:
        return _undecided("No method has a result.")
    if metric is None:
        return _undecided("There are no test rows. The scores are of validation, and run high.")
    label = metric_label(metric)
    if len(rows) == 1:
        score = rows[0].scores[metric]
        detail = f"The mean ± sd of the winning setting over {score.n} fresh seeds, on test."
        if score.n == 1:
            detail = "One run on test, so nothing is known of how it varies. Use --seeds 3."
        headline = f"{rows[0].name}: {plus_minus(score.mean, score.sd)} {label}"
        return Verdict(kind="single", headline=headline, detail=detail)
    if with_scores == 1:
        return _undecided("Only one method has a result.")
    if not pairs:
        return _undecided("One run cannot tell a method from its seed. Use --seeds 3.")

    leader, closest = ranked[0].name, pairs[0]
    tied = [pair.second for pair in pairs if pair.first == leader and not pair.different]
    beaten = [pair.second for pair in pairs if pair.first == leader and pair.different]
    gap = round(100 * abs(closest.difference), 1)
    lead = f"{leader} leads {closest.second} by {gap:.1f} points of {label}"
    if not tied:
        detail = f"{lead} (interval {percent(closest.low)} to {percent(closest.high)})."
    elif closest.different:
        detail = f"{lead}, and beats {join_names(beaten)}, but not {join_names(tied)}."
    else:
        level = f"{leader} and {closest.second} are level in {label}."
        detail = f"{lead}, which chance can explain." if gap else level
        if beaten:
            detail += f" {leader} beats {join_names(beaten)}."
    if unranked := [row.name for row in rows if row not in ranked]:
        detail += f" Not judged, for want of two fresh seeds: {join_names(unranked)}."
    return Verdict(
        kind="tie" if tied else "win",
        leaders=(leader, *tied),
        headline=f"Tie between {join_names([leader, *tied])}" if tied else f"{leader} wins",
        detail=detail,
    )


def _undecided(reason: str) -> Verdict:
    return Verdict(kind="undecided", headline="No verdict", detail=reason)
