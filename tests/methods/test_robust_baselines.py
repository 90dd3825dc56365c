"""Known answers for irm, vrex, coral, mixup, jtt and dfr, each worked out in another way."""

from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from scipy.stats import beta, kstest

from cgsweep.methods.dfr import ReservedRows
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.heads import Head, HeadShape
from tests.stages.tasks import labels_of, log_probabilities, plan, same, weights

# Three domains of 4, 3 and 2 rows, and one of a single row.
DOMAINS = np.array([0, 1, 0, 2, 0, 1, 2, 0, 1, 3])
CLASSES = np.array([0, 1, 2, 0, 1, 2, 1, 0, 0, 2])
RANDOM = np.random.default_rng(0)
Z, ROWS = RANDOM.normal(size=(10, 5)), RANDOM.normal(size=(3, 5))
QUICK = {"steps": 6, "lp_iterations": 12, "lr": 3e-3}


def batch_of(progress=1.0):
    data = TrainingSet(labels_of(CLASSES, DOMAINS), torch.device("cpu"))
    return Batch(data, torch.arange(10), progress)


def evaluate(loss, batch=None, z=Z, unit_features=False):
    head = Head(HeadShape(width=5, classes=3, unit_features=unit_features, unit_rows=False), 2)
    head.requires_grad_(False).class_weight.copy_(torch.tensor(ROWS))
    value = loss(head, torch.as_tensor(z).float(), batch or batch_of())
    return {k: v.item() for k, v in value.items()} if isinstance(value, dict) else value.item()


def losses(z=Z, targets=CLASSES, scale=1.0):
    return -log_softmax(scale * 2 * z @ ROWS.T, 1)[np.arange(len(z)), targets]


RISKS = np.array([losses()[domain == DOMAINS].mean() for domain in range(4)])


@pytest.mark.parametrize(("weight", "scale"), [(0.5, 1), (8, 8)])
def test_vrex_adds_the_variance_of_the_domains_risks(vector_task, weight, scale):
    loss = plan("vrex", vector_task, lambda_vrex=weight).loss
    expected = {"risk": RISKS.mean() / scale, "variance": weight * RISKS.var() / scale}
    assert evaluate(loss) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("weight", "scale"), [(0.5, 1), (8, 8)])
def test_irm_squares_the_slope_of_each_domains_risk(vector_task, weight, scale):
    slopes = (losses(scale=1 + 1e-6) - losses(scale=1 - 1e-6)) / 2e-6
    squares = [np.mean([a * b for a, b in permutations(slopes[e == DOMAINS], 2)]) for e in range(3)]
    expected = {"risk": RISKS.mean() / scale, "invariance": weight * sum(squares) / 4 / scale}
    loss = plan("irm", vector_task, lambda_irm=weight).loss
    assert evaluate(loss) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("method", ["irm", "vrex"])
def test_the_penalty_waits_for_its_start(vector_task, method):
    loss = plan(method, vector_task, penalty_start=0.5, **{f"lambda_{method}": 8}).loss
    assert sum(evaluate(loss, batch_of(0.49)).values()) == pytest.approx(RISKS.mean())
    assert evaluate(loss, batch_of(0.5)) == evaluate(loss)


@pytest.mark.parametrize("unit_features", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_coral_compares_the_moments_of_each_pair_of_domains(cnn_task, frozen, unit_features):
    x = (Z @ ROWS.T if frozen else Z) * (np.sqrt(5) if unit_features else 1)
    gaps = [
        np.mean((a.mean(0) - b.mean(0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
        for a, b in combinations([x[domain == DOMAINS] for domain in range(3)], 2)
    ]
    loss = plan("coral", replace(cnn_task, frozen=frozen), lambda_coral=3).loss
    expected = {"class": losses().mean(), "alignment": 3 * np.mean(gaps)}
    assert evaluate(loss, unit_features=unit_features) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("task", ["vector_task", "text_task"])
def test_mixup_mixes_rows_and_labels_by_the_same_share(request, task):
    stage = plan("mixup", request.getfixturevalue(task), mixup_alpha=2)
    torch.manual_seed(0)
    inputs, batch = stage.callbacks[0].before_step(torch.tensor(Z).float(), batch_of())
    share, partner = batch.extras["share"].numpy(), batch.extras["partner"].numpy()
    assert sorted(partner) == list(range(10)) != partner.tolist()
    mixed = share[:, None] * Z + (1 - share[:, None]) * Z[partner]
    expected = share * losses(mixed) + (1 - share) * losses(mixed, CLASSES[partner])
    assert evaluate(stage.loss, batch, inputs) == pytest.approx(expected.mean(), rel=1e-5)
    assert inputs.numpy() == pytest.approx(Z if task == "text_task" else mixed, abs=1e-6)


def test_mixup_draws_its_shares_from_the_beta_distribution(cnn_task):
    (mix,) = plan("mixup", cnn_task, mixup_alpha=0.4).callbacks
    torch.manual_seed(0)
    pixels = torch.zeros(10, 3, 2, 2, dtype=torch.uint8)
    shares = torch.cat([mix.before_step(pixels, batch_of())[1].extras["share"] for _ in range(200)])
    assert kstest(shares, beta(0.4, 0.4).cdf).statistic < 0.04


@pytest.mark.parametrize("frozen", [True, False])
def test_jtt_upweights_the_errors_of_a_brief_erm_run_and_starts_afresh(context, cnn_task, frozen):
    # Validating on the training rows shows the first model's errors by another route.
    labels = replace(cnn_task.labels, validation=cnn_task.labels.train)
    task = replace(cnn_task, labels=labels, frozen=frozen)
    stage = plan("jtt", task, lambda_up=7, first_length=0.5, **QUICK)
    erm = plan("erm", task, steps=3, lp_iterations=6, lr=3e-3)
    wrong = log_probabilities(context, erm).argmax(1).numpy() != labels.train.labels
    assert 0 < wrong.mean() < 1
    drawn = stage.validator(context).data.sampling_weights("shuffle").numpy()
    assert drawn == pytest.approx((1 + 6 * wrong) / (1 + 6 * wrong).mean())
    assert stage.but(weights=None).key == plan("erm", task, **QUICK).key


def test_dfr_balances_the_groups_among_rows_that_the_fine_tune_never_draws(context):
    groups = np.repeat([0, 1, 2, 3], [40, 10, 5, 1])
    rest = ReservedRows(
        labels=labels_of(groups // 2, groups % 2), share=0.2, seed=0, for_head=False
    )
    tuned, head = rest.load(context), rest.but(for_head=True).load(context)
    assert np.bincount(groups, tuned).tolist() == [32, 8, 4, 1]
    assert np.bincount(groups, head > 0).tolist() == [8, 2, 1, 1]
    assert np.bincount(groups, head) == pytest.approx([1, 1, 1, 1])
    assert not (tuned * head)[groups != 3].any()


def test_dfr_draws_all_groups_equally_whatever_the_sampling(context, cnn_task):
    stage = plan("dfr", cnn_task, sampling="class")
    data = stage.validator(context).data
    drawn = data.seen[1].bincount(data.sampling_weights(stage.schedule.sampling))
    assert drawn.tolist() == pytest.approx([drawn.mean().item()] * len(drawn))


def test_dfr_retrains_a_sparse_head_on_the_encoder_of_erm(context, cnn_task):
    stage = plan("dfr", cnn_task, lambda_l1=0.3, **QUICK)
    expected = {"class": losses().mean(), "l1": 0.3 * np.abs(ROWS).sum() / 3}
    assert evaluate(stage.loss) == pytest.approx(expected)

    erm = plan("erm", cnn_task, **QUICK).but(weights=stage.weights.but(for_head=False))
    assert same(stage.encoder(context).state_dict(), erm.encoder(context).state_dict())
    assert stage.weights.for_head and stage.weights.share == 0.2
    assert not same(weights(context, stage), weights(context, erm))
    rows = cnn_task.labels.train.rows
    torch.testing.assert_close(*(torch.cat(list(m.stream(context)(rows))) for m in (stage, erm)))
