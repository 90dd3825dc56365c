"""The integration test's servers, with two workers on CPUs and a shared folder as the storage."""

import os
import subprocess
from pathlib import Path

from tests.cluster.programs import ROOT
from tests.cluster.servers import HEAD, MLFLOW, Cluster

NODES = ("first", "second")


class TwoNodes(Cluster):
    """Like `Cluster`, it refuses to start where there is any network but loopback."""

    def __init__(self, folder: Path, data: Path):
        super().__init__(folder)
        self.data = data
        (folder / "storage").mkdir()

    def start(self) -> None:
        self.start_head(CGSWEEP_DATABASE_URL=self.database_url)
        self.create_database()
        self.start_postgres()
        self.start_mlflow()
        self.until("the Ray head", lambda: self.nodes() == {HEAD})
        for name in NODES:
            self.start_worker(name, "--num-gpus=0")
        self.until("MLflow", lambda: self.http.get(f"{MLFLOW}/health").ok)

    def client_variables(self) -> dict[str, str]:
        return super().client_variables() | {"CGSWEEP_STORAGE": str(self.folder / "storage")}

    def begin(self, *arguments: str) -> subprocess.Popen:
        """Start a cgsweep command as a client on another machine would."""
        self._spawn("laptop", ["cgsweep", *arguments], self.client_variables())
        return self.running.pop("laptop")

    def _environment(self, name: str, variables: dict[str, str]) -> dict[str, str]:
        environment = super()._environment(name, variables)
        # This checkout, without the test's witness, which would slow every file's opening.
        return environment | {"PYTHONPATH": os.fspath(ROOT), "OMP_WAIT_POLICY": "PASSIVE"}
