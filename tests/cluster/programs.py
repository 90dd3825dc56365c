"""Finds the programs that the cluster tests need, and runs commands in namespaces."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
START = ROOT / "deploy" / "start.sh"
_PACKAGES = {
    "postgres": "Debian's postgresql",
    "weed": "conda-forge's seaweedfs",
    "docker-compose": "conda-forge's docker-compose",
    "kustomize": "conda-forge's kustomize",
    "ip": "Debian's iproute2",
    "unshare": "Debian's util-linux",
}


def search_path() -> str:
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [Path(sys.executable).parent, os.environ["PATH"], *postgres, "/usr/sbin"]
    return os.pathsep.join(map(str, folders))


def require(name: str) -> str:
    return shutil.which(name, path=search_path()) or lacking(
        f"{name} is not on the PATH. Install {_PACKAGES[name]}."
    )


def lacking(reason: str):
    if os.environ.get("CGSWEEP_REQUIRE_SERVERS") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def isolated(*command: str) -> list[str]:
    """Wrap a command so that it has only loopback, and so that no process outlives it."""
    user = ["--map-root-user"] if os.geteuid() else []
    spaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # The shell stays as process 1, to reap orphaned processes.
    script = f'{require("ip")} link set lo up && "$@"; exit'
    prefix = [require("unshare"), *user, *spaces, "bash", "-c", script, "--"]
    trial = subprocess.run([*prefix, *as_nobody("true")], capture_output=True, text=True)
    if trial.returncode:
        lacking(f"This machine allows no namespaces: {trial.stderr.strip()}")
    return [*prefix, *command]


def as_nobody(*command: str) -> list[str]:
    """Wrap a command to run as the user nobody, because PostgreSQL refuses to run as root."""
    return ["unshare", "--map-user=65534", "--map-group=65534", *command]
