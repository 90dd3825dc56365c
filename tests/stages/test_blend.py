from dataclasses import replace

import pytest
import torch

from cgsweep.core.errors import InputError
from cgsweep.stages.blend import ModelSoup
from cgsweep.training.labels import Labels
from cgsweep.training.validation import predict
from tests.stages.tasks import log_probabilities, plan, scores, weights

QUICK = {"steps": 4, "lr": 3e-3, "lp_iterations": 10, "batchnorm": "live"}


def unit_weights(context, stage):
    found = weights(context, stage)
    found["head.class_weight"] = stage.head(context).class_rows().detach()
    found["head.attribute_weight"] = stage.head(context).attribute_rows().detach()
    return {name: value for name, value in found.items() if value.is_floating_point()}


@pytest.mark.parametrize(
    ("task", "method", "params", "other_end"),
    [
        ("clip_task", "ft", {"learn_scale": True}, "zero-shot"),
        ("clip_task", "lp-ft", {}, "probe"),
        ("clip_task", "cfa", {"wise_start": "zero_shot"}, "zero-shot"),
        ("cnn_task", "ft", {}, "probe"),
        ("cnn_task", "cfa", {}, "probe"),
        ("cnn_task", "crm", {"test_prior": "train"}, "probe"),
        ("text_task", "reweight-e", {}, "probe"),
    ],
)
def test_alpha_0_and_1_give_the_two_ends(context, request, task, method, params, other_end):
    task, params = request.getfixturevalue(task), QUICK | params
    if other_end == "probe":
        start = plan(method, replace(task, frozen=True), **params)
    else:
        start = plan("zero-shot", task, logit_scale=10)
    ends = [log_probabilities(context, each) for each in (start, plan(method, task, **params))]
    assert (ends[0] - ends[1]).abs().max() > 0.01
    for alpha, expected in enumerate(ends):
        blend = plan(method, task, wise_alpha=alpha, **params)
        torch.testing.assert_close(log_probabilities(context, blend), expected, atol=1e-4, rtol=0)


def test_a_blend_interpolates_unit_rows_and_no_integer(context, cnn_task):
    blend = plan("lp-ft", cnn_task, wise_alpha=0.25, learn_scale=True, **QUICK)
    start, end = unit_weights(context, blend.anchor), unit_weights(context, blend.tuned)
    found = weights(context, blend)
    for name in start:
        torch.testing.assert_close(found[name], 0.75 * start[name] + 0.25 * end[name])
    assert found["encoder.network.bn1.num_batches_tracked"] == 4


@pytest.mark.parametrize(
    ("values", "alpha"), [([0.1, 0.2, 0.9, 0.9, 0.3], 0.5), ([0.7, 0.7, 0.1, 0.7, 0.2], 1.0)]
)
def test_auto_picks_alpha_on_validation_without_training(
    context, cnn_task, monkeypatch, values, alpha
):
    expected = weights(context, plan("crm", cnn_task, wise_alpha=alpha, **QUICK))
    remaining = iter(values)
    monkeypatch.setattr(Labels, "score", lambda *_: {cnn_task.objective: next(remaining)})
    context.report = pytest.fail
    blend = plan("crm", cnn_task, wise_alpha="auto", **QUICK)
    assert context.get(blend).result["alpha"] == alpha
    torch.testing.assert_close(weights(context, blend), expected)


def test_a_zero_shot_anchor_needs_a_text_tower(cnn_task):
    with pytest.raises(InputError, match="wise_start=zero_shot needs"):
        plan("ft", cnn_task, wise_alpha=0.5, wise_start="zero_shot")


def soup_of(task, members):
    return ModelSoup(
        features=task.features, labels=task.labels, members=members, objective=task.objective
    )


def test_a_soup_is_the_mean_of_the_members_that_help(context, cnn_task, monkeypatch):
    members = [plan("lp-ft", cnn_task, **QUICK | {"lr": n * 1e-3}) for n in (1, 2, 3, 4)]
    members.insert(1, plan("lp-ft", cnn_task, head="free", **QUICK))
    parts = [unit_weights(context, member) for member in members]
    remaining = iter([2.0, 2.0, 3.0])  # Each is above the first member's real score.
    monkeypatch.setattr(Labels, "score", lambda *_: {cnn_task.objective: next(remaining)})
    soup = soup_of(cnn_task, members)
    assert context.get(soup).result == {"metrics": {cnn_task.objective: 3}, "members": [0, 2, 4]}
    found = weights(context, soup)
    for name in parts[0]:
        torch.testing.assert_close(found[name], sum(parts[n][name] for n in (0, 2, 4)) / 3)


@pytest.mark.parametrize("method", ["cfa", "crm"])
def test_a_soups_scores_are_those_of_its_saved_weights(context, text_task, method):
    members = [plan(method, text_task, **QUICK | {"steps": steps}) for steps in (1, 40, 20)]
    soup = soup_of(text_task, members)
    assert len(context.get(soup).result["members"]) > 1
    features = soup.stream(context)(text_task.labels.validation.rows)
    assert text_task.labels.score(predict(soup.head(context), features)[0]) == scores(context, soup)
