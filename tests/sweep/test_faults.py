"""Faults around real driver processes, with the inline executor."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from cgsweep import InputError, Workspace
from cgsweep.training.schedule import ScheduledOptimizer
from tests import soak
from tests.faults.__main__ import run_rig
from tests.specs import quick
from tests.sweep.outcomes import findings, phase
from tests.waiting import until


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return soak.spec_in(tmp_path_factory.mktemp("faults")) | {"trials": 4, "seeds": 1}


@pytest.fixture(scope="module")
def unbroken(spec, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("unbroken"))
    workspace.launch(spec)
    return findings(workspace, "soak")


def stop_after(home, spec, trials, number=signal.SIGKILL):
    """Starts the sweep, and signals its driver once so many search trials have ended."""
    workspace, driver = Workspace(home), soak.start(home, spec, mirrored=False)
    until(lambda: any(sweep.trials_done >= trials for sweep in workspace.sweeps()), every=0.005)
    os.kill(driver.pid, number)
    return driver


@pytest.mark.slow
def test_a_short_fault_run_loses_and_repeats_nothing():
    kinds = [each["kind"] for sweep in run_rig("inline-sqlite", 6, 0) for each in sweep["faults"]]
    assert len(kinds) == 6 and set(kinds) == {"kill driver", "fill disk", "damage cache"}


@pytest.mark.slow
def test_killed_after_3_of_8_trials_it_ends_with_8_and_then_12(workspace, home):
    spec = quick("group-dro", name="s", trials=8, set={"lp_iterations": 200})
    stop_after(home, spec, 3).join()
    done = [trial for trial in workspace.trials("s") if trial.state != "running"]
    status = workspace.status("s")
    assert (status.state, status.driver_pid) == ("interrupted", None) and "killed" in status.error

    assert workspace.resume("s").state == "finished" and len(phase(workspace, "s")) == 8
    assert workspace.resume("s", 12).state == "finished" and len(phase(workspace, "s")) == 12
    assert workspace.trials("s")[: len(done)] == done


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_in_every_phase_leaves_it_resumable(workspace, home, spec, unbroken, number):
    for name in soak.PHASES:
        assert soak.run(home, spec, name, number, mirrored=name == "register") == 130
        assert (workspace.status("soak").state, workspace.status("soak").error) == (
            "interrupted",
            None,
        )
    workspace.resume("soak")
    assert findings(workspace, "soak") == unbroken


def _die_in_step(home, spec, last):
    step = ScheduledOptimizer.step

    def counting(self, number):
        if number == last and self.schedule.validate_every:
            os.kill(os.getpid(), signal.SIGKILL)
        step(self, number)

    ScheduledOptimizer.step = counting
    soak.drive(home, spec, mirrored=False)


def test_a_killed_fine_tune_goes_on_from_its_checkpoint(workspace, home, spec, monkeypatch):
    one = spec | {"trials": 1, "seeds": 0, "set": {"steps": 12, "validate_every": 3}}
    assert soak.run(home, one, 7, target=_die_in_step) == -signal.SIGKILL
    steps, step = [], ScheduledOptimizer.step
    monkeypatch.setattr(
        ScheduledOptimizer, "step", lambda self, n: (steps.append(n), step(self, n))
    )
    assert workspace.resume("soak").state == "finished"
    assert steps == list(range(6, 12))


def test_a_driver_that_wakes_after_its_lease_writes_nothing(workspace, home, spec, unbroken):
    def unlocked():
        """A process that sleeps in a transaction, or while it builds, holds others up instead."""
        os.kill(first.pid, signal.SIGSTOP)
        time.sleep(0.05)
        locks = Path("/proc/locks").read_text().splitlines()
        if holds := any(f" WRITE {first.pid} " in line for line in locks):
            os.kill(first.pid, signal.SIGCONT)
        return not holds

    first = stop_after(home, spec, 1, signal.SIGCONT)
    try:
        until(unlocked, every=0.003)
        with closing(sqlite3.connect(home / "cgsweep.db")) as database, database:
            database.execute("UPDATE drivers SET expires_at = 0")
        assert workspace.status("soak").state == "interrupted"
        second = workspace.resume("soak")
        written = second, workspace.trials("soak"), workspace.best("soak")
    finally:
        os.kill(first.pid, signal.SIGCONT)
        first.join(60)
    assert (second.state, first.exitcode) == ("finished", 0)
    assert (workspace.status("soak"), workspace.trials("soak"), workspace.best("soak")) == written
    assert findings(workspace, "soak") == unbroken


def test_cancel_stops_the_driver_and_the_sweep_resumes(workspace, home):
    driver = stop_after(home, quick(name="s", trials=5000), 1, signal.SIGCONT)
    assert workspace.status("s").driver_pid == driver.pid
    stopped = workspace.cancel("s")
    driver.join(60)
    assert (stopped.state, driver.exitcode) == ("cancelled", 0)
    assert workspace.resume("s", len(workspace.trials("s")) + 2).state == "finished"


def test_eight_launches_at_once_on_a_new_workspace_all_finish(workspace, home):
    specs = [quick(name=f"s{n}", seed=n, trials=1, seeds=0) for n in range(8)]
    drivers = [soak.start(home, each, mirrored=False) for each in specs]
    most_running = 0
    while any(driver.is_alive() for driver in drivers):
        states = [sweep.state for sweep in workspace.sweeps()]
        most_running = max(most_running, states.count("running"))
        time.sleep(0.02)
    assert [driver.exitcode for driver in drivers] == [0] * 8
    assert [sweep.state for sweep in workspace.sweeps()] == ["finished"] * 8
    assert most_running <= 1


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a file system of its own."""
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("room", [0, 150_000, 600_000])
def test_a_full_disk_is_a_clean_stop_that_resumes(small_disk, spec, unbroken, monkeypatch, room):
    from cgsweep.sweep import search_phase

    filler, ended = small_disk / "filler", search_phase._after_trial

    def fill(run, trial):
        ended(run, trial)
        if not filler.exists():
            filler.write_bytes(bytes(max(0, shutil.disk_usage(small_disk).free - room)))

    workspace = Workspace(small_disk / "home")
    monkeypatch.setattr(search_phase, "_after_trial", fill)
    stopped = workspace.launch(spec)
    assert stopped.state == "interrupted" and "disk is full" in stopped.error
    assert Workspace(workspace.home).status("soak") == stopped
    filler.write_bytes(b"")
    assert workspace.status("soak") == stopped
    assert workspace.resume("soak").state == "finished"
    assert findings(workspace, "soak") == unbroken


def test_a_driver_that_starts_on_a_full_disk_says_so(small_disk, monkeypatch):
    tokens = []
    monkeypatch.setattr("cgsweep.sweep.launcher.start_driver", lambda _, x, *__: tokens.append(x))
    workspace = Workspace(small_disk / "home")
    workspace.launch(quick(name="s"), detach=True)
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    variables = os.environ | {"CGSWEEP_HOME": str(workspace.home)}
    subprocess.run([sys.executable, "-m", "cgsweep.sweep", *tokens], env=variables)
    stopped = workspace.status("s")
    assert stopped.state == "interrupted" and "disk is full" in stopped.error


def test_mlflow_prints_no_traceback_for_a_full_disk(small_disk):
    script = """
import sys, shutil
from pathlib import Path
from cgsweep.core.settings import Settings
from cgsweep.tracking.client import connect
settings = Settings.from_environment(Path(sys.argv[1]))
settings.make_home()
client, experiment = connect(settings)
(settings.home / "filler").write_bytes(bytes(shutil.disk_usage(settings.home).free))
try:
    for _ in range(100):
        client.create_run(experiment)
except Exception as error:
    print(error)
"""
    command = [sys.executable, "-c", script, small_disk / "home"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "disk is full" in done.stdout and "Traceback" not in done.stderr


@pytest.mark.parametrize("damage", ["truncated", "deleted"])
def test_damaged_cache_entries_are_built_again(workspace, home, spec, unbroken, damage):
    stop_after(home, spec, 2).join()
    files = [
        path for path in (home / "cache").rglob("*") if path.suffix in (".npy", ".safetensors")
    ]
    assert files
    for path in files:
        path.unlink() if damage == "deleted" else os.truncate(path, path.stat().st_size // 2)
    assert workspace.resume("soak").state == "finished"
    assert findings(workspace, "soak")[1]["trial"] == unbroken[1]["trial"]


def test_extending_past_a_stopped_winner_leaves_no_trial_open(workspace, home, monkeypatch):
    from cgsweep.sweep.run import SweepRun
    from cgsweep.sweep.trials import TrialRunner

    start = TrialRunner.start

    def stop_in_confirm(self):
        if self.trial.phase == "confirm":
            raise KeyboardInterrupt
        return start(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrialRunner, "start", stop_in_confirm)
        workspace.launch(quick(name="s", trials=1))
    with monkeypatch.context() as patch:
        patch.setattr(SweepRun, "score", lambda self, trial: trial.number / 100)  # The latest wins.
        workspace.resume("s", 2)
    assert workspace.best("s").trial != 0
    assert "running" not in {trial.state for trial in workspace.trials("s")}


def test_a_resume_keeps_the_fine_tune_that_a_loser_shares_with_an_unfinished_trial(
    workspace, tuning, monkeypatch
):
    from cgsweep.stages.train import Finetune
    from cgsweep.sweep.run import SweepRun
    from cgsweep.sweep.search.sampler import Sampler
    from cgsweep.sweep.trials import TrialRunner

    def stop_in_the_third(run, trial, *rest, **options):
        if trial.number == 2:
            raise KeyboardInterrupt
        return TrialRunner(run, trial, *rest, **options)

    settings = [{"lr": 1e-3, "lambda_l1": 0}, {"lr": 2e-3, "lambda_l1": 0}]
    settings.append({"lr": 2e-3, "lambda_l1": 1})
    short = {"steps": 2, "lp_iterations": 2}
    monkeypatch.setattr(Sampler, "propose", lambda _, trials, *rest: settings[len(trials)] | short)
    monkeypatch.setattr(SweepRun, "score", lambda self, trial: 1 - trial.number / 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # As if the last two had run side by side, the loser's fine-tune is still there.
        patch.setattr("cgsweep.sweep.search_phase.drop_weights", lambda *_: None)
        patch.setattr("cgsweep.sweep.search_phase.TrialRunner", stop_in_the_third)
        workspace.launch(tuning("dfr", name="s", keep=1, seeds=0))
    monkeypatch.setattr(Finetune, "build", lambda *_: pytest.fail("trained again"))
    assert workspace.resume("s").trials_done == 3


def test_resume_builds_a_lost_model_again(workspace, home, spec):
    workspace.launch(spec | {"trials": 2})
    before, weights = workspace.best("soak"), soak.weights(workspace)
    for folder in ("models", "cache"):
        shutil.rmtree(home / folder)
    assert workspace.resume("soak").state == "finished"
    assert (workspace.best("soak"), soak.weights(workspace)) == (before, weights)


def test_a_resume_on_changed_data_is_refused_and_it_stays_finished(workspace, tuning, tmp_path):
    images = Path(shutil.copytree(tuning()["dataset"], tmp_path / "images"))
    workspace.launch(tuning("lp", name="s", dataset=str(images), trials=1))
    before, moved = workspace.trials("s"), (images / "art/cat/0.png").rename(tmp_path / "0.png")
    finished, refused = workspace.status("s"), workspace.resume("s", 2)
    assert "has changed" in refused.error and refused.but(error=None) == finished
    assert workspace.trials("s") == before

    moved.rename(images / "art/cat/0.png")
    assert workspace.resume("s") == finished
    assert workspace.resume("s", 2).trials_done == 2


def test_a_database_from_a_newer_release_is_refused_untouched(workspace, home):
    workspace.launch(quick(trials=1, seeds=0))
    with closing(sqlite3.connect(home / "cgsweep.db")) as database:
        with database:
            database.execute("UPDATE cgsweep_version SET version_num = '999'")
        before = list(database.iterdump())
        with pytest.raises(InputError, match="newer cgsweep"):
            Workspace(home).sweeps()
        assert list(database.iterdump()) == before
