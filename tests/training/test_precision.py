"""bf16 and fp16, through torch's own autocast and scaler, which also run on a CPU."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from cgsweep.backbones.encoder import Encoder
from cgsweep.cache.cache import Cache
from cgsweep.stages.stage import BuildContext
from cgsweep.training.compute import precision
from cgsweep.training.compute.precision import Precision
from cgsweep.training.gradients import GradientAccumulator
from tests.stages.tasks import load, log_probabilities, plan, same, scores, task_of, weights
from tests.training.test_finetune import finish, interrupt

HALVES = [pytest.param(torch.bfloat16, id="bf16"), pytest.param(torch.float16, id="fp16")]
# Unlike AdamW's, the steps of SGD show a gradient of the wrong size.
SGD = {"steps": 3, "batch_size": 16, "optimizer": "sgd", "lr": 0.003, "lp_iterations": 5}


@pytest.fixture
def use(monkeypatch):
    """Return a function that makes the CPU train in a type, as a card does in its own."""
    return lambda dtype: monkeypatch.setattr(precision, "half_dtype", lambda device: dtype)


def change(context, stage):
    """Return what a fine-tune added to all its weights, as one vector."""
    start, end = weights(context, stage.start), weights(context, stage)
    return torch.cat([(end[name] - start[name]).flatten() for name in end])


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [
        ((9, 0), torch.bfloat16),
        ((8, 0), torch.bfloat16),
        ((7, 5), torch.float16),
        ((7, 0), torch.float16),
        ((6, 1), torch.float32),
    ],
)
def test_each_card_gets_its_fastest_type(monkeypatch, capability, dtype):
    card = SimpleNamespace(major=capability[0], minor=capability[1])
    # torch's own is_bf16_supported runs, on a card that can emulate bf16.
    for name, value in {
        "is_available": True,
        "current_device": 0,
        "device": nullcontext(),
        "get_device_properties": card,
        "_check_bf16_tensor_supported": True,
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert torch.cuda.is_bf16_supported()
    assert precision.half_dtype(torch.device("cuda")) == dtype


@pytest.mark.parametrize("dtype", HALVES)
def test_validation_has_the_precision_of_training_and_predictions_have_float32(
    context, cnn_task, use, dtype
):
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, output.dtype))

    use(dtype)
    stage = plan("ft", cnn_task, wise_alpha=0.5, **SGD)
    context.get(cnn_task.features)
    with register_module_forward_hook(note):
        tuned = weights(context, stage)
        assert seen == {(True, dtype), (False, dtype)}
        seen.clear()
        log_probabilities(context, stage)
        context.cache.remove(cnn_task.features.key)
        context.get(cnn_task.features)
        assert seen == {(False, torch.float32)}
    assert {each.dtype for each in tuned.values()} == {torch.float32, torch.int64}
    assert context.meter.usage.precision == precision.NAMES[dtype]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HALVES)
def test_the_winner_in_half_precision_is_the_winner_in_float32(
    context, cnn_task, scratch, use, dtype
):
    task = task_of(load("digits", scratch), f"{cnn_task.backbone.name}@layer2")
    common = {"steps": 40, "batch_size": 32, "batchnorm": "live", "lp_iterations": 5}
    stages = [plan("ft", task, lr=lr, **common) for lr in (3e-3, 1e-2, 2e-2, 4e-2)]
    use(dtype)
    recorded = np.array([scores(context, each)["val/accuracy"] for each in stages])
    rows = task.labels.validation
    exact = np.array([(x.predict(context, rows.rows)[0] == rows.labels).mean() for x in stages])
    assert len(rows) > 100 and np.ptp(exact) > 0.05
    assert recorded.argmax() == exact.argmax()
    assert np.abs(recorded - exact).max() < 0.01


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("ft", {}),
        ("ft", {"micro_batch": 6}),
        ("ft", {"micro_batch": 6, "clip": 0.1}),
        ("ft", {"clip": 1000}),
        ("group-dro", {"micro_batch": 6, "eta": 0.5}),
    ],
)
def test_fp16_takes_the_steps_of_float32(context, tmp_path, clip_task, use, method, params):
    stage = plan(method, clip_task, **SGD, **params)
    expected = change(BuildContext(Cache(tmp_path / "float32")), stage)
    use(torch.float16)
    assert 0 < (change(context, stage) - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("method", ["ft", "group-dro"])
def test_fp16_goes_on_after_running_out_of_memory(
    context, tmp_path, clip_task, use, monkeypatch, method
):
    stage = plan(method, clip_task, micro_batch=8, clip=1000, **SGD)
    expected = change(BuildContext(Cache(tmp_path / "float32")), stage)
    encode, backward_passes = GradientAccumulator._encode, []

    def run_out(gradient):
        backward_passes.append(len(gradient))
        if len(backward_passes) == 2:  # The first pass has left its scaled gradients.
            raise torch.OutOfMemoryError

    def cramped(self, inputs):
        features = encode(self, inputs)
        features.register_hook(run_out)
        return features

    monkeypatch.setattr(GradientAccumulator, "_encode", cramped)
    use(torch.float16)
    assert (change(context, stage) - expected).norm() < 0.02 * expected.norm()
    assert backward_passes[0] > 4 >= backward_passes[-1]


def test_the_scaler_saves_gradients_that_fp16_would_round_to_zero(
    context, tmp_path, clip_task, use, monkeypatch
):
    stage = plan("ft", clip_task, **SGD | {"logit_scale": 1e-4, "lr": 1e3, "train_head": False})
    expected = change(BuildContext(Cache(tmp_path / "float32")), stage)
    use(torch.float16)
    scaled = change(context, stage)
    monkeypatch.setattr(precision, "INITIAL_SCALE", 1.0)
    unscaled = change(BuildContext(Cache(tmp_path / "unscaled")), stage)
    assert (scaled - expected).norm() < 0.02 * expected.norm() < (unscaled - expected).norm()


@pytest.mark.parametrize("params", [{"optimizer": "adamw", "clip": 1}, {"optimizer": "sgd"}])
def test_a_step_that_overflows_changes_nothing(context, clip_task, use, monkeypatch, params):
    use(torch.float16)
    monkeypatch.setattr(precision, "INITIAL_SCALE", 2.0**40)
    assert not change(context, plan("ft", clip_task, **SGD | params)).any()


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_checkpoint_holds_the_scaler(context, tmp_path, clip_task, use, monkeypatch, optimizer):
    # The scale falls in the first steps, and then keeps rising until it overflows again.
    monkeypatch.setattr(precision, "INITIAL_SCALE", 2.0**17)
    monkeypatch.setattr(precision, "GROWTH_STEPS", 2)
    use(torch.float16)
    stage = plan("ft", clip_task, **SGD | {"steps": 12, "optimizer": optimizer}, validate_every=7)

    def continued(name):
        cache = Cache(tmp_path / name)
        interrupt(cache, stage, after=9)
        resumed, trained, _ = finish(cache, stage)
        assert trained[0] == 8
        return weights(resumed, stage)

    assert same(continued("whole"), weights(context, stage))
    monkeypatch.setattr(Precision, "load_state", lambda *_: None)
    assert not same(continued("forgetful"), weights(context, stage))


@pytest.mark.parametrize("order", [1, -1])
def test_a_checkpoint_continues_on_a_card_with_another_type(
    context, tmp_path, clip_task, use, order
):
    stage = plan("ft", clip_task, **SGD | {"steps": 4}, validate_every=2)
    expected = change(BuildContext(Cache(tmp_path / "float32")), stage)
    first, second = (torch.float16, torch.bfloat16)[::order]
    use(first)
    interrupt(context.cache, stage, after=3)
    use(second)
    assert finish(context.cache, stage)[1] == [3, 4]
    assert (change(context, stage) - expected).norm() < 0.1 * expected.norm()


def test_an_encoder_beyond_the_range_of_fp16_trains_in_float32(
    context, tmp_path, clip_task, use, monkeypatch
):
    forward = Encoder.forward
    large = 1e6 * torch.eye(clip_task.backbone.width)
    monkeypatch.setattr(Encoder, "forward", lambda *args: (forward(*args) @ large).float())
    stage = plan("ft", clip_task, **SGD)
    expected = weights(BuildContext(Cache(tmp_path / "float32")), stage)
    use(torch.float16)
    assert same(weights(context, stage), expected)
    assert context.meter.usage.precision == "fp32"
