"""What goes into one step: its rows, its pixels, its gradient and its learning rate."""

import copy
from itertools import islice

import numpy as np
import pytest
import torch
from torch import nn

from cgsweep.training.batches import Batch, TrainingSet
from cgsweep.training.gradients import GradientAccumulator
from cgsweep.training.loss import with_total
from cgsweep.training.schedule import Schedule, ScheduledOptimizer
from cgsweep.training.trainables import augment
from tests.stages.tasks import labels_of, plan

CPU = torch.device("cpu")


def gradients(context, stage, run, training=False):
    """Of one batch of 23 rows, which no micro-batch divides, and then the encoder's buffers."""
    head, encoder = stage.start.head(context), stage.start.encoder(context)
    data = stage.validator(context).data
    index = next(data.order(len(data), "shuffle", 0))[:23]
    (inputs,) = stage.features.reader(context, encoder).batches([stage.labels.train.rows[index]])
    torch.manual_seed(0)
    run(encoder.train(training), head, inputs, Batch(data, torch.from_numpy(index)))
    parameters = [*encoder.parameters(), *head.parameters()]
    found = [each.grad.flatten() for each in parameters if each.grad is not None]
    return torch.cat(found), list(encoder.buffers())


def accumulated(stage, size):
    return lambda encoder, head, *batch: GradientAccumulator(encoder, head, stage.loss, size)(
        *batch
    )


def at_once(stage, parts=1):
    def run(encoder, head, inputs, batch):
        features = torch.cat([encoder(part) for part in inputs.tensor_split(parts)])
        with_total(stage.loss(head, head.embed(features), batch))["loss"].backward()

    return run


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("ft", {}),
        ("cfa", {"lambda_finetune": 2, "domain_labels": 0.5}),
        ("crm", {}),
        ("group-dro", {"eta": 1}),
        ("irm", {"penalty_start": 0}),
        ("coral", {}),
        ("lc", {"prior_counts": "batch"}),
        ("sla", {"prior_counts": "train"}),
    ],
)
def test_accumulated_gradients_equal_a_large_batchs(context, cnn_task, method, params):
    stage = plan(method, cnn_task, probed_start=False, **params)
    expected, _ = gradients(context, stage, at_once(stage))
    found, _ = gradients(context, stage, accumulated(stage, 5))
    assert (found - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("task", ["text_task", "cnn_task"])
def test_a_second_pass_repeats_dropout_and_moves_batchnorm_once(context, request, task):
    stage = plan("group-dro", request.getfixturevalue(task), eta=1)
    expected, buffers = gradients(context, stage, at_once(stage, parts=3), training=True)
    found, found_buffers = gradients(context, stage, accumulated(stage, 8), training=True)
    assert (found - expected).norm() < 1e-4 * expected.norm()
    torch.testing.assert_close(found_buffers, buffers)


@pytest.fixture
def skewed():
    groups = np.repeat([0, 1, 2], [700, 200, 101])
    return TrainingSet(labels_of(groups // 2, groups % 2), CPU)


def test_an_epoch_holds_each_row_once_in_batches_of_like_size(skewed):
    batches = list(islice(skewed.order(100, "shuffle", 0), 22))
    first, second = np.concatenate(batches[:11]), np.concatenate(batches[11:])
    assert sorted(first) == sorted(second) == list(range(1001))
    assert not np.array_equal(first, second)
    assert {len(batch) for batch in batches} == {91}


@pytest.mark.parametrize(
    ("sampling", "shares"),
    [
        ("class", [0.5 * 7 / 9, 0.5 * 2 / 9, 0.5]),
        ("domain", [0.5 * 700 / 801, 0.5, 0.5 * 101 / 801]),
        ("group", [1 / 3] * 3),
    ],
)
def test_resampling_balances(skewed, sampling, shares):
    drawn = np.concatenate(list(islice(skewed.order(1001, sampling, 0), 30)))
    assert np.bincount(skewed.groups[drawn]) / len(drawn) == pytest.approx(shares, abs=0.01)


def test_row_weights_are_n_over_k_times_the_count(skewed):
    assert skewed.class_weights[[0, -1]].tolist() == pytest.approx([1001 / 1800, 1001 / 202])
    assert skewed.domain_weights[[0, 700]].tolist() == pytest.approx([1001 / 1602, 1001 / 400])


@pytest.mark.parametrize(
    ("decay", "factors"),
    [
        ("cosine", [0.5, 1, 1, 0.85355, 0.5, 0.14645]),
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("constant", [0.5, 1, 1, 1, 1, 1]),
    ],
)
def test_the_learning_rate_rises_and_falls(decay, factors):
    schedule = Schedule(steps=6, batch_size=1, lr=1, warmup=1 / 3, decay=decay)
    assert [schedule.lr_factor(step) for step in range(6)] == pytest.approx(factors, abs=1e-5)


def test_the_stepper_is_plain_adamw_that_clips_and_spares_biases():
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    twin = copy.deepcopy(layer).to(memory_format=torch.contiguous_format)
    settings = {"beta2": 0.98, "eps": 1e-2, "weight_decay": 0.2, "clip": 1, "decay": "constant"}
    stepper = ScheduledOptimizer(
        Schedule(steps=5, batch_size=1, lr=0.01, **settings), [(layer, 3.0)]
    )
    groups = [{"params": [twin.weight]}, {"params": [twin.bias], "weight_decay": 0}]
    plain = torch.optim.AdamW(groups, 0.03, (0.9, 0.98), 1e-2, 0.2)
    for step, images in enumerate(torch.randn(5, 2, 3, 5, 5)):
        for each in (layer, twin):
            each(images).square().sum().backward()
        stepper.step(step)
        nn.utils.clip_grad_norm_(twin.parameters(), 1)
        plain.step()
        plain.zero_grad()
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())


@pytest.mark.parametrize(("kind", "least", "flipped"), [("crop", 0.9, 0), ("crop_flip", 0.08, 0.5)])
def test_crops_keep_the_stated_share_of_the_image(kind, least, flipped):
    # Each pixel holds its own coordinates, so the slopes after cropping give the crop's sides.
    ys, xs = torch.meshgrid(torch.arange(16.0), torch.arange(16.0), indexing="ij")
    torch.manual_seed(0)
    crops = augment(torch.stack([xs, ys]).expand(1000, -1, -1, -1), kind)
    widths, heights = (crops[:, :, 12, 12] - crops[:, :, 3, 3]).T / 9
    areas = widths.abs() * heights
    assert [areas.min(), areas.max()] == pytest.approx([least, 1], abs=0.01)
    assert (widths < 0).float().mean() == pytest.approx(flipped, abs=0.05)
    assert (widths.abs() / heights).log().abs().max() < np.log(4 / 3) + 1e-3
