"""Packs and L-BFGS are other routes to what the plain probe loop reaches."""

from dataclasses import replace

import pytest
import torch

from cgsweep.cache.cache import Cache
from cgsweep.core.errors import InputError
from cgsweep.methods._base import METHODS
from cgsweep.stages import screen
from cgsweep.stages.screen import Screen
from cgsweep.stages.stage import BuildContext
from cgsweep.training.batches import Batch
from cgsweep.training.loss import ClassLoss, with_total
from cgsweep.training.solvers.packed import pack_key
from tests.stages.tasks import plan

SETTINGS = [
    {"lp_iterations": 30, "logit_scale": 4, "lp_lr": 0.01},
    {"lp_iterations": 55, "logit_scale": 20, "lp_lr": 0.003, "lp_weight_decay": 0.5},
    {"lp_iterations": 12, "logit_scale": 9, "lp_lr": 0.02, "lp_schedule": "linear"},
]


@pytest.mark.parametrize(
    ("method", "common"),
    [
        ("lp", {}),
        ("lp", {"head": "free", "lp_batch_size": 50, "sampling": "class"}),
        ("cfa", {"lp_batch_size": 64}),
        ("cfa", {"stage1": "joint", "domain_labels": 0.5}),
        ("crm", {}),
    ],
)
def test_a_head_in_a_pack_ends_as_it_would_alone(
    context, tmp_path, vector_task, monkeypatch, method, common
):
    own = [
        {"lambda_ortho": 3**n, "lambda_domain": 2**n} if method == "cfa" else {} for n in (0, 1, 2)
    ]
    probes = [
        plan(method, vector_task, **common, **a, **b) for a, b in zip(SETTINGS, own, strict=True)
    ]
    sizes, train = [], screen.train_pack
    monkeypatch.setattr(
        screen, "train_pack", lambda h, *rest: sizes.append(len(h)) or train(h, *rest)
    )

    results = context.get(Screen(probes=probes)).result["probes"]

    assert set(sizes) == {3}
    alone = BuildContext(Cache(tmp_path / "alone"))
    for probe, result in zip(probes, results, strict=True):
        expected = probe.head(alone).state_dict()
        torch.testing.assert_close(probe.head(context).state_dict(), expected, atol=2e-4, rtol=0)
        assert result["metrics"] == pytest.approx(alone.get(probe).result["metrics"])
        curves = (each.get(probe).result["curve"] for each in (context, alone))
        for point, single in zip(*curves, strict=True):
            assert point == single | {"metrics": pytest.approx(single["metrics"], abs=1e-3)}


@pytest.mark.parametrize(("batch_size", "size"), [(10_000, 3), (50, 1)])
def test_seeds_share_a_pack_only_if_they_share_their_batches(vector_task, batch_size, size):
    method = METHODS.load("cfa").parse({"lp_batch_size": batch_size})
    probes = [method.plan(replace(vector_task, frozen=True), seed) for seed in range(3)]
    assert screen.mean_pack_size(probes) == size


def test_a_head_that_diverges_fails_alone(context, vector_task):
    free = {"head": "free", "lp_iterations": 5, "normalize_features": False}
    probes = [plan("lp", vector_task, **free, lp_lr=lr) for lr in (1e38, 0.1)]
    wild, tame = context.get(Screen(probes=probes)).result["probes"]
    assert "diverged" in wild["error"]
    assert tame["metrics"]["id_val/accuracy"] > 0.25


def test_a_subclass_does_not_inherit_the_packed_loss(vector_task):
    class Doubled(ClassLoss):
        def __call__(self, head, z, batch):
            return 2 * super().__call__(head, z, batch)

    schedule = plan("lp", vector_task).schedule
    assert pack_key(ClassLoss(), schedule) is not None
    assert pack_key(Doubled(), schedule) is None


@pytest.mark.parametrize(
    ("method", "more"), [("lp", {}), ("crm", {}), ("cfa", {"stage1": "joint"})]
)
def test_lbfgs_reaches_the_objective_of_a_long_adamw_run(context, vector_task, method, more):
    def objective(**params):
        probe = plan(method, vector_task, logit_scale=3, **more, **params)
        head = probe.head(context)
        z = head.embed(torch.cat(list(probe.stream(context)(probe.labels.train.rows))))
        batch = Batch(probe.validator(context).data, slice(None))
        return with_total(probe.loss(head, z, batch))["loss"].item()

    long, short = objective(lp_iterations=1000), objective(lp_iterations=100)
    assert objective(lp_optimizer="lbfgs", lp_iterations=100) < min(long * 1.005, short)


def test_lbfgs_refuses_a_loss_that_changes_as_it_goes(vector_task):
    with pytest.raises(InputError, match="lp_optimizer=adamw"):
        plan("group-dro", vector_task, lp_optimizer="lbfgs")
