import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, recall_score

from cgsweep.core.metrics import GRID_METRICS, METRICS
from cgsweep.training.labels import Examples, score
from tests.stages.tasks import labels_of


@pytest.mark.parametrize("seed", range(10))
def test_metrics_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    # Classes 1 and 6 are predicted but never true, and domain 2 has no rows.
    labels = random.choice([0, 2, 3, 4, 5], 300, p=[0.5, 0.3, 0.1, 0.08, 0.02])
    domains = random.choice([0, 1, 3], 300, p=[0.7, 0.2, 0.1])
    predicted = np.where(random.random(300) < 0.8, labels, random.integers(0, 7, 300))
    groups, predicted_groups = 10 * labels + domains, 10 * predicted + domains
    recalls = recall_score(groups, predicted_groups, labels=np.unique(groups), average=None)
    expected = {
        "accuracy": accuracy_score(labels, predicted),
        "balanced_accuracy": recalls.mean(),
        "worst_group_accuracy": recalls.min(),
        "worst_domain_accuracy": min(
            accuracy_score(labels[domains == each], predicted[domains == each])
            for each in (0, 1, 3)
        ),
        "macro_f1": f1_score(labels, predicted, labels=np.unique(labels), average="macro"),
    }
    assert expected.keys() == set(METRICS) - set(GRID_METRICS)
    assert score(labels, domains, predicted) == pytest.approx(expected)


def test_a_common_and_a_rare_group():
    domains = np.repeat([0, 1], [90, 10])
    predicted = np.repeat([0, 1, 0, 1], [81, 9, 5, 5])
    found = score(np.zeros(100, int), domains, predicted)
    names = ("accuracy", "balanced_accuracy", "worst_group_accuracy")
    assert [found[name] for name in names] == pytest.approx([0.86, 0.70, 0.50])


def test_an_unscored_domain_is_never_the_worst():
    found = score(np.array([0, 0]), np.array([0, 1]), np.array([0, 1]), unscored_domains=[1])
    assert (found["worst_domain_accuracy"], found["accuracy"]) == (1.0, 0.5)


def test_splits_are_scored_apart_and_an_empty_one_not_at_all():
    labels, predicted = np.zeros(4, int), np.array([0, 0, 0, 1])
    task = labels_of(np.arange(2), np.zeros(2, int))
    found = Examples(np.arange(4), labels, labels, np.arange(4) >= 2).score("val", predicted, task)
    assert [found[f"{split}/accuracy"] for split in ("id_val", "ood_val", "val")] == [1, 0.5, 0.75]
    found = Examples(np.arange(4), labels, labels, np.zeros(4, bool)).score("test", predicted, task)
    assert {name.partition("/")[0] for name in found} == {"id_test", "test"}


def test_the_grid_weighs_the_groups_whatever_the_split_holds():
    # Training has 90 and 10 rows in two of four cells. The test has ten in those and in a third.
    task = labels_of(np.repeat([0, 1], [90, 10]), np.repeat([0, 1], [90, 10]))
    labels, domains = np.repeat([0, 1, 1], 10), np.repeat([0, 1, 0], 10)
    right = np.tile(np.arange(10), 3) < np.repeat([9, 5, 2], 10)
    test, predicted = Examples(np.arange(30), labels, domains, labels != domains), labels ^ ~right
    found = test.score("test", predicted, task)
    assert found["test/train_weighted_accuracy"] == pytest.approx(0.86)
    assert found["test/all_cells_accuracy"] == pytest.approx(0.5 * 0.7 + 0.5 * 0.2)
    seen = Examples(np.arange(20), labels[:20], domains[:20], np.zeros(20, bool))
    assert "test/all_cells_accuracy" not in seen.score("test", predicted[:20], task)
