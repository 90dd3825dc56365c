from dataclasses import replace

import pytest
import torch

from cgsweep.cache.cache import Cache
from cgsweep.stages.stage import BuildContext
from cgsweep.training.checkpoints import STATE
from cgsweep.training.gradients import GradientAccumulator
from cgsweep.training.labels import Labels
from cgsweep.training.validation import DivergedError
from tests.stages.tasks import plan, same, scores, weights

SHORT = {"steps": 12, "batch_size": 16, "validate_every": 4, "lr": 3e-3, "lp_iterations": 10}


class Stopped(Exception):
    pass


def interrupt(cache, stage, after):
    def progress(what, done, total):
        if (what, done) == ("Fine-tuning", after):
            raise Stopped

    with pytest.raises(Stopped):
        BuildContext(cache, progress=progress).get(stage)


def finish(cache, stage):
    """The context, the steps that it trained and the steps that it reported."""
    trained, reported = [], []
    context = BuildContext(
        cache,
        progress=lambda what, done, total: trained.append(done) if what == "Fine-tuning" else None,
        report=lambda point: reported.append(point.step) if point.scores else None,
    )
    context.get(stage)
    return context, trained, reported


@pytest.mark.parametrize(
    ("task", "method", "params"),
    [
        ("cnn_task", "ft", {"batchnorm": "live", "augmentation": "crop_flip", "learn_scale": True}),
        ("cnn_task", "group-dro", {"eta": 0.5, "optimizer": "sgd", "micro_batch": 6}),
        ("cnn_task", "crm", {"sampling": "group", "checkpoint": "best"}),
        ("cnn_task", "mixup", {"micro_batch": 6}),
        ("text_task", "cfa", {"warmup": 0.2, "clip": 1}),
    ],
)
def test_a_continued_finetune_equals_an_unbroken_one(
    context, tmp_path, request, task, method, params
):
    stage = plan(method, request.getfixturevalue(task), **SHORT, **params)
    cache = Cache(tmp_path / "broken")
    interrupt(cache, stage, after=7)
    torch.manual_seed(99)
    resumed, trained, reported = finish(cache, stage)
    assert trained == list(range(5, 13))
    assert reported == [0, 3, 4, 6, 8, 12]
    assert resumed.get(stage).result == context.get(stage).result
    assert same(weights(resumed, stage), weights(context, stage))
    assert not cache.checkpoints(stage.key).exists()


def test_a_truncated_checkpoint_starts_over(context, tmp_path, cnn_task):
    stage, cache = plan("ft", cnn_task, **SHORT), Cache(tmp_path / "broken")
    interrupt(cache, stage, after=7)
    state = cache.checkpoints(stage.key) / STATE
    state.write_bytes(state.read_bytes()[:-100])
    resumed, trained, _ = finish(cache, stage)
    assert trained == list(range(1, 13))
    assert same(weights(resumed, stage), weights(context, stage))


def test_a_pruned_trial_is_pruned_again_without_training(context, cnn_task):
    def prune(point):
        if point.rung == 1:
            raise Stopped(point.fraction)

    stage, steps = plan("ft", cnn_task, **SHORT), []
    with pytest.raises(Stopped, match=r"0\.5"):
        replace(context, report=prune).get(stage)
    with pytest.raises(Stopped, match=r"0\.5"):
        replace(context, report=prune, progress=lambda *step: steps.append(step)).get(stage)
    assert steps == []


def script_scores(monkeypatch, task, values):
    """Step 0 scores best of all, and must never be kept."""
    remaining = iter([1.0, *values])
    monkeypatch.setattr(Labels, "score", lambda *_: {task.objective: next(remaining)})


@pytest.mark.parametrize("interrupted", [False, True])
def test_checkpoint_best_keeps_the_validation_peak(context, cnn_task, monkeypatch, interrupted):
    # At a constant rate, a shorter run is a prefix of a longer one.
    common = {"batch_size": 16, "lr": 3e-3, "schedule": "constant", "validate_every": 2}
    at_peak = weights(context, plan("ft", cnn_task, steps=4, **common))
    stage = plan("ft", cnn_task, steps=8, checkpoint="best", **common)
    script_scores(monkeypatch, cnn_task, [0.5, 0.9, 0.9, 0.7, 0.9])
    if interrupted:
        interrupt(context.cache, stage, after=7)
    assert same(weights(context, stage), at_peak)
    assert scores(context, stage) == {cnn_task.objective: 0.9}

    script_scores(monkeypatch, cnn_task, [0.5, 0.9, 0.9, 0.7])
    last = plan("ft", cnn_task, steps=8, **common)
    assert scores(context, last) == {cnn_task.objective: 0.7}
    assert not same(weights(context, last), at_peak)


def test_a_probe_keeps_its_validation_peak(context, vector_task, monkeypatch):
    common = {"lp_schedule": "constant", "validate_every": 5}
    at_peak = weights(context, plan("lp", vector_task, lp_iterations=10, **common))
    script_scores(monkeypatch, vector_task, [0.5, 0.9, 0.7, 0.9])
    stage = plan("lp", vector_task, lp_iterations=15, checkpoint="best", **common)
    assert same(weights(context, stage), at_peak)
    assert scores(context, stage) == {vector_task.objective: 0.9}


@pytest.mark.parametrize(
    ("option", "values", "name"),
    [
        ("batchnorm", ("fixed", "live"), "encoder.network.bn1.running_mean"),
        ("learn_scale", (False, True), "head.log_scale"),
        ("train_head", (False, True), "head.class_weight"),
    ],
)
def test_an_option_decides_whether_a_tensor_moves(context, cnn_task, option, values, name):
    stages = [plan("ft", cnn_task, steps=2, **{option: value}) for value in values]
    start = weights(context, stages[0].start)[name]
    assert [weights(context, stage)[name].equal(start) for stage in stages] == [True, False]


def test_training_leaves_the_callers_random_state_alone(context, cnn_task):
    before = torch.get_rng_state()
    context.get(plan("ft", cnn_task, steps=2))
    assert torch.get_rng_state().equal(before)


def test_divergence_is_an_error_and_is_not_cached(context, cnn_task):
    stage = plan("ft", cnn_task, steps=8, lr=1e30, optimizer="sgd", normalize_features=False)
    with pytest.raises(DivergedError):
        context.get(stage)
    assert context.cache.find(stage.key) is None


def test_running_out_of_memory_shrinks_the_micro_batch_and_changes_no_gradient(
    context, tmp_path, cnn_task, monkeypatch
):
    stage = plan("ft", cnn_task, steps=3, batch_size=16, optimizer="sgd", lr=0.01)
    expected = weights(BuildContext(Cache(tmp_path / "roomy")), stage)
    encode, passed = GradientAccumulator._encode, []

    def cramped(self, inputs):
        # It also fails once in the middle of a batch, when some gradient has been added up.
        if len(inputs) > 8 or (len(passed) == 1 and len(inputs) > 4):
            raise torch.OutOfMemoryError
        passed.append(len(inputs))
        return encode(self, inputs)

    monkeypatch.setattr(GradientAccumulator, "_encode", cramped)
    torch.testing.assert_close(weights(context, stage), expected, atol=1e-5, rtol=0)
    assert passed[0] > 4 >= passed[-1]


def test_a_retry_updates_group_dros_weights_and_batchnorm_once(
    context, tmp_path, cnn_task, monkeypatch
):
    rows = len(cnn_task.labels.train)
    params = {"steps": 3, "batch_size": rows, "optimizer": "sgd", "eta": 2, "batchnorm": "live"}
    roomy = plan("group-dro", cnn_task, micro_batch=rows // 2, lr=0.05, **params)
    expected = weights(BuildContext(Cache(tmp_path / "roomy")), roomy)
    encode = GradientAccumulator._encode

    def run_out(gradient):
        raise torch.OutOfMemoryError

    def cramped(self, inputs):
        # Memory runs out in the backward pass, after the loss has updated its weights.
        features = encode(self, inputs)
        if len(inputs) == rows:
            features.register_hook(run_out)
        return features

    monkeypatch.setattr(GradientAccumulator, "_encode", cramped)
    stage = plan("group-dro", cnn_task, lr=0.05, **params)
    torch.testing.assert_close(weights(context, stage), expected, atol=1e-6, rtol=0)
