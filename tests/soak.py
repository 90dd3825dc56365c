"""Kills drivers at random moments, resumes them, and compares the end with an unbroken sweep's.

    python -m tests.soak [--kills 10] [--seed 0]

Each driver is a fork of one process that has imported the libraries, so a restart is cheap.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sqlite3
import tempfile
import threading
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests import tiny
from tests.sweep.outcomes import findings

# For each phase, the activities that belong to it and about how many seconds it takes.
PHASES = {
    "screen": (("Screening",), 0.5),
    "search": (("Searching", "Preparing", "Decoding", "Extracting"), 0.8),
    "select": (("WiSE-FT", "Averaging"), 0.15),
    "confirm": (("Repeating",), 0.3),
    "test and export": (("Testing", "Sampling", "Building", "Saving"), 0.1),
    "register": (("Registering",), 2.0),
}
_PRELOADED = ["cgsweep.sweep.driver", "cgsweep.sweep.preflight", "cgsweep.tracking.mirror", "timm"]


def spec_in(folder: Path) -> dict:
    return {
        "name": "soak",
        "method": "crm",
        "dataset": str(tiny.image_folder(folder / "images")),
        "backbone": tiny.timm_cnn(folder / "cnn") + "@layer2",
        "holdout": ["art:bird", "photo:cat", "sketch:dog"],
        "space": {"lp_iterations": {"low": 3, "high": 30}, "epochs": [3, 4]},
        "set": {"augmentation": "crop_flip"},
        "trials": 8,
        "seeds": 2,
        "executor": "inline",
    }


def phase_of(activity: str) -> str | None:
    return next((name for name, (words, _) in PHASES.items() if activity.startswith(words)), None)


def drive(home, spec, phase=None, delay=0.0, number=signal.SIGKILL, mirrored=True):
    """Runs the sweep, and sends itself a signal `delay` seconds after it has entered `phase`."""
    from cgsweep import Workspace
    from cgsweep.store.writer import SweepWriter

    os.environ["CGSWEEP_MLFLOW"] = "on" if mirrored else "off"
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.default_int_handler)
    timer, show = threading.Timer(delay, os.kill, (os.getpid(), number)), SweepWriter.set_activity
    timer.daemon = True

    def watching(self, activity, *rest):
        show(self, activity, *rest)
        if phase and timer.ident is None and activity and phase_of(activity.what) == phase:
            timer.start()

    SweepWriter.set_activity = watching
    try:
        Workspace(home).launch(spec)
    except KeyboardInterrupt:
        os._exit(130)
    os._exit(0)


def start(*arguments, target=drive, **options):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=target, args=arguments, kwargs=options)
    process.start()
    return process


def run(*arguments, **options) -> int:
    process = start(*arguments, **options)
    process.join(300)
    process.kill()
    return process.exitcode


def check_mirror(workspace, sweep_id):
    """One run a trial, each with its whole curve, and one version of the model."""
    from mlflow import MlflowClient

    from cgsweep.core.settings import Settings
    from cgsweep.store.store import Store

    client = MlflowClient(workspace.tracking_uri, workspace.tracking_uri)
    experiment = client.get_experiment_by_name("cgsweep").experiment_id
    runs = client.search_runs([experiment], f"tags.`cgsweep.sweep` = '{sweep_id}'")
    numbers = [str(trial.number) for trial in workspace.trials(sweep_id)]
    assert Counter(run.data.tags["cgsweep.trial"] for run in runs) == Counter([*numbers, "parent"])
    assert "RUNNING" not in {run.info.status for run in runs}
    run_ids = {run.data.tags["cgsweep.trial"]: run.info.run_id for run in runs}
    for number, curve in Store(Settings.from_environment(workspace.home)).curves(sweep_id).items():
        history = client.get_metric_history(run_ids[str(number)], "val/accuracy")
        assert sorted(each.step for each in history) == [point.step for point, _ in curve]
    aliases = ["best", "refit"] if workspace.status(sweep_id).spec.refit else ["best"]
    named = [client.get_model_version_by_alias(sweep_id, alias).version for alias in aliases]
    versions = client.search_model_versions(f"name = '{sweep_id}'")
    assert sorted(each.version for each in versions) == sorted(named)


def soak(folder: Path, kills: int, seed: int, per_sweep: int = 2) -> Counter:
    """At least `kills` kills in each phase. Returns where they landed."""
    from cgsweep import Workspace

    rng, landed, common = random.Random(seed), Counter(), spec_in(folder)
    for sweep in range(4 * kills + 4):
        if all(landed[phase] >= kills for phase in PHASES):
            return landed
        spec, home = common | {"seed": seed + sweep}, folder / f"broken-{sweep}"
        workspace, finished = Workspace(home), {}
        for phase, (_, seconds) in PHASES.items():
            for _ in range(min(per_sweep, kills - landed[phase])):
                if run(home, spec, phase, seconds * rng.random() ** 2) != -signal.SIGKILL:
                    break
                landed[phase_of(_last_activity(home)) or "between"] += 1
                ended = {t.number: t for t in workspace.trials("soak") if t.state != "running"}
                assert finished.items() <= ended.items(), "A finished trial was lost or run again."
                finished = ended
        assert run(home, spec) == run(folder / f"unbroken-{sweep}", spec, mirrored=False) == 0
        assert finished.items() <= {t.number: t for t in workspace.trials("soak")}.items()
        assert workspace.status("soak").trials_done == spec["trials"]
        unbroken = Workspace(folder / f"unbroken-{sweep}")
        assert findings(workspace, "soak") == findings(unbroken, "soak")
        assert weights(workspace) == weights(unbroken)
        check_mirror(workspace, "soak")
        landed["sweeps"] += 1
    raise AssertionError(f"Too few kills landed in some phase: {dict(landed)}")


def weights(workspace, sweep_id="soak") -> list[bytes]:
    files = sorted(Path(workspace.best(sweep_id).model_path).glob("*.safetensors"))
    assert files
    return [file.read_bytes() for file in files]


def _last_activity(home: Path) -> str:
    with closing(sqlite3.connect(home / "cgsweep.db")) as database:
        return database.execute("SELECT activity ->> 'what' FROM sweeps").fetchone()[0] or ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10, help="in each phase")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    import tests.conftest  # noqa: F401  (the tests' environment)
    from tests import soak as by_name  # A fork must be able to import what it runs.

    with tempfile.TemporaryDirectory() as scratch:
        print(f"Seed {given.seed}:", dict(by_name.soak(Path(scratch), given.kills, given.seed)))
