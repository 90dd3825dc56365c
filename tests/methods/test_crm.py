from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import Split
from cgsweep.data.loading import load_dataset
from cgsweep.data.sets.gaussians import Gaussians
from cgsweep.data.source import Request
from cgsweep.methods.crm import MAX_GROUPS, EnergyLoss
from cgsweep.stages.evaluate import PREDICTIONS, Predictions
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.heads import Head, HeadShape
from tests.stages.tasks import (
    first_trial,
    labels_of,
    load,
    log_probabilities,
    plan,
    space_of,
    task_of,
)

RAW = {"normalize_features": False, "head": "free", "head_init": "zero", "logit_scale": 1}


def gaps_to_bayes(context, scratch, **options):
    """In points of test accuracy, at a sweep's first trial: CRM, its learned bias, and ERM."""
    # Revision 1 tests on every group. Later ones keep half of the dropped groups for validation.
    dataset = load_dataset(Request("gaussians", scratch, scratch, options=options, revision=1))
    task, bayes = task_of(dataset), Gaussians(**options).bayes_accuracy()
    true = dataset.labels[dataset.rows(Split.ID_TEST, Split.OOD_TEST)]

    def gap(method, **params):
        model = plan(method, task, **first_trial(space_of(method, task, "gaussians")[0]), **params)
        entry = context.get(Predictions(model=model, rows=task.test_rows))
        return 100 * (bayes - (np.load(entry.folder / PREDICTIONS)["predicted"] == true).mean())

    return gap("crm"), gap("crm", bias="learned"), gap("erm")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
@pytest.mark.parametrize(
    ("design", "most", "worse_by"),
    [("A", 0.5, 4), pytest.param("B", 3.5, 10, marks=pytest.mark.slow)],
)
def test_crm_nears_bayes_only_with_the_extrapolated_bias(
    context, tmp_path, design, most, worse_by, seed
):
    crm, learned, erm = gaps_to_bayes(context, tmp_path, design=design, seed=seed)
    assert abs(crm) < most
    assert min(learned, erm) > crm + worse_by


def test_three_attributes_near_bayes(context, tmp_path):
    crm, learned, erm = gaps_to_bayes(context, tmp_path, m=3, d=4, dropped=0.7)
    assert abs(crm) < 2
    assert min(learned, erm) > crm + 4


@pytest.fixture
def uneven(tmp_path):
    """3 classes × 2 × 4, on groups of unlike sizes. The vectors need not fit the labels."""
    task = task_of(load("gaussians", tmp_path, m=3, d=3, rows_per_group=20, test_rows_per_group=4))
    train = task.labels.train
    domains = np.random.default_rng(0).choice([0, 3, 5, 6], len(train), p=[0.6, 0.2, 0.1, 0.1])
    train = replace(train, domains=domains)
    labels = replace(task.labels, attribute_sizes=(2, 4), train=train, validation=train)
    return replace(task, labels=labels)


@pytest.mark.parametrize(("sampling", "scale"), [("shuffle", 1), ("class", 1), ("group", 300)])
def test_loss_bias_and_prediction_follow_the_formulas(
    context, uneven, monkeypatch, sampling, scale
):
    """At a scale of 300, exp(−E) overflows float32."""
    monkeypatch.setattr("cgsweep.training.heads.MAX_TABLE", 7 * 24)
    monkeypatch.setattr("cgsweep.stages.features._FEATURE_ROWS", 30)
    params = {"normalize_features": False, "logit_scale": scale, "sampling": sampling}
    stage = plan("crm", uneven, lp_iterations=20, **params)
    head, train = stage.head(context).requires_grad_(False), uneven.labels.train
    u, v = (scale * rows.double().numpy() for rows in (head.class_rows(), head.attribute_rows()))
    maps = np.array([u[y] + v[a] + v[2 + b] for y, a, b in product(range(3), range(2), range(4))])
    x = uneven.inputs.vectors[train.rows]
    groups = 8 * train.labels + train.domains
    keys = {"shuffle": 0 * groups, "class": train.labels, "group": groups}[sampling]
    chances = 1 / np.bincount(keys)[keys] / len(set(keys))
    seen, target = np.unique(groups, return_inverse=True)
    logits = x @ maps[seen].T - head.learned_bias.numpy() + np.log(np.bincount(target, chances))
    normaliser = logsumexp(logits, 1)

    batch = Batch(stage.validator(context).data, slice(None))
    expected = (normaliser - logits[np.arange(len(x)), target]).mean()
    assert stage.loss(head, torch.from_numpy(x), batch).item() == pytest.approx(expected, rel=1e-4)

    bias = logsumexp(x @ maps.T + (np.log(chances) - normaliser)[:, None], 0)
    assert head.group_offset.flatten().numpy() == pytest.approx(-np.log(24) - bias, abs=2e-3)

    joint = uneven.inputs.vectors[uneven.labels.validation.rows] @ maps.T - bias
    by_class = logsumexp(joint.reshape(-1, 3, 8), 2) - logsumexp(joint, 1)[:, None]
    assert log_probabilities(context, stage).numpy() == pytest.approx(by_class, abs=5e-3)


def test_at_convergence_both_biases_agree_on_seen_groups(context, tmp_path):
    task = task_of(load("gaussians", tmp_path, design="A", rows_per_group=200))
    stages = [
        plan("crm", task, lp_iterations=400, lp_lr=0.1, bias=bias, **RAW)
        for bias in ("extrapolated", "learned")
    ]
    difference = (stages[0].head(context).group_offset - stages[1].head(context).group_offset).abs()
    assert difference.flatten()[:3].max() < 0.01
    assert difference[1, 1] > 1


def test_the_test_prior_shifts_only_the_offsets(context, vector_task):
    def head(prior):
        return plan("crm", vector_task, lp_iterations=5, test_prior=prior).head(context)

    uniform, weighted, trained = head("uniform"), head('{"a2:y1": 5}'), head("train")
    expected = torch.full((4, 4), 16 / 20)
    expected[1, 2] *= 5
    torch.testing.assert_close((weighted.group_offset - uniform.group_offset).exp(), expected)
    assert weighted.class_weight.equal(uniform.class_weight)
    train = vector_task.labels.train
    seen = trained.group_offset.flatten().isfinite().nonzero().flatten()
    assert seen.tolist() == sorted(set(4 * train.labels + train.domains))


def test_a_prior_for_an_unknown_group_is_refused(vector_task):
    with pytest.raises(InputError, match="Did you mean 'a2:y1'"):
        plan("crm", vector_task, test_prior={"a2:yy1": 2})


def test_the_limit_on_groups_is_usable_and_stated(context, vector_task):
    def sized(*sizes):
        labels = vector_task.labels
        few = {
            name: replace(rows, **{field: values[:20] for field, values in arrays(rows).items()})
            for name, rows in (("train", labels.train), ("validation", labels.validation))
        }
        return replace(vector_task, labels=replace(labels, attribute_sizes=sizes, **few))

    def arrays(rows):
        return {field: getattr(rows, field) for field in ("rows", "labels", "domains", "ood")}

    offsets = plan("crm", sized(500, 500), lp_iterations=2).head(context).group_offset
    assert offsets.isfinite().sum() == MAX_GROUPS
    with pytest.raises(InputError, match=r"1,002,000 combinations.*limit is 1,000,000"):
        plan("crm", sized(500, 501))


def test_an_attribute_with_very_many_seen_values_fits_in_memory():
    """One-hot vectors of these groups would take 320 GB."""
    groups = np.arange(400_000)
    labels, loss = labels_of(groups % 2, groups // 2), EnergyLoss()
    head = Head(loss.head_shape(HeadShape(width=2, classes=2, unit_rows=False), labels))
    batch = Batch(TrainingSet(labels, torch.device("cpu")), torch.arange(4))
    assert loss(head, torch.ones(4, 2), batch).item() == pytest.approx(np.log(400_000), rel=1e-4)
