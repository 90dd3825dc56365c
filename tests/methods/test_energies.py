"""CRM's sums as matrix products, against the table of rows × classes × domains that they avoid."""

import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cgsweep.methods.crm import EnergyLoss
from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.energies import has_many_groups, log_product
from cgsweep.training.heads import Head, HeadShape
from cgsweep.training.labels import Examples, Labels
from cgsweep.training.solvers.packed import StackedHeads

CLASSES, WIDTH, ROWS = 24, 6, 500
LOSS = EnergyLoss()


def problem(sizes=(12,), scale=1.0, seed=0, classes=CLASSES):
    """A head with random weights. A fifth of the cells, a class and a domain are unseen."""
    rng, domains = np.random.default_rng(0), math.prod(sizes)
    y, e = rng.integers(classes - 1, size=ROWS), rng.integers(domains - 1, size=ROWS)
    y, e = y[(y + e) % 5 > 0], e[(y + e) % 5 > 0]
    rows = Examples(np.arange(len(y)), y, e, np.zeros(len(y), bool))
    labels = Labels(classes, sizes, rows, rows)
    assert has_many_groups(labels.seen_groups, classes, domains)
    plain = HeadShape(width=WIDTH, classes=classes, unit_features=False, unit_rows=False)
    head, generator = Head(LOSS.head_shape(plain, labels), scale), torch.manual_seed(seed)
    for weight in (head.class_weight, head.attribute_weight, head.learned_bias):
        weight.data.normal_(generator=generator)
    z = torch.from_numpy(rng.standard_normal((len(y), WIDTH), np.float32))
    return head, z, TrainingSet(labels, torch.device("cpu"))


def dense_logits(head, z, data):
    """Those of the seen groups."""
    seen, index = data.seen
    prior = (index.bincount() / len(index)).log()
    return head.negative_energies(z).flatten(1).double()[:, seen] + prior - head.learned_bias


def gradients(value, head):
    return torch.autograd.grad(value, [head.class_weight, head.attribute_weight, head.learned_bias])


def assert_near(found, expected, scale):
    """To within the rounding of float32 logits of this scale."""
    torch.testing.assert_close(found.double(), expected.double(), rtol=1e-5, atol=1e-5 * scale)


@pytest.mark.parametrize("sizes", [(12,), (3, 4)])
@pytest.mark.parametrize("scale", [1, 100, 10_000])
def test_loss_gradient_bias_and_prediction_equal_the_dense_form(sizes, scale):
    """At a scale of 100 the products underflow in float32, and at 10,000 in float64."""
    head, z, data = problem(sizes, scale)
    logits = dense_logits(head, z, data)
    expected = torch.nn.functional.cross_entropy(logits, data.seen[1])
    found = LOSS(head, z, Batch(data, slice(None)))
    assert_near(found, expected, scale)
    for ours, theirs in zip(gradients(found, head), gradients(expected, head), strict=True):
        assert_near(ours, theirs, scale)

    weights = torch.arange(len(z)) % 3 * 1.0  # A third of the rows is never drawn.
    with torch.no_grad():
        LOSS.finish(head, data, zip(z.split(150), weights.split(150), strict=True))
        row = (weights / weights.sum()).log() - logits.logsumexp(1)
        bias = (head.negative_energies(z) + row[:, None, None]).logsumexp(0)
        assert_near(head.group_offset, -math.log(bias.numel()) - bias, scale)
        joint = head.negative_energies(z).double() + head.group_offset
        assert_near(head.log_probabilities(z), joint.logsumexp(2).log_softmax(1), scale)


def test_a_stack_of_heads_gives_each_its_own_loss_and_gradient():
    (_, z, data), scales = problem(), (1, 100, 10_000)
    heads = [problem(scale=scale, seed=seed)[0] for seed, scale in enumerate(scales)]
    names = dict(heads[0].named_parameters())
    stacked = {name: torch.stack([head.get_parameter(name) for head in heads]) for name in names}
    batch = Batch(data, torch.arange(0, len(z), 2))
    together = LOSS(StackedHeads(heads[0].shape, stacked), z[::2], batch)
    for head, value, scale in zip(heads, together, scales, strict=True):
        alone = LOSS(head, z[::2], batch)
        assert_near(value, alone, scale)
        ours = torch.autograd.grad(value, head.class_weight, retain_graph=True)[0]
        assert_near(ours, gradients(alone, head)[0], scale)


def test_a_sum_whose_products_all_underflow_is_exact_and_an_empty_one_is_not_nan():
    a = torch.tensor([[0.0, -2000], [0, -1]], requires_grad=True)
    b = torch.tensor([[-2000.0, 1], [-math.inf, -math.inf]])
    found = log_product(a, b)
    assert found[0, 0].item() == pytest.approx(-2000 + math.log(1 + math.e), abs=1e-9)
    assert found[:, 1].tolist() == [-math.inf] * 2
    found.logsumexp(1).sum().backward()
    assert a.grad.flatten().tolist() == pytest.approx(
        [1 / (1 + math.e), 1 / (1 + 1 / math.e), 0, 1]
    )


def test_autocast_does_not_round_the_product():
    a, b = 30 * torch.randn(2, 9, 7, generator=torch.manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        found = log_product(a, b)
    assert found.equal(log_product(a, b))


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.values = max(self.values, result.numel() if torch.is_tensor(result) else 0)
        return result


def test_no_tensor_has_a_value_for_each_row_and_group():
    head, z, data = problem(scale=10)
    with LargestTensor() as largest:
        LOSS(head, z, Batch(data, slice(None))).backward()
        with torch.no_grad():
            LOSS.finish(head, data, [(z, torch.ones(len(z)))])
            head.log_probabilities(z)
    assert largest.values == len(z) * CLASSES
