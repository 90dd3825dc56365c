"""Runs each file of scenarios, with its servers, in a network namespace that has only loopback."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cluster.programs import ROOT, isolated, require


@pytest.mark.slow
def test_a_whole_deployment():
    for name in ("postgres", "weed"):
        require(name)
    run_isolated("scenarios.py")


@pytest.mark.slow
def test_nodes_that_come_go_and_fail():
    run_isolated("scheduling.py")


def run_isolated(name):
    scenarios = str(Path(__file__).with_name(name))
    options = ["-v", "--exitfirst", "--durations=0", "-pno:cacheprovider"]
    command = isolated(sys.executable, "-m", "pytest", *options, scenarios)
    # Ray's sockets lie under it, and their paths may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="cgs-", dir="/tmp") as folder:
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"PATH": os.environ["PATH"], "HOME": folder, "CLUSTER_FOLDER": folder}
        code = subprocess.run(command, env=variables, cwd=ROOT).returncode
        for pattern in ("logs/*", "ray/session_latest/logs/job-driver-cgsweep*") if code else ():
            for log in sorted(Path(folder).glob(pattern)):
                print(f"--- The end of {log.name}\n{log.read_text(errors='replace')[-2000:]}")
    assert code == 0, "A scenario failed. The captured output has it, and the servers' logs."
