from dataclasses import dataclass
from pathlib import Path

import pytest

from cgsweep import Workspace
from tests import tiny
from tests.report.samples import AWKWARD_CLASSES, AWKWARD_DOMAINS, options, vector_table


@dataclass
class Results:
    """A workspace that tests read and never change."""

    workspace: Workspace
    folder: Path


@pytest.fixture(scope="session")
def _results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    workspace = Workspace(folder / "home")
    trio = options(name="trio", trials=6, seeds=3, set={"lp_iterations": 60, "lp_batch_size": 128})
    workspace.compare(["crm", "erm", "lc"], trio | {"data": trio["data"] | {"d": 6}})
    table = vector_table(folder / "=a_b,%.csv", AWKWARD_CLASSES, AWKWARD_DOMAINS)
    cells = [f"{AWKWARD_DOMAINS[i % 3]}:{name}" for i, name in enumerate(AWKWARD_CLASSES)]
    awkward = options(name="awkward", dataset=str(table), data={}, holdout=cells, trials=1)
    workspace.compare(["crm", "erm"], awkward)
    return Results(workspace, folder)


@pytest.fixture
def results(_results, monkeypatch):
    monkeypatch.setenv("CGSWEEP_HOME", str(_results.workspace.home))
    return _results.workspace


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return tiny.open_clip_model(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def cnn(tmp_path_factory):
    return tiny.timm_cnn(tmp_path_factory.mktemp("cnn"))
