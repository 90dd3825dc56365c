import os
import shutil
import socket
from contextlib import ExitStack

import pytest

from cgsweep import Workspace
from cgsweep.service.config import Config
from cgsweep.sweep import launcher
from tests.service.harness import Drivers, client_of, serving
from tests.specs import quick


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in os.environ.keys() & {"CGSWEEP_READ_TOKEN", "CGSWEEP_ALLOWED_HOSTS"}:
        monkeypatch.delenv(name)


@pytest.fixture
def drivers(monkeypatch):
    stand_in = Drivers(launcher.run_driver)
    monkeypatch.setattr(launcher, "run_driver", stand_in)
    # Busy cores must not decide which checks are left to the driver.
    monkeypatch.setattr("cgsweep.service.guards.limits.CHECK_SECONDS", 60)
    yield stand_in
    stand_in.join()


@pytest.fixture
def held(drivers):
    drivers.held = True
    return drivers


@pytest.fixture
def serve(drivers, monkeypatch):
    """Return a function that starts a service with given settings and returns its client."""
    with ExitStack() as stack:
        # The service looks for `cgsweep ui`. Here it finds this socket, which does not listen.
        mlflow_ui = stack.enter_context(socket.socket())
        mlflow_ui.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{mlflow_ui.getsockname()[1]}"
        monkeypatch.setattr("cgsweep.core.settings.LOCAL_MLFLOW_UI", address)

        def start(**settings):
            server = stack.enter_context(serving(Config(**settings)))
            client = stack.enter_context(client_of(server.url, *settings.get("tokens", ())[:1]))
            client.server, client.mlflow_ui = server, mlflow_ui
            return client

        yield start


@pytest.fixture
def http(serve):
    return serve()


@pytest.fixture(scope="session")
def _finished_home(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("finished"))
    workspace.launch(quick(name="done", trials=5))
    options = {name: value for name, value in quick(name="pair").items() if name != "method"}
    workspace.compare(["crm", "lp"], options)
    return workspace.home


@pytest.fixture
def finished(home, _finished_home):
    """Fill the workspace with the sweep `done` and the comparison `pair`. Request it first."""
    shutil.copytree(_finished_home, home)
