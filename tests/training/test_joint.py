"""CFA's joint stage 1 by L-BFGS, on features that are as badly conditioned as an encoder's."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cgsweep.data.inputs import Vectors
from cgsweep.methods.cfa import AlignmentLoss
from cgsweep.training.batches import Batch
from cgsweep.training.loss import with_total
from tests.stages.tasks import labels_of, plan

JOINT = {"stage1": "joint", "lp_optimizer": "lbfgs"}


@pytest.fixture(scope="module")
def task(vector_task):
    """Noisy classes and domains that share directions, around a large common mean."""
    random, width = np.random.default_rng(0), vector_task.backbone.width
    classes, domains = random.integers(4, size=400), random.integers(3, size=400)
    means = random.normal(size=(4, width))[classes] + random.normal(size=(3, width))[domains]
    vectors = (means + 1.5 * random.normal(size=(400, width))) / np.arange(1, width + 1) + 1
    inputs = Vectors(vectors.astype(np.float32))
    return replace(vector_task, inputs=inputs, labels=labels_of(classes, domains))


@pytest.mark.parametrize(
    "setting",
    [
        *({"lambda_domain": d, "lambda_ortho": o} for d in (0.1, 1000) for o in (0.1, 1e4)),
        {"head": "free", "head_init": "zero", "normalize_features": False, "logit_scale": 1},
        {"lambda_ortho": 0},
        {"domain_labels": 0.3},
    ],
    ids=str,
)
def test_50_iterations_come_within_a_percent_of_the_minimum(context, task, setting):
    def trained(iterations):
        probe = plan(
            "cfa", task, **JOINT, **{"logit_scale": 30} | setting, lp_iterations=iterations
        )
        return probe, probe.head(context).double()

    (probe, short), (_, long) = trained(50), trained(200)
    z = short.embed(torch.from_numpy(task.inputs.vectors).double())
    batch = Batch(probe.validator(context).data, slice(None))

    def loss_of(head):
        head.zero_grad()
        loss = with_total(probe.loss(head, z, batch))["loss"]
        loss.backward()
        return loss

    # Plain L-BFGS in float64 would go on from a long run that was merely stuck.
    weights = [each for each in long.parameters() if each.requires_grad]
    polish = torch.optim.LBFGS(weights, max_iter=60, history_size=10, line_search_fn="strong_wolfe")
    polish.step(lambda: loss_of(long))
    assert loss_of(short) < 1.01 * loss_of(long)


def test_only_joint_lbfgs_has_a_new_key(task):
    def key_name(**params):
        return plan("cfa", task, **params).loss.key_name

    assert key_name(**JOINT) != AlignmentLoss.key_name
    assert key_name(stage1="joint") == key_name(lp_optimizer="lbfgs") == AlignmentLoss.key_name
