"""Runs a small sweep in a process that a test can kill. `tests.faults` builds on this.

Each driver is a fork of one process that has imported the libraries, so a restart is cheap.
"""

import multiprocessing
import os
import signal
import threading
from collections import Counter
from pathlib import Path

from tests import tiny
from tests.faults.phases import phase_of

# The phases that every such sweep shows for long enough to be sent a signal.
PHASES = ("heads", "search", "selection", "seeds", "test", "register")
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


def drive(home, spec, phase=None, number=signal.SIGKILL, mirrored=True):
    """Runs the sweep, and sends itself a signal once it has entered `phase`."""
    from cgsweep import Workspace
    from cgsweep.store.writer import SweepWriter

    os.environ["CGSWEEP_MLFLOW"] = "on" if mirrored else "off"
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.default_int_handler)
    timer, show = threading.Timer(0, os.kill, (os.getpid(), number)), SweepWriter.set_activity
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
    trials = workspace.trials(sweep_id)
    numbers = [str(trial.number) for trial in trials]
    assert Counter(run.data.tags["cgsweep.trial"] for run in runs) == Counter([*numbers, "parent"])
    assert "RUNNING" not in {run.info.status for run in runs}
    run_ids = {run.data.tags["cgsweep.trial"]: run.info.run_id for run in runs}
    for number, curve in Store(Settings.from_environment(workspace.home)).curves(sweep_id).items():
        history = client.get_metric_history(run_ids[str(number)], "val/accuracy")
        steps = [point.step for point, _ in curve]
        # A score that is not the curve's last, such as a mean over folds, follows it.
        steps += [steps[-1] + 1] * (curve[-1][0].scores != trials[number].metrics)
        assert sorted(each.step for each in history) == steps
    aliases = ["best", "refit"] if workspace.status(sweep_id).spec.refit else ["best"]
    named = [client.get_model_version_by_alias(sweep_id, alias).version for alias in aliases]
    versions = client.search_model_versions(f"name = '{sweep_id}'")
    assert sorted(each.version for each in versions) == sorted(named)


def weights(workspace, sweep_id="soak") -> list[bytes]:
    files = sorted(Path(workspace.best(sweep_id).model_path).glob("*.safetensors"))
    assert files
    return [file.read_bytes() for file in files]
