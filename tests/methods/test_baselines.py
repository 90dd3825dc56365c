from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from cgsweep.methods._base import METHODS
from cgsweep.methods.group_dro import GroupDROLoss
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.heads import Head, HeadShape
from tests.stages.tasks import labels_of, load, log_probabilities, plan, scores, task_of

CLASSES = np.array([0, 0, 0, 0, 0, 1, 1, 1])
DOMAINS = np.array([0, 0, 0, 0, 1, 0, 0, 0])
LOGITS = np.random.default_rng(0).normal(size=(8, 2))


def loss_on(loss, data, rows):
    """With a head that passes LOGITS through."""
    head = Head(HeadShape(width=2, classes=2, unit_features=False)).requires_grad_(False)
    head.class_weight.copy_(torch.eye(2))
    return loss(head, torch.tensor(LOGITS[rows]).float(), Batch(data, torch.tensor(rows))).item()


@pytest.fixture
def data():
    return TrainingSet(labels_of(CLASSES, DOMAINS), torch.device("cpu"))


def test_group_dro_over_two_batches(data):
    losses = -log_softmax(LOGITS, 1)[np.arange(8), CLASSES]
    first = np.array([losses[:4].mean(), losses[4], losses[5:].mean()])
    second = np.array([losses[0], 0, losses[5:7].mean()])
    loss = GroupDROLoss(eta=0.7)
    assert loss_on(loss, data, list(range(8))) == pytest.approx(softmax(0.7 * first) @ first)
    assert loss_on(loss, data, [0, 5, 6]) == pytest.approx(softmax(0.7 * (first + second)) @ second)


@pytest.mark.parametrize(
    ("method", "counts", "prior_by_domain"),
    [
        ("lc", "batch", [[1 / 4, 2 / 4], [1 / 4, 0]]),
        ("sla", "batch", [[1 / 3, 2 / 3], [1, 0]]),
        ("lc", "train", [[4 / 8, 3 / 8], [1 / 8, 0]]),
        ("sla", "train", [[4 / 7, 3 / 7], [1, 0]]),
    ],
)
def test_logit_adjustments(data, vector_task, method, counts, prior_by_domain):
    rows = [3, 4, 5, 6]
    adjusted = LOGITS[rows] + np.log(np.array(prior_by_domain)[DOMAINS[rows]] + 1e-4)
    expected = -log_softmax(adjusted, 1)[np.arange(4), CLASSES[rows]].mean()
    loss = plan(method, vector_task, prior_counts=counts).loss
    assert loss_on(loss, data, rows) == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize(("method", "class_weight"), [("erm", None), ("lp", "balanced")])
def test_a_free_probe_is_logistic_regression(context, tmp_path, method, class_weight):
    task = task_of(load("gaussians", tmp_path, design="A", rows_per_group=200))
    raw = {"normalize_features": False, "head": "free", "logit_scale": 1}
    stage = plan(method, task, lp_iterations=500, lp_lr=0.1, **raw)
    x, labels = task.inputs.vectors, task.labels
    reference = LogisticRegression(C=1e8, class_weight=class_weight, tol=1e-8)
    reference.fit(x[labels.train.rows], labels.train.labels)
    expected = reference.predict_proba(x[labels.validation.rows])
    assert np.abs(log_probabilities(context, stage).exp().numpy() - expected).max() < 2e-3


def test_reweighting_reaches_the_loop(context, vector_task):
    """Class 0 is made rare, so plain training neglects it."""
    train = vector_task.labels.train
    kept = np.flatnonzero((train.labels != 0) | (np.arange(len(train)) % 15 == 0))
    rare = type(train)(train.rows[kept], train.labels[kept], train.domains[kept], train.ood[kept])
    task = replace(vector_task, labels=replace(vector_task.labels, train=rare))
    plain, reweighted = (
        log_probabilities(context, plan(name, task, lp_iterations=100, logit_scale=3)).exp()
        for name in ("ft", "reweight-ye")
    )
    assert reweighted[:, 0].mean() > 1.5 * plain[:, 0].mean()
    assert plan("reweight-e", task).schedule.sampling == "domain"


def test_clip_heads_start_from_the_zero_shot_head(context, clip_task):
    zero_shot = plan("zero-shot", clip_task).head(context).class_weight
    for stage in (plan("ft", clip_task), plan("lp", clip_task), plan("cfa", clip_task).start.start):
        assert stage.start.head(context).class_weight.equal(zero_shot)


def test_lp_ft_starts_from_the_linear_probes_own_entry(cnn_task):
    assert plan("lp-ft", cnn_task).start.key == plan("lp", cnn_task).key


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("method", sorted(set(METHODS.names()) - {"zero-shot"}))
def test_every_method_learns(context, text_task, method, frozen):
    params = {"lp_iterations": 300, "steps": 30, "lr": 3e-3, "train_encoder": True}
    params = {name: params[name] for name in params.keys() & METHODS.load(method).model_fields}
    stage = plan(method, replace(text_task, frozen=frozen), **params)
    assert stage.is_finetuned == (not frozen and method not in ("lp", "additive-gaussian"))
    assert scores(context, stage)["id_val/accuracy"] > 0.6  # Chance is 0.25.
