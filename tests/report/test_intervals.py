from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_1samp, ttest_ind

from cgsweep.core.metrics import METRICS
from cgsweep.report.intervals import Experiment, ReleasedExperiment, Scenario
from cgsweep.report.jackknife import Jackknife, ScoredRows
from cgsweep.report.pairs import compare_pair, compare_pairs
from cgsweep.report.verdicts import decide
from cgsweep.training.labels import Examples, Labels
from tests.report.simulation import PACS, Design, win_rate


@pytest.mark.parametrize("design", [Design(), replace(PACS, repeats=3)], ids=("trained", "solved"))
def test_a_lead_of_ten_points_among_five_methods_is_declared(design):
    assert win_rate((0.1, 0, 0, 0, 0), design, 100) >= 0.8


@pytest.mark.parametrize(
    "design",
    [
        Design(),
        PACS,
        Design(seed_sd=0.08, cells=1, cell_sd=0),
        Design(seeds=1, cells=3, cell_sd=0.07, rows=150, repeats=3),
        Design(cell_sd=0, rows=400, metric="worst_group_accuracy"),
    ],
    ids=("cells", "all cells", "seeds", "repeats", "worst group"),
)
def test_one_of_two_equal_methods_seldom_wins(design):
    assert win_rate((0, 0), design, 200) <= 0.08


@pytest.mark.parametrize("unit", ["rows", "cells", "groups"])
@pytest.mark.parametrize("metric", METRICS)
def test_a_left_out_score_is_the_metric_of_the_other_rows(metric, unit):
    random = np.random.default_rng(1)
    labels, domains = random.integers(0, 5, 150) * 2, random.integers(0, 4, 150)
    predicted = np.where(random.random(150) < 0.6, labels, random.integers(0, 11, 150))
    predicted[domains == 3] = 11
    ood, groups = domains == 0, random.integers(0, 20, 150)

    def examples(kept):
        return Examples(np.flatnonzero(kept), labels[kept], domains[kept], ood[kept])

    task = Labels(12, (4,), examples(~ood), examples(ood), unscored_domains=(3,))
    test = ScoredRows(labels, domains, ood, task.train_counts, groups, unscored_domains=[3])
    jackknife = Jackknife(test, metric, unit)
    for block, found in list(enumerate(jackknife.left_out(predicted)))[::7]:
        kept = jackknife.blocks != block
        wanted = examples(kept).score("test", predicted[kept], task)[f"test/{metric}"]
        assert found == pytest.approx(wanted)


def on_rows(right, labels=None, ood=None, groups=None, scores=None):
    """Return a scenario of methods that get the same rows right with each of their seeds."""
    size = len(next(iter(right.values())))
    labels = np.zeros(size, int) if labels is None else labels
    ood = np.ones(size, bool) if ood is None else ood
    runs = {
        name: [(x, np.where(own, labels, -1)) for x in (scores or {}).get(name, [own.mean()] * 2)]
        for name, own in right.items()
    }
    test = ScoredRows(labels, 0 * labels, ood, np.ones((1, labels.max() + 1)), groups)
    return Scenario(test, "accuracy", runs, "ood_cells")


def steady(rows=3000, cell=0, **scores):
    """Return a scenario whose scores are the same on every part of the test set."""
    return on_rows(dict.fromkeys(scores, np.ones(rows, bool)), np.full(rows, cell), scores=scores)


def on_cells(ood, **hits):
    """Return a scenario of methods that get `hits` of each cell's 20 rows right."""
    labels = np.repeat(np.arange(len(ood)), 20)
    right = {name: np.arange(len(labels)) % 20 < np.repeat(x, 20) for name, x in hits.items()}
    return on_rows(right, labels, np.repeat(ood, 20))


def ends(*scenarios, **options):
    interval = compare_pair(Experiment(scenarios, **options), "a", "b").interval
    return interval.low, interval.high


def verdict_of(*scenarios, **options):
    return decide(compare_pairs(Experiment(scenarios, **options)), "test/accuracy")


def test_the_seeds_part_is_welchs_interval():
    a, b = (0.8, 0.84, 0.79), (0.6, 0.7, 0.75, 0.66)
    test = ttest_ind(a, b, equal_var=False)
    assert ends(steady(a=a, b=b)) == pytest.approx(tuple(test.confidence_interval()))
    pair = compare_pairs(Experiment([steady(a=a, b=b, c=(0, 0))]))[0]
    assert (pair.low, pair.high) == pytest.approx(tuple(test.confidence_interval(1 - 0.05 / 3)))


def test_the_cells_part_is_the_paired_t_interval():
    a, b = np.arange(10, 20), np.array([3, 18, 9, 12, 20, 4, 16, 15, 11, 19])
    wanted = ttest_1samp((a - b) / 20, 0).confidence_interval()
    assert ends(on_cells([True] * 10, a=a, b=b)) == pytest.approx(tuple(wanted))


def test_groups_are_resampled_whole():
    gaps = np.array([1, 1, 1, 1, 1, -1, -1, -1, 0, 0])
    right, groups = (
        {"a": np.repeat(gaps >= 0, 40), "b": np.repeat(gaps <= 0, 40)},
        np.arange(400) // 40,
    )
    assert ends(on_rows(right))[0] > 0
    grouped = on_rows(right, ood=np.arange(400) % 2 == 0, groups=groups)
    assert ends(grouped) == pytest.approx(tuple(ttest_1samp(gaps, 0).confidence_interval()))
    assert verdict_of(on_rows(right, groups=0 * groups)).outcome == "inconclusive"


def test_a_gap_on_the_held_out_cells_alone_is_significant():
    low, _ = ends(on_cells([True] * 2 + [False] * 10, a=[18] * 12, b=[2] * 2 + [18] * 10))
    assert low > 0


def test_scenarios_are_averaged_seed_by_seed():
    scenarios = steady(a=(0.9, 0.7), b=(0.5, 0.5)), steady(a=(0.5, 0.7), b=(0.5, 0.5))
    assert ends(*scenarios) == pytest.approx((0.2, 0.2), abs=0.002)


def test_draws_give_the_paired_t_interval_even_with_one_seed():
    gaps = np.linspace(-0.2, 0.3, 5)
    draws = [steady(cell=cell, a=[0.5 + gap], b=[0.5]) for cell, gap in enumerate(gaps)]
    wanted = ttest_1samp(gaps, 0).confidence_interval()
    assert ends(*draws, sampled=True) == pytest.approx(tuple(wanted))
    assert verdict_of(*draws, sampled=True).needs == ("cells",)


def test_only_the_errors_of_different_rows_cancel_between_scenarios():
    right = {"a": np.arange(400) % 3 > 0, "b": np.arange(400) % 7 > 2}
    one, other = (on_rows(right, np.full(400, cell)) for cell in (0, 1))
    width = np.ptp(ends(one))
    assert np.ptp(ends(one, one)) == pytest.approx(width)
    assert np.ptp(ends(one, other)) == pytest.approx(width / np.sqrt(2))


def test_the_first_releases_sweeps_keep_their_intervals():
    a, b = np.arange(10, 20), np.array([3, 18, 9, 12, 20, 4, 16, 15, 11, 19])
    scenario = on_cells([True] * 10, a=a, b=b)
    scenario.scores = {"a": np.array([0.8, 0.84, 0.79]), "b": np.array([0.6, 0.7, 0.75])}
    tests = ttest_ind(*scenario.scores.values(), equal_var=False), ttest_1samp((a - b) / 20, 0)
    (pair,) = compare_pairs(ReleasedExperiment([scenario]))
    widths = [np.ptp(test.confidence_interval()) for test in tests]
    assert pair.high - pair.low == pytest.approx(np.hypot(*widths))


def test_more_methods_do_not_hide_a_clear_lead():
    others = {f"other {number}": (0.902, 0.908, 0.914) for number in range(10)}
    verdict = verdict_of(steady(best=(0.963, 0.973, 0.983), **others))
    assert (verdict.outcome, verdict.kind, verdict.leaders) == ("better", "win", ("best",))


def test_equivalence_needs_an_interval_within_the_margin():
    close = {"a": (0.801, 0.802, 0.803), "b": (0.8, 0.801, 0.803)}
    verdict = verdict_of(steady(**close, c=(0.5, 0.5, 0.5)))
    assert (verdict.outcome, verdict.kind, verdict.leaders) == ("equivalent", "tie", ("a", "b"))
    assert "within 2 points of b" in verdict.detail and not verdict.needs

    noisy = verdict_of(steady(**close, c=(0.7, 0.8, 0.85)))
    assert (noisy.outcome, noisy.needs) == ("inconclusive", ("seeds",))
    # Two methods that agree on 30 rows are not shown to be equivalent.
    small = verdict_of(steady(30, a=(1, 1), b=(1, 1)))
    assert (small.outcome, small.needs) == ("inconclusive", ("rows",))
