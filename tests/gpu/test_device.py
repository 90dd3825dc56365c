"""The check of the GPU, the copies to it, its meter, and compiling."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from cgsweep.training.compute.meter import Meter
from cgsweep.training.compute.transfers import prefetch
from cgsweep.training.devices import check_gpu, count_gpus
from tests.gpu import ROOT
from tests.gpu.device import DEVICE, REHEARSAL, needs_gpu
from tests.gpu.test_methods import TOLERANCE, logits, relative_error, short_plan

pytestmark = needs_gpu
needs_cuda = pytest.mark.skipif(REHEARSAL, reason="no CPU can stand in for this part of a GPU")


def keep_busy():
    """Queue some milliseconds of work."""
    matrix = torch.ones(64 if REHEARSAL else 4096, device=DEVICE).diag()
    for _ in range(10):
        matrix = matrix @ matrix


@needs_cuda
def test_the_gpu_passes_its_check(record):
    record("GPUs", f"{count_gpus()} × {check_gpu()}")
    assert count_gpus() == torch.cuda.device_count()
    assert check_gpu().startswith(f"{torch.cuda.get_device_name()}, driver ")


def test_a_gpu_that_torch_cannot_see_is_refused():
    program = "from cgsweep.training.devices import training_device; training_device(gpu=True)"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ran = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, env=hidden, capture_output=True, text=True
    )
    assert "UnusableGpuError" in ran.stderr and "driver" in ran.stderr


def test_batches_that_are_copied_while_the_gpu_is_busy_arrive_whole():
    seen = []
    for value in range(20):
        batch = prefetch(torch.full((2**24,), value, dtype=torch.uint8), DEVICE)
        seen.append(torch.stack(batch.aminmax()))
        keep_busy()  # The next copies start before the batch is read again.
        seen.append(torch.stack(batch.aminmax()))
    assert torch.cat(seen).tolist() == np.arange(20).repeat(4).tolist()


@needs_cuda
@pytest.mark.parametrize("method", ["cfa", "crm", "group-dro", "mixup"])
def test_a_step_never_waits_for_the_gpu(gpu, clip_task, method):
    def progress(what, done, total):
        # Of 100 steps, the loss is read at every tenth.
        watched = what == "Fine-tuning" and 11 <= done < 19
        torch.cuda.set_sync_debug_mode("error" if watched else "default")

    params = {"steps": 100, "validate_every": 100, "micro_batch": 6, "clip": 1}
    stage = short_plan(method, clip_task, augmentation="crop_flip", **params)
    try:
        replace(gpu, progress=progress).get(stage)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_cuda
def test_a_wait_counts_only_while_the_gpu_is_idle(record):
    def share(busy):
        meter = Meter()
        with meter.training(DEVICE, "fp32"):
            if busy:
                torch.cuda._sleep(2 * 10**9)  # In cycles: about a second.
            with meter.waiting():
                time.sleep(0.3)
            torch.cuda.synchronize()
        return meter.usage.data_wait_share

    keep_busy()
    torch.cuda.synchronize()
    idle, busy = share(busy=False), share(busy=True)
    record("Share of waiting for data", f"{idle:.2f} when idle, {busy:.2f} when busy")
    assert idle > 0.8 and busy < 0.1


@pytest.mark.slow
def test_a_compiled_encoder_agrees_with_the_cpu_and_is_reused(context, gpu, clip_task, record):
    gpu, errors = replace(gpu, compile=True), []
    trials = {"default": {}, "fail_on_recompile": {"batch_size": 24, "micro_batch": 7}}
    for stance, changes in trials.items():
        with torch.compiler.set_stance(stance):
            found = logits(gpu, short_plan("group-dro", clip_task, **changes))
        errors.append(relative_error(found, context, "group-dro", clip_task, "lr", **changes))
    record("Compiled, error against the CPU", ", ".join(f"{error:.3f}" for error in errors))
    assert max(errors) < TOLERANCE["lr"]
