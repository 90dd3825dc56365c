"""Every test gets an empty workspace and an environment that reaches nothing outside."""

import json
import os
from dataclasses import dataclass

import pytest

from cgsweep.core.settings import silence_libraries

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Tests run side by side, and spinning threads would starve each other.
os.environ["OMP_NUM_THREADS"] = "1"
silence_libraries()

_SETTINGS = (
    *("CGSWEEP_DATABASE_URL", "CGSWEEP_STORAGE", "CGSWEEP_SERVER", "CGSWEEP_TOKEN"),
    *("RAY_ADDRESS", "MLFLOW_TRACKING_URI"),
)
for _name in _SETTINGS:
    os.environ.pop(_name, None)
# Mirroring costs seconds a sweep. The tests of it ask for the `mlflow_on` fixture.
os.environ["CGSWEEP_MLFLOW"] = "off"

# These take longest. If one of them started last, the other worker would sit idle until it ended.
_LONGEST_FILES = (
    "tests/cluster/test_integration.py",
    "tests/sweep/test_ray.py",
    "tests/methods/test_pretrained.py",
    "tests/service/test_schemathesis.py",
    "tests/docs/test_first_hour.py",
    "tests/sweep/test_faults.py",
    "tests/test_contract.py",
)


def pytest_collection_modifyitems(items):
    """Run the longest files first, and keep the order of all other tests."""
    ranks = {name: rank for rank, name in enumerate(_LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Fail a skipped slow test in CI, which installs everything that tests need except a GPU."""
    report = yield
    lacks = report.skipped and "GPU" not in str(report.longrepr)
    if (
        lacks
        and os.environ.get("CGSWEEP_REQUIRE_SERVERS") == "1"
        and item.get_closest_marker("slow")
    ):
        report.outcome, report.longrepr = "failed", f"It was skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CGSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CGSWEEP_DATA", str(tmp_path / "data"))
    return tmp_path / "home"


@pytest.fixture
def mlflow_on(monkeypatch):
    monkeypatch.setenv("CGSWEEP_MLFLOW", "on")


@pytest.fixture
def workspace(home):
    from cgsweep import Workspace

    return Workspace(home)


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Return a function that runs a cgsweep command in this process."""
    from cgsweep.cli.main import run

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as left:
            run([str(each) for each in arguments])
        return Ran(left.value.code or 0, *capsys.readouterr())

    return call
