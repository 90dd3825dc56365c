"""Compares the methods of a group in pairs, and decides which of them win or tie."""

import math
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

import numpy as np

from cgsweep.report.intervals import MIN_CELLS, Jackknife, SeedScores, interval
from cgsweep.report.records import LEVEL, Pair, ReportRow, SampleUnit, Verdict
from cgsweep.report.results import ResultGroup
from cgsweep.system.formatting import join_names, metric_label, plus_minus, points


def compare_pairs(group: ResultGroup, metric: str) -> tuple[tuple[Pair, ...], SampleUnit | None]:
    """Return every pair's difference with its interval, and what the jackknife left out.

    Only methods with at least two seeds are compared. The best method's pairs come first.
    """
    methods = [method for method in group.methods if len(method.seeds) > 1]
    if len(methods) < 2:
        return (), None
    methods.sort(key=lambda method: -fmean(method.scores_by_seed()[metric]))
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


def decide(rows: Sequence[ReportRow], pairs: Sequence[Pair], metric: str | None) -> Verdict:
    """Name the winner, or the methods that tie with the leader, or say why neither is known."""
    with_scores = sum(bool(row.scores) for row in rows)
    if not with_scores:
        return _undecided("No method has a result.")
    if metric is None:
        return _undecided("There are no test rows. The validation scores shown are optimistic.")
    label = metric_label(metric)
    if len(rows) == 1:
        score = rows[0].scores[metric]
        detail = f"The winning setting's test score, as the mean ± sd over {score.n} fresh seeds."
        if score.n == 1:
            detail = "This is the test score of one run. Use --seeds 3 to see how much it varies."
        headline = f"{rows[0].name}: {plus_minus(score.mean, score.sd)} {label}"
        return Verdict(kind="single", headline=headline, detail=detail)
    if with_scores == 1:
        return _undecided("Only one method has a result.")
    if not pairs:
        return _undecided("A comparison needs at least two seeds per method. Use --seeds 3.")

    top, leader = pairs[0], pairs[0].first
    tied = [pair.second for pair in pairs if pair.first == leader and not pair.different]
    beaten = [pair.second for pair in pairs if pair.first == leader and pair.different]
    detail = (
        f"{leader} leads {top.second} by {100 * abs(top.difference):.1f} points of {label} "
        f"(interval {points(top.low)} to {points(top.high)})."
    )
    if beaten:
        detail += f" It is significantly better than {join_names(beaten)}."
    if tied:
        detail += f" It is not significantly better than {join_names(tied)}."
    if skipped := [row.name for row in rows if row.name not in (leader, *tied, *beaten)]:
        detail += f" Methods with fewer than two seeds are not compared: {join_names(skipped)}."
    if not tied:
        return Verdict(kind="win", leaders=(leader,), headline=f"{leader} wins", detail=detail)
    headline = f"Tie between {join_names([leader, *tied])}"
    return Verdict(kind="tie", leaders=(leader, *tied), headline=headline, detail=detail)


def _undecided(reason: str) -> Verdict:
    return Verdict(kind="undecided", headline="No verdict", detail=reason)
