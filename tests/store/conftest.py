import subprocess
import tempfile
from pathlib import Path

import pytest

from cgsweep.core.settings import Settings
from cgsweep.store.store import Store
from tests.cluster.programs import as_nobody, require
from tests.waiting import until


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL that listens only on a socket in its folder. Yields a maker of databases."""
    initdb, server, createdb = map(require, ("initdb", "postgres", "createdb"))
    # A socket's path may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="cgs-", dir="/tmp") as folder:
        data = str(Path(folder) / "pg")
        made = as_nobody(initdb, "--no-sync", "-EUTF8", "--username=cgsweep", "--auth=trust", data)
        subprocess.run(made, check=True, capture_output=True)

        def create(name: str) -> str:
            command = [createdb, f"--host={folder}", "--username=cgsweep", name]
            until(lambda: subprocess.run(command, capture_output=True).returncode == 0)
            return f"postgresql://cgsweep@/{name}?host={folder}"

        command = as_nobody(server, "-D", data, "-k", folder, "-F", "--listen_addresses=")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                yield create
            finally:
                process.send_signal(2)  # Unlike SIGTERM, it does not wait for the clients.


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def either_database(request, monkeypatch, tmp_path):
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres")(tmp_path.name)
        monkeypatch.setenv("CGSWEEP_DATABASE_URL", url)


@pytest.fixture
def store(either_database):
    store = Store(Settings.from_environment())
    yield store
    store.database.close()
