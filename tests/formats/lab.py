"""The contents of lab.tar.xz: a folder with `data/` and a `workspace/` that a release has used.

The generator runs these functions on the release, and the tests run them on today's code. They
use the public API and the stored formats only, so that renaming internals cannot break them.
"""

import json
import tarfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from safetensors.numpy import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

from cgsweep.extend import ImageArrays

_IMAGES = {
    "dataset": "data/images",
    "backbone": "timm:./data/cnn@layer1",
    "holdout": ["art:bird", "photo:cat", "sketch:dog"],
    "executor": "inline",
}
# Adam divides by the gradient's size, and a larger eps keeps it from amplifying rounding errors.
_TUNING = {"lp_iterations": 8, "lr": 3e-3, "eps": 1e-3, "batch_size": 16, "batchnorm": "fixed"}
FINISHED = _IMAGES | {
    "name": "finished",
    "method": "cfa",
    "space": {"lambda_ortho": [1, 10, 100]},
    "set": _TUNING | {"steps": 4, "stage1": "two_step", "logit_scale": 10},
    "sampler": "grid",
    "pruner": "none",
    "trials": 3,
    "seeds": 1,
}
# GroupDRO carries its group weights from step to step, so its checkpoint holds them too.
INTERRUPTED = _IMAGES | {
    "name": "interrupted",
    "method": "group-dro",
    "set": _TUNING | {"steps": 12, "validate_every": 3, "probed_start": True, "eta": 0.5},
    "trials": 4,
    "keep": 4,
    "seeds": 0,
    "blend": False,
}
PLUGGED_IN = {
    "name": "plugged-in",
    "method": "even",
    "dataset": "traps",
    "backbone": _IMAGES["backbone"],
    "set": _TUNING | {"steps": 4},
    "trials": 2,
    "seeds": 0,
    "blend": False,
    "executor": "inline",
}
PLUGIN_RUNS = ("even frozen", "even fine-tuned", "staged frozen", "staged fine-tuned", "smooth")
PLUGIN_INPUTS = ("files", "arrays", "texts", "pairs", "vectors")
SAMPLES = [f"data/images/{cell}/0.png" for cell in ("art/bird", "photo/dog", "sketch/fish")]


def unpack(folder: Path, destination: Path) -> Path:
    with tarfile.open(folder / "lab.tar.xz") as archive:
        archive.extractall(destination, filter="data")
    return destination


def records(workspace) -> dict[str, dict]:
    """Return what the workspace says of each sweep and comparison, less the absolute paths."""
    found = {}
    for status in (*workspace.sweeps(), *workspace.comparisons()):
        found[status.id] = {"status": status.model_dump(mode="json")}
    for sweep in workspace.sweeps():
        record = found[sweep.id]
        record["trials"] = [trial.model_dump(mode="json") for trial in workspace.trials(sweep.id)]
        record["logs"] = workspace.logs(sweep.id)
        if sweep.state == "finished":
            paths = {"model_path", "tracking_uri"}
            record["best"] = workspace.best(sweep.id).model_dump(mode="json", exclude=paths)
    return found


def cache_entries(home: Path) -> dict[str, dict]:
    """Return the manifest of each cache entry, by key."""
    paths = sorted(home.glob("cache/entries/*/manifest.json"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


def cached_head(home: Path, key: str) -> list[list[float]]:
    return load_file(home / "cache/entries" / key / "head.safetensors")["class_weight"].tolist()


@contextmanager
def fine_tune_steps(stop_after: int | None = None):
    """Count the steps of each fine-tune. With `stop_after`, press Ctrl-C after so many in all."""
    steps = Counter()

    def count(optimizer, *_):
        if any(p.ndim == 4 for group in optimizer.param_groups for p in group["params"]):
            if steps.total() == stop_after:
                raise KeyboardInterrupt
            steps[optimizer] += 1

    with register_optimizer_step_pre_hook(count):
        yield steps


def plugin_probabilities(workspace, run: str) -> list[list[float]]:
    """Train one of the plug-in's methods at a fixed setting, and predict the samples."""
    method, _, mode = run.partition(" ")
    tuning = _TUNING | {"steps": 4} if mode == "fine-tuned" else {}
    fixed = tuning | {"lp_iterations": 8, "logit_scale": 10}
    changes = {"method": method, "frozen": not tuning, "set": fixed, "trials": 1, "name": None}
    sweep = workspace.launch(PLUGGED_IN | changes)
    assert sweep.state == "finished", sweep.error
    return workspace.model(sweep.id).probabilities(SAMPLES).tolist()


def plugin_data(kind: str, run_command) -> dict:
    found = run_command("data", "check", "traps", "--data", f"kind={kind}", "--json")
    return {name: found[name] for name in ("rows", "classes", "domains", "fingerprint", "unseen")}


def feature_part_keys(workspace, method: type) -> list[str]:
    """Return the keys of a large data set's feature parts, which only a sweep on Ray builds."""
    with patch.object(method, "plan", autospec=True, side_effect=method.plan) as plan:
        workspace.preview(PLUGGED_IN | {"name": None, "frozen": True, "set": {"lp_iterations": 1}})
    task = plan.call_args.args[1]
    large = replace(task, inputs=ImageArrays(np.zeros((20_000, 1, 1, 3), np.uint8)))
    return [part.key for part in large.features.parts()]
