"""The embedded Ray, started by the installed command.

The product keeps Ray from asking the clouds' metadata addresses, and a test here shows that.
In case it ever fails to, each command also gets a home folder with the file that prevents those
queries, and, where the system allows, a network with nothing but loopback.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

from cgsweep import Workspace
from tests import soak
from tests.specs import quick
from tests.sweep.outcomes import findings, phase
from tests.waiting import until

FAULTY_METHOD = """
import os, time
from cgsweep.extend import ClassLoss, HeadMethod

class FaultyLoss(ClassLoss):
    fault: str

    def __call__(self, head, z, batch):
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "crash":
            os._exit(1)
        if self.fault == "report":
            open(f"{os.environ['REPORT_TO']}/worker-{os.getpid()}", "w").close()
        return super().__call__(head, z, batch)

class Faulty(HeadMethod):
    fault: str = "sound"
    search_space = {"space": {"fault": ["hang", "crash", "sound"]}}

    def plan(self, task, seed):
        return self.probe(task, seed, FaultyLoss(fault=self.fault))
"""


@cache
def offline() -> list[str]:
    for flags in ("--net", "-rn"):
        prefix = ["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "--"]
        with suppress(OSError):
            if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
                return prefix
    return []


class Shell:
    def __init__(self, folder: Path):
        self.folder, self.user_home = folder, folder / "user"
        self.user_home.mkdir()
        (self.user_home / "ray_bootstrap_config.yaml").write_text("{}")

    def start(self, *arguments, wrapper=(), **variables):
        return subprocess.Popen(
            [*offline(), *wrapper, sys.executable, "-P", "-m", "cgsweep", *map(str, arguments)],
            env=os.environ | {"HOME": str(self.user_home), "PWD": str(self.folder)} | variables,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def launch(self, spec, **options):
        (self.folder / "sweep.yaml").write_text(json.dumps(spec | {"executor": "ray"}))
        return self.start("launch", "-f", "sweep.yaml", **options)

    def processes(self, word=""):
        """All that its commands started, told by their home folder or by their parent."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("HOME") == str(self.user_home)
                ours = ours or any(parent in found for parent in process.parents())
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return [process for process in found if word in _command(process)]


def _command(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


@pytest.fixture
def shell(tmp_path):
    made = Shell(tmp_path)
    yield made
    for process in made.processes():
        with suppress(psutil.Error):
            process.kill()


def all_gone(processes):
    def alive(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    until(lambda: not any(map(alive, processes)), 90)


@pytest.mark.slow
def test_a_ray_sweep_equals_an_inline_one_and_leaves_nothing(shell, workspace, tuning, tmp_path):
    spec = tuning(name="s", trials=5, max_concurrent=1, cpus_per_trial=1)
    command = shell.launch(spec, CGSWEEP_MLFLOW="on")
    until(lambda: command.poll() is not None or any(s.trials_done for s in workspace.sweeps()))
    seen = shell.processes()
    commands = " ".join(map(_command, seen))
    sockets = {address for process in seen for address in _listening(process)}
    out, err = command.communicate(timeout=300)

    assert command.returncode == 0, err
    assert "raylet" in commands and "dashboard/dashboard.py" not in commands
    assert sockets and all(address.endswith("0100007F") for address in sockets)  # 127.0.0.1
    assert not re.search(r"(?i)ray\.|warning|\(pid=|\(raylet", out + err)
    all_gone(seen)
    assert [path.name for path in shell.user_home.iterdir()] == ["ray_bootstrap_config.yaml"]
    soak.check_mirror(workspace, "s")
    inline = Workspace(tmp_path / "inline")
    inline.launch(spec)
    assert findings(workspace, "s") == findings(inline, "s")


def _listening(process):
    """psutil would look in this process's network, and not in the other's."""
    with suppress(OSError, psutil.Error):
        own = {link.readlink().name for link in Path(f"/proc/{process.pid}/fd").iterdir()}
        for table in ("tcp", "tcp6"):
            for line in Path(f"/proc/{process.pid}/net/{table}").read_text().splitlines()[1:]:
                fields = line.split()
                if fields[3] == "0A" and f"socket:[{fields[9]}]" in own:
                    yield fields[1].partition(":")[0]


@pytest.mark.slow
def test_nothing_reaches_for_an_outside_address(shell, tmp_path):
    if not (offline() and shutil.which("strace")):
        pytest.skip("needs strace and a network namespace")
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "connect,sendto,execve", "-o", trace]
    command = shell.launch(quick(trials=2, seeds=0), wrapper=strace, CGSWEEP_MLFLOW="on")
    assert command.wait(600) == 0
    calls = trace.read_text(errors="replace")
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls))
    assert "raylet" in calls and "dashboard/dashboard.py" not in calls
    assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.slow
def test_a_sweep_survives_the_loss_of_each_of_its_processes(shell, workspace, tuning, tmp_path):
    fixed = {"steps": 120, "validate_every": 30, "lp_iterations": 5}
    options = {"max_concurrent": 1, "cpus_per_trial": 1, "pruner": "none", "screen": False}
    spec = tuning(name="s", trials=7, seeds=0, set=fixed, space={}, **options)

    def midway(command):
        """Once a trial that this driver began has passed its first checkpoint."""
        begun = len(workspace.trials("s")) if workspace.sweeps() else 0

        def ready():
            assert command.poll() is None, command.communicate()
            trials = workspace.trials("s")[begun:] if workspace.sweeps() else []
            curves = workspace._store.curves("s") if trials else {}
            return any(t.state == "running" and len(curves.get(t.number, ())) > 1 for t in trials)

        until(ready, every=0.02)
        return psutil.Process(workspace.status("s").driver_pid), shell.processes()

    # By default a driver tries for a minute to reach a head that it has lost.
    variables = {"CGSWEEP_MLFLOW": "on", "RAY_gcs_rpc_server_reconnect_timeout_s": "15"}
    command = shell.launch(spec, **variables)
    midway(command)
    (worker,) = shell.processes("ray::Implicit")
    worker.kill()
    faults = {
        "ctrl-c": lambda command, driver: command.send_signal(signal.SIGINT),
        "sigterm": lambda command, driver: driver.terminate(),
        "lost head": lambda command, driver: shell.processes("gcs_server")[0].kill(),
        "kill -9": lambda command, driver: driver.kill(),
    }
    for name, fault in faults.items():
        driver, started = midway(command)
        if name == "kill -9":  # With no watchdog either, it is the next start that cleans up.
            shell.processes("watchdog")[0].kill()
        fault(command, driver)
        assert command.wait(180) == (130 if name in ("ctrl-c", "sigterm") else 1), name
        assert workspace.status("s").state == "interrupted", name
        command = shell.start("resume", "s", **variables)
        all_gone(started)
    assert command.wait(300) == 0

    all_gone(shell.processes())
    soak.check_mirror(workspace, "s")
    inline = Workspace(tmp_path / "inline")
    inline.launch(spec)
    assert findings(workspace, "s") == findings(inline, "s")


@pytest.fixture
def plugin_path(tmp_path):
    package = tmp_path / "package"
    (package / "faulty-1.dist-info").mkdir(parents=True)
    (package / "faulty.py").write_text(FAULTY_METHOD)
    (package / "faulty-1.dist-info/METADATA").write_text("Name: faulty\nVersion: 1\n")
    entry = "[cgsweep.methods]\nfaulty = faulty:Faulty\n"
    (package / "faulty-1.dist-info/entry_points.txt").write_text(entry)
    return os.pathsep.join([str(package), *filter(None, [os.environ.get("PYTHONPATH")])])


@pytest.mark.slow
def test_trials_shorter_than_a_workers_start_reach_a_second_worker(shell, workspace, plugin_path):
    fixed = {"fault": "report", "lp_iterations": 1}
    options = {"space": {"lp_lr": {"low": 0.01, "high": 1}}, "sampler": "random", "set": fixed}
    spec = quick("faulty", name="s", trials=600, cpus_per_trial=0.5, max_concurrent=2, **options)
    command = shell.launch(spec, PYTHONPATH=plugin_path, REPORT_TO=str(shell.folder))
    until(lambda: len(list(shell.folder.glob("worker-*"))) > 1 or command.poll() is not None)
    assert 0 < workspace.cancel("s").trials_done < 600
    command.wait(120)


@pytest.mark.slow
def test_a_plugged_in_trial_that_hangs_or_crashes_fails_alone(shell, workspace, plugin_path):
    spec = quick("faulty", name="s", sampler="grid", seeds=0, trial_timeout=20)
    command = shell.launch(spec, PYTHONPATH=plugin_path)
    assert command.wait(600) == 0, command.communicate()
    errors = {trial.params["fault"]: trial.error for trial in phase(workspace, "s")}
    assert errors["sound"] is None
    assert "no progress for 20 s" in errors["hang"] and "died 3 times" in errors["crash"]
