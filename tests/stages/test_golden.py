"""Other output under an old key would be served from users' caches as if it were current.

When a case fails because its output changed, raise the `version` of the stage or loss that
changed. Then store the new keys with `CGSWEEP_UPDATE_GOLDEN=1 pytest tests/stages/test_golden.py`,
which never replaces the output stored under an unchanged key.
"""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from cgsweep.backbones.resolve import resolve
from cgsweep.data.inputs import ImageArrays
from cgsweep.methods._base import METHODS
from cgsweep.stages.task import Task
from cgsweep.training.labels import RowIndices
from tests import tiny
from tests.stages.tasks import labels_of, log_probabilities, plan

GOLDEN = Path(__file__).with_name("golden.json")
PROBE = {"lp_iterations": 8, "lp_batch_size": 16}
# Adam divides by the gradient's size, and a larger eps keeps it from amplifying rounding errors.
TUNE = PROBE | {"steps": 5, "batch_size": 12, "lr": 3e-3, "eps": 1e-3}
HEADS_ONLY = {"zero-shot", "lp", "additive-gaussian"}
CASES = {
    "zero-shot": ("zero-shot", {"logit_scale": 5}),
    "lp": ("lp", PROBE),
    **{name: (name, TUNE) for name in sorted(set(METHODS.names()) - HEADS_ONLY)},
    "additive-gaussian": ("additive-gaussian", {}),
    "crm solved": ("auto", {"lp_l2": 0.1}),
    "cfa joint": ("cfa", TUNE | {"stage1": "joint", "domain_labels": 0.5, "lambda_finetune": 1}),
    "cfa predicted domains": ("cfa", TUNE | {"domain_labels": "zero_shot"}),
    "lp-ft projected": ("lp-ft", TUNE | {"projection_rank": 2}),
    "ft augmented": ("ft", TUNE | {"augmentation": "crop_flip", "warmup": 0.4, "clip": 1}),
    "erm sgd": ("erm", TUNE | {"optimizer": "sgd", "head": "free", "weight_decay": 0.1}),
    "crm blended": ("crm", TUNE | {"wise_alpha": 0.5}),
}


def noise(count: int, salt: str) -> np.ndarray:
    """Bytes that are the same on every platform and in every release of every library."""
    return np.frombuffer(hashlib.shake_128(salt.encode()).digest(count), np.uint8)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("golden")
    name = tiny.open_clip_model(folder)
    path = folder / "open_clip_model.safetensors"
    fixed = {}
    for key, value in load_file(path).items():
        values = (noise(value.numel(), key).astype(np.float32) - 128) / 512
        is_gain = "ln_" in key and key.endswith("weight")
        fixed[key] = torch.from_numpy(values).view(value.shape) + is_gain
    save_file(fixed, path)

    inputs = ImageArrays(noise(30 * 6 * 8 * 3, "pixels").reshape(30, 6, 8, 3))
    groups = np.repeat(np.arange(6, dtype=np.int64), [8, 3, 0, 6, 9, 4])
    return Task(
        inputs=inputs,
        labels=labels_of(groups // 2, groups % 2),
        test_rows=RowIndices(np.arange(0)),
        backbone=resolve(name, None, inputs.read(0))[0],
        objective="val/accuracy",
        frozen=False,
        classes=("bird", "cat", "dog"),
        domains=("art", "photo"),
        class_prompts=(("a bird", "birds"), ("a cat", "cats"), ("a dog", "dogs")),
        domain_prompts=(("art",), ("photo",)),
    )


@pytest.mark.parametrize("case", CASES)
def test_keys_and_outputs_are_as_stored(context, task, case):
    method, params = CASES[case]
    stage = plan(method, task, **params)
    output = log_probabilities(context, stage).exp()[::10, :2].flatten().tolist()
    golden = json.loads(GOLDEN.read_text())
    if os.environ.get("CGSWEEP_UPDATE_GOLDEN") and golden.get(case, {}).get("key") != stage.key:
        golden[case] = {"key": stage.key, "output": [round(value, 6) for value in output]}
        lines = [f"{json.dumps(name)}: {json.dumps(golden[name])}" for name in sorted(golden)]
        GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert stage.key == golden[case]["key"], "The key moved, so users' caches would be rebuilt."
    assert output == pytest.approx(golden[case]["output"], abs=1e-4), "Raise a version."
