from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from cgsweep.core.errors import InputError
from cgsweep.methods.cfa import AlignmentLoss
from cgsweep.stages.domains import PartialDomains
from cgsweep.training.batches import UNKNOWN, Batch, TrainingSet
from cgsweep.training.heads import Head, HeadShape
from tests.stages.tasks import labels_of, load, plan, same, scores, task_of, weights

CPU = torch.device("cpu")
QUICK = {"lp_iterations": 20, "steps": 3, "lr": 1e-3}
# 4 classes × 3 domains, with three cells unseen and the others of unlike sizes.
GROUPS = np.repeat(np.arange(12), [0, 2, 5, 3, 0, 2, 2, 6, 0, 4, 2, 3])
CLASSES, DOMAINS = GROUPS // 3, GROUPS % 3


def random_head(scale):
    torch.manual_seed(0)
    head = Head(HeadShape(width=10, classes=4, attributes=(3,)), scale).requires_grad_(False)
    head.class_weight.normal_()
    head.attribute_weight.normal_()
    return head


def free_features(lambda_domain):
    """Stage 2's minimum over free unit features, split by the heads' two row spaces."""
    head = random_head(scale=6)
    basis = torch.linalg.qr(torch.randn(10, 10)).Q.T
    class_space, domain_space = basis[:4], basis[4:7]
    # The heads are orthogonal to each other, but their own rows are not.
    head.class_weight.copy_((torch.eye(4) + 0.2 * torch.randn(4, 4)) @ class_space)
    head.attribute_weight.copy_((torch.eye(3) + 0.2 * torch.randn(3, 3)) @ domain_space)
    head.double()
    loss = AlignmentLoss(lambda_domain=lambda_domain, balanced=False)
    batch = Batch(TrainingSet(labels_of(CLASSES, DOMAINS), CPU), slice(None))
    free = torch.randn(len(GROUPS), 10, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([free], 0.1, (0.9, 0.9))
    for step in range(600):
        optimizer.param_groups[0]["lr"] = 0.1 * 0.99**step
        optimizer.zero_grad()
        sum(loss(head, head.embed(free), batch).values()).backward()
        optimizer.step()
    z = head.embed(free).detach().float()
    return z, z @ class_space.T @ class_space, z @ domain_space.T @ domain_space


def test_theorem_1_free_features_split_into_a_class_part_and_a_domain_part():
    z, class_part, domain_part = free_features(lambda_domain=1)
    assert (z - class_part - domain_part).norm(dim=1).max() < 0.01
    for part, labels in ((class_part, CLASSES), (domain_part, DOMAINS)):
        assert part.norm(dim=1).min() > 0.5
        # The two parts share a unit length, so at a finite β the other label moves a part a little.
        alike = torch.from_numpy(labels[:, None] == labels)
        distances = torch.cdist(part, part)
        assert distances[alike].max() < 0.1
        assert distances[~alike].min() > 0.8


def test_without_the_domain_loss_the_domain_part_vanishes():
    _, _, domain_part = free_features(lambda_domain=0)
    assert domain_part.norm(dim=1).max() < 0.01


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("hidden", [0, 9])
def test_the_loss_follows_its_formula(balanced, hidden):
    head, z = random_head(scale=5), normalize(torch.randn(len(GROUPS), 10), dim=1)
    y, e = torch.tensor(CLASSES), torch.tensor(DOMAINS)
    domains = np.where(np.arange(len(z)) < hidden, UNKNOWN, DOMAINS)
    batch = Batch(TrainingSet(labels_of(CLASSES, DOMAINS), CPU, domains), slice(None))
    w1, w2 = normalize(head.class_weight, dim=1), normalize(head.attribute_weight, dim=1)

    def ce(logits, target):
        return cross_entropy(logits, target, 1 / target.bincount() if balanced else None)

    expected = {
        "class": ce(5 * z @ w1.T, y),
        "domain": 2 * ce(5 * z[hidden:] @ w2.T, e[hidden:]),
        "orthogonality": 3 * torch.linalg.matrix_norm(w1 @ w2.T) ** 2,
    }
    loss = AlignmentLoss(lambda_domain=2, lambda_ortho=3, balanced=balanced)
    torch.testing.assert_close(loss(head, z, batch), expected)


@pytest.mark.parametrize("stage1", ["two_step", "joint"])
def test_the_penalty_makes_heads_orthogonal_and_reaches_unseen_cells(context, tmp_path, stage1):
    options = {"d": 4, "amplitude": 3, "drift": 0, "dropped": 0.5, "rows_per_group": 100}
    task = task_of(load("gaussians", tmp_path, dimensions=32, **options))
    overlap, accuracy = {}, {}
    for weight in (0, 10):
        # The penalty is stiff: at the default rate, these few steps would leave the heads unfit.
        stage = plan("cfa", task, stage1=stage1, lambda_ortho=weight, lp_iterations=400, lp_lr=0.2)
        head = stage.head(context)
        overlap[weight] = (head.class_rows() @ head.attribute_rows().T).abs().max()
        accuracy[weight] = scores(context, stage)["ood_val/accuracy"]
    assert overlap[10] < 0.02 < 0.2 < overlap[0]
    assert accuracy[10] > accuracy[0] + 0.05


def test_two_steps_train_one_head_each(context, vector_task):
    second = plan("cfa", vector_task, lp_iterations=10, lp_weight_decay=0.1)
    fresh, first, both = (each.head(context) for each in (second.start.start, second.start, second))
    assert first.class_weight.equal(fresh.class_weight)
    assert not first.attribute_weight.equal(fresh.attribute_weight)
    assert both.attribute_weight.equal(first.attribute_weight)
    assert not both.class_weight.equal(first.class_weight)


def test_lambda_domain_acts_only_in_joint_mode(context, vector_task):
    def heads(stage1):
        return [
            weights(context, plan("cfa", vector_task, stage1=stage1, lambda_domain=weight, **QUICK))
            for weight in (1, 100)
        ]

    assert same(*heads("two_step"))
    assert not same(*heads("joint"))


@pytest.mark.parametrize(
    "params",
    [{}, {"lambda_finetune": 1}, {"head": "free"}, {"weight_decay": 0.2, "learn_scale": True}],
)
def test_stage_2_leaves_frozen_heads_bit_for_bit(context, cnn_task, params):
    tuned = plan("cfa", cnn_task, **QUICK, **params)
    before, after = weights(context, tuned.start), weights(context, tuned)
    moved = {name.partition(".")[0] for name in before if not before[name].equal(after[name])}
    assert moved == {"encoder"}


@pytest.mark.parametrize("weight", [0, 1])
def test_a_trainable_domain_head_moves_only_under_stage_2s_lambda(context, cnn_task, weight):
    tuned = plan("cfa", cnn_task, train_head=True, lambda_finetune=weight, **QUICK)
    before, after = tuned.start.head(context), tuned.head(context)
    assert not after.class_weight.equal(before.class_weight)
    assert after.attribute_weight.equal(before.attribute_weight) == (weight == 0)


def test_stage_2s_lambda_changes_the_encoder_and_shares_stage_1(context, cnn_task):
    plain, weighted = (plan("cfa", cnn_task, lambda_finetune=each, **QUICK) for each in (0, 1))
    assert plain.start.key == weighted.start.key
    assert not same(weights(context, plain), weights(context, weighted))


def test_only_a_free_head_has_a_bias_and_rows_of_any_length(context, vector_task):
    unit, free = (
        plan("cfa", vector_task, head=kind, **QUICK).head(context)
        for kind in ("normalized", "free")
    )
    torch.testing.assert_close(unit.class_rows().norm(dim=1), torch.ones(4))
    assert unit.class_bias is None
    assert (free.class_rows().norm(dim=1) - 1).abs().max() > 0.01
    assert free.class_bias.abs().max() > 0


def test_hidden_domain_labels_are_never_read(context, vector_task):
    stage = plan("cfa", vector_task, domain_labels=0.25, **QUICK)
    train, given = vector_task.labels.train, stage.domains.load(context)
    known = given != UNKNOWN
    assert known.mean() == 0.25
    assert np.array_equal(given[known], train.domains[known])

    wrong = replace(train, domains=np.where(known, train.domains, (train.domains + 1) % 4))
    other = replace(vector_task, labels=replace(vector_task.labels, train=wrong))
    for share, expected in ((0.25, True), (1, False)):
        stages = [plan("cfa", task, domain_labels=share, **QUICK) for task in (vector_task, other)]
        assert same(*(weights(context, each) for each in stages)) == expected


def test_the_smallest_share_keeps_a_label_of_each_domain(context, vector_task):
    given = PartialDomains(labels=vector_task.labels, share=1e-6, seed=0).load(context)
    assert sorted(given[given != UNKNOWN]) == [0, 1, 2, 3]


def test_zero_shot_domain_labels_replace_the_true_ones(context, clip_task):
    stage = plan("cfa", clip_task, domain_labels="zero_shot", lambda_finetune=1, **QUICK)
    features = torch.cat(list(clip_task.features.stream(context)(clip_task.labels.train.rows)))
    prompts = clip_task.zero_shot("", of_domains=True).load(context)
    assert len(prompts) == 3
    nearest = torch.cdist(normalize(features, dim=1), prompts).argmin(1)
    assert nearest.tolist() != clip_task.labels.train.domains.tolist()
    for each in (stage, stage.start, stage.start.start):
        assert each.validator(context).data.domains.equal(nearest)
    true_labels = plan("cfa", clip_task, lambda_finetune=1, **QUICK)
    assert not same(weights(context, stage), weights(context, true_labels))


@pytest.fixture
def two_domains(clip_task):
    train = replace(clip_task.labels.train, domains=clip_task.labels.train.domains % 2)
    labels = replace(clip_task.labels, attribute_sizes=(2,), train=train, validation=train)
    return replace(clip_task, labels=labels, frozen=True)


@pytest.mark.parametrize(("method", "rank"), [("cfa", 4), ("lp-ft", 2)])
def test_projection_keeps_heads_in_the_zero_shot_subspace(context, two_domains, method, rank):
    zero_shot = two_domains.zero_shot("").load(context).numpy()
    outside = torch.from_numpy(np.linalg.svd(zero_shot)[2][rank:])

    def rows(rank):
        head = plan(method, two_domains, projection_rank=rank, **QUICK).head(context)
        return torch.cat([head.class_rows(), head.attribute_rows()])

    assert (rows(rank) @ outside.T).abs().max() < 1e-4
    assert (rows(None) @ outside.T).abs().max() > 0.05


@pytest.mark.parametrize(
    ("task", "params", "message"),
    [
        ("two_domains", {"projection_rank": 3}, "at least 4"),
        ("two_domains", {"projection_rank": 5}, "has rank 4"),
        ("cnn_task", {"domain_labels": "zero_shot"}, "text tower"),
        ("cnn_task", {"domain_labels": 0}, "domain_labels"),
        ("cnn_task", {"head_init": "zero"}, "head=free"),
    ],
)
def test_impossible_options_are_refused_while_planning(request, task, params, message):
    with pytest.raises(InputError, match=message):
        plan("cfa", request.getfixturevalue(task), **params)
