import json
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

from tests.formats import lab as stored_lab
from tests.service.conftest import drivers, http, serve  # noqa: F401

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/lab.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return json.loads((release / "lab.json").read_text())


@pytest.fixture
def lab(release, tmp_path, monkeypatch):
    """Work in a copy of the release's lab, with its plug-in installed, and return the workspace."""
    from cgsweep import Workspace

    monkeypatch.chdir(stored_lab.unpack(release, tmp_path))
    monkeypatch.setenv("CGSWEEP_HOME", str(tmp_path / "workspace"))
    monkeypatch.syspath_prepend(release / "plugin")
    return Workspace()


@pytest.fixture
def mlflow_kept(lab, expected):
    """Adapt the stored mlflow.db to the installed MLflow, and return whether it could be kept.

    MLflow asks its users to upgrade the store with each release, and cannot read a newer one.
    """
    # MLflow remembers each run's folder by its id, and every copy of the lab has the same ids.
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()
    installed, stored = Version(version("mlflow")), Version(expected["mlflow"])
    if installed > stored:
        from mlflow.db import upgrade

        upgrade.main([lab.tracking_uri], standalone_mode=False)
    if installed < stored:
        (lab.home / "mlflow.db").unlink()
    return installed >= stored
