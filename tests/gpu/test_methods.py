"""Training on the GPU gives the CPU's result, up to rounding."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import product

import pytest
import torch
from torch.nn.modules.module import register_module_forward_hook

from cgsweep.backbones.encoder import Encoder
from cgsweep.cache.cache import Cache
from cgsweep.methods._base import METHODS
from cgsweep.stages.screen import Screen
from cgsweep.stages.stage import BuildContext
from cgsweep.stages.train import RowWeights
from cgsweep.training.compute import precision
from tests.gpu.device import DEVICE, REHEARSAL, gpu_arithmetic, needs_gpu
from tests.stages.tasks import log_probabilities, plan, task_of, weights

pytestmark = needs_gpu

# Training stops well short of convergence, where right and wrong runs would look alike.
SHORT = {"steps": 12, "batch_size": 16, "validate_every": 4, "lr": 3e-4}
SHORT |= {"lp_iterations": 20, "lp_lr": 0.01, "train_encoder": True}
PROBED = [name for name in METHODS.names() if "lp_lr" in METHODS.load(name).model_fields]
FINE_TUNED = [name for name in METHODS.names() if "lr" in METHODS.load(name).model_fields]
UNTRAINED = [name for name in METHODS.names() if name not in {*PROBED, *FINE_TUNED}]

# The largest error allowed, as a share of what training changed. Probes multiply in TF32, and
# encoders train in bf16. An absolute tolerance would pass a model that had not trained at all.
TOLERANCE = {"lp_lr": 0.02, "lr": 0.1}


def short_plan(method, task, **changes):
    fields = METHODS.load(method).model_fields
    return plan(method, task, **{k: v for k, v in SHORT.items() if k in fields} | changes)


def logits(context, stage):
    """Train the stage if it is not cached, and return its centred logits on the validation rows."""
    found = log_probabilities(context, stage).cpu()
    return found - found.mean(1, keepdim=True)


def gpu_logits(gpu, stage, dtype=None):
    # Rounding can change which rows JTT upweights, and so every batch. The CPU chooses for both.
    for ancestor in stage.lineage():
        if isinstance(ancestor, RowWeights):
            BuildContext(gpu.cache).get(ancestor)
    with gpu_arithmetic(dtype):
        return logits(gpu, stage)


def relative_error(found, context, method, task, rate, **changes):
    """Return the distance from the CPU's logits, over the distance that training moved them.

    `rate` names the learning rate of the training in question: lp_lr or lr.
    """
    expected = logits(context, short_plan(method, task, **changes))
    untrained = logits(context, short_plan(method, task, **changes | {rate: 1e-12}))
    return float((found - expected).norm() / (expected - untrained).norm())


@pytest.mark.parametrize("method", PROBED)
def test_a_frozen_method_agrees_with_the_cpu(context, gpu, cnn_task, record, method):
    task = replace(cnn_task, frozen=True)
    found = gpu_logits(gpu, short_plan(method, task))
    error = relative_error(found, context, method, task, "lp_lr")
    record(f"Frozen, error against the CPU (limit {TOLERANCE['lp_lr']})", f"{method} {error:.4f}")
    assert error < TOLERANCE["lp_lr"]


@pytest.mark.parametrize(
    ("method", "task"),
    [*((name, "cnn_task") for name in FINE_TUNED), ("cfa", "clip_task"), ("crm", "clip_task")],
)
def test_a_fine_tuned_method_agrees_with_the_cpu(context, gpu, request, record, method, task):
    name = method if task == "cnn_task" else f"{method} on CLIP"
    task = request.getfixturevalue(task)
    found = gpu_logits(gpu, short_plan(method, task))
    error = relative_error(found, context, method, task, "lr")
    record(f"Fine-tuned, error against the CPU (limit {TOLERANCE['lr']})", f"{name} {error:.3f}")
    assert error < TOLERANCE["lr"]


@pytest.mark.parametrize("task", ["cnn_task", "clip_task"])
@pytest.mark.parametrize("adapt", ["last:1", "lora"])
def test_an_adapted_fine_tune_agrees_with_the_cpu(context, gpu, request, record, adapt, task):
    name, task = f"{adapt} on {task.removesuffix('_task')}", request.getfixturevalue(task)
    if "batchnorm" in task.backbone.tags:
        # In a rehearsal, oneDNN's bf16 gradient is wrong for a strided adapter on a 1 × 1 map.
        task = task_of(request.getfixturevalue("images"), task.backbone.name, image_size=32)
    # With a fixed head, all that training changes comes from the adapted part.
    changes = {"adapt": adapt, "train_head": False}
    found = gpu_logits(gpu, short_plan("ft", task, **changes))
    error = relative_error(found, context, "ft", task, "lr", **changes)
    record(f"Fine-tuned, error against the CPU (limit {TOLERANCE['lr']})", f"{name} {error:.3f}")
    assert error < TOLERANCE["lr"]


@pytest.mark.parametrize("method", UNTRAINED)
def test_a_method_without_training_agrees_with_the_cpu(context, gpu, clip_task, record, method):
    stage = plan(method, clip_task)
    expected = logits(context, stage)
    error = float((gpu_logits(gpu, stage) - expected).norm() / expected.norm())
    record("Untrained, error against the CPU (limit 0.02)", f"{method} {error:.4f}")
    assert error < 0.02


@pytest.mark.parametrize("rate", TOLERANCE)
@pytest.mark.parametrize("mistake", ["another loss", "a lower rate"])
def test_the_tolerances_catch_a_wrong_result(context, gpu, cnn_task, record, rate, mistake):
    task = replace(cnn_task, frozen=rate == "lp_lr")
    if mistake == "another loss":
        wrong = short_plan("lc", task)
    else:
        wrong = short_plan("erm", task, **{rate: 0.7 * SHORT[rate]})
    error = relative_error(gpu_logits(gpu, wrong), context, "erm", task, rate)
    mode = "frozen" if task.frozen else "fine-tuned"
    record("Deliberate mistakes, which must exceed the limits", f"{mistake}, {mode} {error:.2f}")
    assert error > TOLERANCE[rate]


@pytest.mark.parametrize("method", ["lp", "cfa", "crm"])
def test_packs_and_lbfgs_agree_with_the_cpu(context, gpu, vector_task, method):
    probes = [plan(method, vector_task, lp_iterations=steps) for steps in (10, 20)]
    with gpu_arithmetic():
        gpu.get(Screen(probes=probes))
    # L-BFGS runs in full float32 on a GPU too: TF32 would derail its line search.
    for probe in [*probes, plan(method, vector_task, lp_iterations=3, lp_optimizer="lbfgs")]:
        found, expected = log_probabilities(gpu, probe), log_probabilities(context, probe)
        torch.testing.assert_close(found.exp().cpu(), expected.exp(), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("method", "task"),
    [
        *((name, "text_task") for name in FINE_TUNED),
        *product(["cfa", "crm", "group-dro", "lc"], ["cnn_task", "clip_task"]),
    ],
)
def test_a_model_from_the_gpu_predicts_alike_on_the_cpu(gpu, request, task, method):
    # Dropout and crops draw other numbers on a GPU, so both devices use the GPU's model.
    params = {"micro_batch": 6, "augmentation": "crop", "wise_alpha": "auto"}
    stage = short_plan(method, request.getfixturevalue(task), **params)
    with gpu_arithmetic():
        found = log_probabilities(gpu, stage).exp().cpu()
    expected = log_probabilities(BuildContext(gpu.cache), stage).exp()
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("method", "task", "params"),
    [
        ("cfa", "clip_task", {}),
        ("crm", "cnn_task", {"micro_batch": 6, "clip": 0.1}),
        ("group-dro", "clip_task", {"micro_batch": 6, "optimizer": "sgd", "lr": 0.003}),
    ],
)
def test_fp16_agrees_with_the_cpu(context, gpu, request, record, method, task, params):
    task = request.getfixturevalue(task)
    found = gpu_logits(gpu, short_plan(method, task, **params), torch.float16)
    error = relative_error(found, context, method, task, "lr", **params)
    record(f"fp16, error against the CPU (limit {TOLERANCE['lr']})", f"{method} {error:.3f}")
    assert error < TOLERANCE["lr"] and gpu.meter.usage.precision == "fp16"


def test_the_encoder_trains_and_validates_in_16_bits_and_keeps_float32_weights(gpu, cnn_task):
    half = torch.bfloat16 if REHEARSAL else precision.half_dtype(DEVICE)
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, output.dtype, output.device.type))

    stage = short_plan("ft", cnn_task)
    gpu.get(cnn_task.features)
    with register_module_forward_hook(note), gpu_arithmetic():
        tuned = weights(gpu, stage)
    assert seen == {(True, half, DEVICE.type), (False, half, DEVICE.type)}
    assert {each.dtype for each in tuned.values()} == {torch.float32, torch.int64}


def test_a_checkpoint_from_the_cpu_continues_on_the_gpu(context, gpu, cnn_task):
    class Interrupted(Exception):
        pass

    def interrupt(what, done, total):
        if (done, total) == (7, SHORT["steps"]):
            raise Interrupted

    stage, steps = short_plan("group-dro", cnn_task), []
    with pytest.raises(Interrupted):
        BuildContext(gpu.cache, progress=interrupt).get(stage)
    found = gpu_logits(replace(gpu, progress=lambda what, done, total: steps.append(done)), stage)
    assert steps == list(range(5, 13))
    assert relative_error(found, context, "group-dro", cnn_task, "lr") < TOLERANCE["lr"]


@contextmanager
def memory_for(rows):
    """Let a training pass fit only so many rows, and yield the sizes of the passes that fit.

    Each row takes a block of memory, and CUDA's allocator enforces the limit for this process.
    """
    block, passed = 2**28, []

    def take_memory(module, inputs, output):
        if not (isinstance(module, Encoder) and module.training):
            return
        if REHEARSAL and len(output) > rows:
            raise torch.OutOfMemoryError
        # The traceback keeps these blocks alive, so a retry must first let go of the exception.
        blocks = []
        for _ in range(len(output)):
            blocks.append(torch.empty(block, dtype=torch.uint8, device=DEVICE))
        passed.append(len(blocks))

    if not REHEARSAL:
        torch.cuda.empty_cache()
        limit = torch.cuda.memory_reserved() + rows * block
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        with register_module_forward_hook(take_memory):
            yield passed
    finally:
        if not REHEARSAL:
            torch.cuda.set_per_process_memory_fraction(1.0)
            torch.cuda.empty_cache()


@pytest.mark.parametrize(
    ("method", "params", "dtype"),
    [("ft", {}, None), ("ft", {}, torch.float16), ("group-dro", {"eta": 0.5}, None)],
)
def test_training_recovers_from_running_out_of_memory(
    context, tmp_path, cnn_task, record, method, params, dtype
):
    limited = BuildContext(Cache(tmp_path / "limited"), DEVICE)
    with memory_for(rows=6) as passed:
        found = gpu_logits(limited, short_plan(method, cnn_task, **params), dtype)
    error = relative_error(found, context, method, cnn_task, "lr", **params)
    record("Out of memory", f"{method} went on with {max(passed)} rows a pass, error {error:.3f}")
    assert max(passed) <= 6 < SHORT["batch_size"]
    assert error < TOLERANCE["lr"]
