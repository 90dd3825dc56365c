"""Small sweeps of a pretrained ResNet-18 on real images, their export, and the benchmark."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from cgsweep import load_model
from tests.gpu import KIT_IMAGES, KIT_MODEL, MODEL, ROOT
from tests.gpu.device import DEVICE, REHEARSAL, needs_gpu

pytestmark = [needs_gpu, pytest.mark.slow]

BACKBONE = f"timm:{KIT_MODEL if KIT_MODEL.exists() else MODEL}"
DIGITS = {"dataset": "digits", "backbone": f"{BACKBONE}@layer2", "image_size": 32}
PHOTOGRAPHS = {"dataset": KIT_IMAGES, "backbone": BACKBONE, "image_size": 48 if REHEARSAL else 128}


@pytest.fixture
def offline():
    """Override the fixture of that name: without a kit, the weights come from the hub."""


def launch(workspace, record, method, **options):
    """Run an inline sweep on the device under test, and return its id and its test scores."""
    size = {"trials": 1, "seeds": 0} if REHEARSAL else {"trials": 4, "seeds": 2}
    fixed = {"lp_iterations": 200} | ({"steps": 12} if REHEARSAL else {"epochs": 2})
    spec = {"method": method, "executor": "inline", "set": fixed}
    allocations = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    started = time.monotonic()
    sweep = workspace.launch(spec | size | options)
    assert sweep.state == "finished", sweep.error
    assert [trial.error for trial in workspace.trials(sweep.id) if trial.error] == []
    if not REHEARSAL:
        assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocations
    usages = [trial.usage for trial in workspace.trials(sweep.id) if not trial.cached]
    name = "cpu" if REHEARSAL else torch.cuda.get_device_name()
    assert {usage.device for usage in usages} == {name}
    last = usages[-1]
    record(
        "The last trial's usage",
        f"{last.precision}, {last.rows_per_second:,.0f} rows/s, "
        f"waiting {last.data_wait_share:.0%}, {last.peak_memory_bytes / 1e6:,.0f} MB",
    )

    scores = {name: score.mean for name, score in workspace.best(sweep.id).test.items()}
    record(
        f"Sweep of {method} on {Path(options['dataset']).name}",
        f"{time.monotonic() - started:.0f} s with --trials {size['trials']}, test accuracy "
        f"{scores['id_test/accuracy']:.1%} ID and {scores['ood_test/accuracy']:.1%} OOD",
    )
    return sweep.id, scores


def check_export(workspace, cli, record, id, folder):
    """The exported model earns the recorded accuracy, and predicts alike on both devices."""
    assert cli("export", id, folder).code == 0
    rows = workspace.rows(id, "test")
    inputs, model = list(rows.iloc[:, 0]), load_model(folder, str(DEVICE))
    found = model.probabilities(inputs)
    accuracy = np.mean(np.array(model.classes)[found.argmax(1)] == rows["label"].to_numpy())
    assert accuracy == pytest.approx(workspace.best(id).model.metrics["test/accuracy"], abs=0.01)
    # Validation ran in 16 bits, and the model now runs in float32.
    rows = workspace.rows(id, "val")
    labels = [each.label for each in model.predict(list(rows.iloc[:, 0]))]
    gap = (rows["label"] == labels).mean() - workspace.best(id).model.metrics["val/accuracy"]
    record("Export, validation accuracy less the recorded one", f"{gap:+.4f}")
    assert abs(gap) < 0.02
    difference = np.abs(found - load_model(folder, "cpu").probabilities(inputs)).max()
    record("Export, largest difference from the CPU's probabilities", f"{difference:.4f}")
    assert difference < 0.05


def test_a_sweep_on_digits(workspace, cli, record, tmp_path):
    id, scores = launch(workspace, record, "cfa", **DIGITS)
    assert min(scores["id_test/accuracy"], scores["ood_test/accuracy"]) > 0.6  # Chance is 0.1.
    check_export(workspace, cli, record, id, tmp_path / "model")
    assert f"{100 * scores['ood_test/accuracy']:.1f}" in cli("report", id).out


@pytest.mark.skipif(not KIT_IMAGES.exists(), reason="the GPU kit was made without --images")
def test_a_sweep_on_the_kits_images(workspace, cli, record, tmp_path):
    id, scores = launch(workspace, record, "crm", holdout=["0.2"], **PHOTOGRAPHS)
    chance = 1 / len({cell.name for cell in KIT_IMAGES.glob("*/*")})
    assert scores["id_test/accuracy"] > chance + 0.2
    check_export(workspace, cli, record, id, tmp_path / "model")


def test_the_benchmark(record):
    small = ["--model=vit_tiny_patch16_224", "--batch=2", "--steps=16", "--no-compile"]
    command = [sys.executable, "-m", "benchmarks.gpu", f"--device={DEVICE}"]
    command += small if REHEARSAL else ["--steps=30"]
    # The tests run on one thread, but feeding a GPU with images takes every core.
    variables = dict(os.environ)
    if not REHEARSAL:
        variables.pop("OMP_NUM_THREADS", None)
    printed = subprocess.check_output(command, cwd=ROOT, env=variables, text=True)
    record(f"python {' '.join(command[1:])}", printed.strip())
    assert "images/s" in printed and "ms a step" in printed
