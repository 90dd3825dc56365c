import numpy as np
import pytest
from scipy.stats import ttest_1samp, ttest_ind

from cgsweep.core.metrics import METRICS
from cgsweep.report.intervals import Jackknife, SeedScores, interval
from cgsweep.training.labels import score
from tests.report.simulation import called_different


@pytest.mark.parametrize("cells", [1, 10])
@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("sd", [0.02, 0.08])
def test_equal_methods_are_seldom_called_different(sd, seeds, cells):
    assert called_different((sd, sd), seeds, cells, repeats=600) <= 0.07


@pytest.mark.parametrize("cells", [1, 10])
def test_a_ten_point_gap_is_found(cells):
    assert called_different((0.02, 0.02), 5, cells, gap=0.1, repeats=300) >= 0.8


def test_the_worst_groups_of_equal_methods_are_seldom_called_different():
    rate = called_different((0, 0), 3, 10, metric="worst_group_accuracy", cell_sd=0, repeats=400)
    assert rate <= 0.07


@pytest.mark.parametrize("metric", METRICS)
def test_a_left_out_score_is_the_metric_of_the_other_rows(metric):
    random = np.random.default_rng(1)
    labels, domains = random.integers(0, 5, 150) * 2, random.integers(0, 4, 150)
    predicted = np.where(random.random(150) < 0.6, labels, random.integers(0, 11, 150))
    predicted[domains == 3] = 11
    jackknife = Jackknife(labels, domains, domains == 0, metric, unscored_domains=[3])
    for block, found in enumerate(jackknife.left_out(predicted)):
        kept = jackknife._blocks != block
        wanted = score(labels[kept], domains[kept], predicted[kept], [3])[metric]
        assert found == pytest.approx(wanted)


def _steady(*scores):
    """Return scores that are the same on every part of the test set."""
    return SeedScores(np.array(scores), np.full(4, np.mean(scores)), [slice(0, 4)])


def test_the_seeds_part_is_welchs_interval():
    first, second = (0.8, 0.84, 0.79), (0.6, 0.7, 0.75, 0.66)
    wanted = ttest_ind(first, second, equal_var=False).confidence_interval(0.99)
    assert interval([_steady(*first)], [_steady(*second)], 0.01) == pytest.approx(tuple(wanted))


def _on_cells(hits, ood):
    """Return two identical runs that get `hits` of each cell's 20 rows right."""
    labels = np.repeat(np.arange(len(hits)), 20)
    right = np.arange(len(labels)) % 20 < np.repeat(hits, 20)
    jackknife = Jackknife(labels, 0 * labels, np.repeat(ood, 20), "accuracy")
    return [jackknife.seed_scores([right.mean()] * 2, [np.where(right, labels, -1)] * 2)]


def test_the_cells_part_is_the_paired_t_interval():
    first, second = np.arange(10, 20), np.array([3, 18, 9, 12, 20, 4, 16, 15, 11, 19])
    found = interval(_on_cells(first, [True] * 10), _on_cells(second, [True] * 10), 0.05)
    assert found == pytest.approx(
        tuple(ttest_1samp((first - second) / 20, 0).confidence_interval())
    )


def test_a_gap_on_the_held_out_cells_alone_is_significant():
    ood = [True] * 2 + [False] * 10
    low, _ = interval(_on_cells([18] * 12, ood), _on_cells([2] * 2 + [18] * 10, ood), 0.05)
    assert low > 0


def test_scenarios_are_averaged_seed_by_seed():
    first, second = [_steady(0.9, 0.7), _steady(0.5, 0.7)], [_steady(0.5, 0.5)] * 2
    assert interval(first, second, 0.05) == pytest.approx((0.2, 0.2))


def test_many_dropped_cells_count_as_a_sample_of_cells():
    gaps = np.linspace(-0.2, 0.3, 8)
    first, second = [_steady(0.5 + gap, 0.5 + gap) for gap in gaps], [_steady(0.5, 0.5)] * 8
    wanted = ttest_1samp(gaps, 0).confidence_interval()
    assert interval(first, second, 0.05, cell_per_scenario=True) == pytest.approx(tuple(wanted))
