"""Compares the methods of a group in pairs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from cgsweep.report.intervals import (
    Experiment,
    Margins,
    ReleasedExperiment,
    Run,
    Scenario,
    Variance,
    add,
    variance_of_mean,
)
from cgsweep.report.jackknife import MIN_CELLS, ScoredRows, Unit
from cgsweep.report.records import (
    EQUIVALENCE_MARGIN,
    LEVEL,
    IdLoss,
    Interval,
    Noise,
    Outcome,
    Pair,
    Remedy,
)
from cgsweep.report.results import MethodResults, ResultGroup


def comparable_methods(group: ResultGroup) -> list[MethodResults]:
    """Return the methods that ran at least twice, on fresh seeds or on other draws."""
    needed = 1 if group.scenario_kind == "draw" else 2
    return [method for method in group.methods if len(method.seeds) >= needed]


def experiment_of(group: ResultGroup, metric: str) -> Experiment:
    """Read the comparable methods' scores and predictions."""
    methods, (split, _, measure) = comparable_methods(group), metric.partition("/")
    # The first release took the seen cells as a sample too, and its sweeps keep their intervals.
    as_released = all(each.plan.data_revision == 1 for each in group.sweeps)
    cells: Unit = "cells" if as_released else "rows" if group.has_unseen_domain else "ood_cells"
    scenarios = []
    for sweeps in zip(*(method.sweeps for method in methods), strict=True):
        stored = sweeps[0].test_rows()
        ood = stored["ood"]
        kept = {"ood_test": ood, "id_test": ~ood}.get(split, np.ones_like(ood))
        groups = stored["groups"][kept] if "groups" in stored else None
        labels, domains = stored["labels"][kept], stored["domains"][kept]
        test = ScoredRows(labels, domains, ood[kept], stored["train_counts"], groups)
        runs = {
            method.name: [(x.metrics[s][metric], x.predictions(s)[kept]) for s in method.seeds]
            for method, x in zip(methods, sweeps, strict=True)
        }
        if measure == "worst_domain_accuracy":
            every_run = [run for own in runs.values() for run in own]
            unscored = unscored_domains(test.labels, test.domains, every_run)
            test = replace(test, unscored_domains=unscored)
        scenarios.append(Scenario(test, measure, runs, cells))
    kind = group.scenario_kind
    cell_per_scenario = kind == "group" and split == "ood_test" and len(scenarios) >= MIN_CELLS
    sampled = kind == "draw" or cell_per_scenario
    return (ReleasedExperiment if as_released else Experiment)(scenarios, sampled)


def unscored_domains(labels: np.ndarray, domains: np.ndarray, runs: Sequence[Run]) -> list[int]:
    """Find the domains that worst-domain accuracy ignores, such as FMoW's "Other".

    Each run is its recorded worst-domain accuracy and its predictions. A domain that scores below
    that accuracy cannot have been counted.
    """
    rows = np.bincount(domains)
    below = [np.bincount(domains, found == labels) < worst * rows - 1e-6 for worst, found in runs]
    return np.flatnonzero(np.any(below, axis=0)).tolist()


def covered_noise(experiment: Experiment, redrawn: bool) -> tuple[Noise, ...]:
    """Return the kinds of noise that the experiment's intervals cover."""
    units = {unit for each in experiment.scenarios for unit in each.strata}
    covered: dict[Noise, bool] = {
        "seeds": all(len(scores) > 1 for scores in experiment.scenarios[0].scores.values()),
        "rows": "groups" not in units,
        "groups": "groups" in units,
        "cells": not redrawn and (experiment.sampled or "cells" in units),
        "draws": redrawn,
    }
    return tuple(noise for noise in covered if covered[noise])


def compare_pairs(experiment: Experiment) -> tuple[Pair, ...]:
    """Return every pair's difference and outcome. The best method's pairs come first."""
    ranked = sorted(experiment.scenarios[0].scores, key=lambda x: -experiment.scores(x).mean())
    corrected = LEVEL / math.comb(len(ranked), 2)  # Bonferroni's correction.
    return tuple(compare_pair(experiment, *pair, corrected) for pair in combinations(ranked, 2))


def compare_pair(experiment: Experiment, first: str, second: str, corrected: float = LEVEL) -> Pair:
    """Compare two methods. `corrected` is the level of the interval that holds for all pairs."""
    difference = float(experiment.scores(first).mean() - experiment.scores(second).mean())
    simultaneous = _around(difference, experiment.margins(first, second, corrected).total)
    margins = experiment.margins(first, second, LEVEL)
    # The rule of three: two methods that agree on n rows may still differ on 3 / n of all rows.
    least = 3 / min(each.size for each in experiment.scenarios)
    if margins.total < least:
        margins = margins._replace(rows=math.sqrt(least**2 - margins.seeds**2 - margins.cells**2))
    interval = _around(difference, margins.total)
    outcome = _outcome(interval)
    return Pair(
        first=first,
        second=second,
        difference=difference,
        low=simultaneous.low,
        high=simultaneous.high,
        different=simultaneous.low > 0,
        interval=interval,
        outcome=outcome,
        needs=_remedies(difference, margins) if outcome == "inconclusive" else (),
    )


def _around(difference: float, margin: float) -> Interval:
    return Interval(low=max(difference - margin, -1), high=min(difference + margin, 1))


def _outcome(interval: Interval) -> Outcome:
    if interval.low > 0:
        return "better"
    if interval.high < 0:
        return "worse"
    within = max(-interval.low, interval.high) <= EQUIVALENCE_MARGIN
    return "equivalent" if within else "inconclusive"


def _remedies(difference: float, margins: Margins) -> tuple[Remedy, ...]:
    """Return the parts of the margin, largest first, that must shrink for this gap to be judged."""
    enough = max(abs(difference), EQUIVALENCE_MARGIN - abs(difference))
    parts: dict[Remedy, float] = {"seeds": margins.seeds, "rows": margins.rows}
    parts["cells"] = margins.cells
    needed: list[Remedy] = []
    while not needed or math.hypot(*parts.values()) >= enough:
        needed.append(max(parts, key=parts.__getitem__))
        del parts[needed[-1]]
    return tuple(needed)


def id_losses(group: ResultGroup, leader: str) -> Iterator[IdLoss]:
    """Yield a record for each method that is clearly ahead of the leader on seen cells."""
    methods = comparable_methods(group)
    scores = {method.name: method.scores_by_seed() for method in methods}
    names = ("id_test/accuracy", "id_val/accuracy")
    metric = next((x for x in names if all(x in own for own in scores.values())), None)
    if metric is None:
        return
    experiment = experiment_of(group, metric) if metric == names[0] else None
    own = np.array(scores.pop(leader)[metric])
    for name, by_seed in scores.items():
        other = np.array(by_seed[metric])
        difference = float(own.mean() - other.mean())
        if experiment is not None:
            interval = compare_pair(experiment, leader, name).interval
        else:
            # The seeds' predictions on validation are not stored, so its rows count as unpaired.
            rows = min(each.plan.rows["id_val"] for each in group.sweeps)
            by_rows = Variance(sum(x.mean() * (1 - x.mean()) for x in (own, other)) / rows)
            variance = add(by_rows, variance_of_mean(own), variance_of_mean(other))
            interval = _around(difference, variance.margin(LEVEL))
        if interval.high < 0:
            yield IdLoss(against=name, metric=metric, difference=difference, interval=interval)
