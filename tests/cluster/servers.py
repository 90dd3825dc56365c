"""A whole deployment on loopback: PostgreSQL, S3, MLflow, a Ray head with workers, and the API."""

import json
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from tests.cluster.programs import ROOT, START, as_nobody, search_path

HEAD = "127.0.0.2"
WORKERS = {"first": "127.0.0.3", "second": "127.0.0.4", "blind": "127.0.0.5"}
API, MLFLOW, S3 = "http://127.0.0.1:8000", "http://127.0.0.1:5000", "http://127.0.0.1:8333"
PATIENCE_SECONDS = 400


def command_of(role: str, head: str = HEAD) -> list[str]:
    """Return the start script's arguments for a role, as the deployments give them too."""
    return [role, f"{head}:6379"] if role == "worker" else [role]


class Cluster:
    def __init__(self, folder: Path):
        # Ray can query cloud metadata addresses, so it never starts where there is a way out.
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run test_integration.py."
        self.folder, self.data = folder, folder / "data"
        self.secrets = {name: secrets.token_hex(16) for name in ("api", "ray", "database", "s3")}
        self.database_url = f"postgresql://cgsweep:{self.secrets['database']}@127.0.0.1/postgres"
        self.running: dict[str, subprocess.Popen] = {}
        self.http = requests.Session()
        self.http.trust_env = False
        for name in ("data", "logs", "s3"):
            (folder / name).mkdir()

    def start(self) -> None:
        self.start_head(CGSWEEP_DATABASE_URL=self.database_url)
        self.start_s3()
        self.create_database()
        self.start_postgres()
        self.start_mlflow()
        self.start_api()
        self.until("the Ray head", lambda: self.nodes() == {HEAD})
        self.start_worker("first")
        self.start_worker("second")
        self.create_bucket()
        self.until("MLflow", lambda: self.http.get(f"{MLFLOW}/health").ok)
        self.await_api()

    def create_bucket(self) -> None:
        bucket = "http://127.0.0.1:8888/buckets/lab/"
        self.until("the bucket", lambda: self.http.post(bucket).status_code in (201, 409))
        self.until("S3", lambda: self.http.get(S3).status_code == 403)

    def create_database(self) -> None:
        password = self.folder / "password"
        password.write_text(self.secrets["database"])
        options = ["--username=cgsweep", f"--pwfile={password}", "--auth=scram-sha-256"]
        self.run(as_nobody("initdb", "--no-sync", "-EUTF8", *options, str(self.folder / "pg")))
        password.unlink()

    def start_postgres(self) -> None:
        command = as_nobody("postgres", "-D", str(self.folder / "pg"), "-k", "")
        self._spawn("postgres", command, {})
        probe = ["pg_isready", "--host=127.0.0.1", "--username=cgsweep", "--dbname=postgres"]
        self.until("PostgreSQL", lambda: self.run(probe, check=False))

    def start_s3(self) -> None:
        keys = {"accessKey": "cgsweep", "secretKey": self.secrets["s3"]}
        identity = {"name": "cgsweep", "credentials": [keys], "actions": ["Read", "Write", "List"]}
        folder = self.folder / "s3"
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        # Its sockets have fixed names in /tmp, so it gets a /tmp of its own.
        script = f'exec 3<"$(command -v weed)" && mount --bind {folder} /tmp && exec /dev/fd/3 "$@"'
        command = [
            *("unshare", "--mount", "sh", "-c", script, "--"),
            *("server", "-ip=127.0.0.1", "-dir=/tmp", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=32"),
            *("-s3", "-s3.port.iceberg=0", "-s3.config=/tmp/keys.json"),
        ]
        self._spawn("s3", command, {})

    def start_mlflow(self) -> None:
        variables = {
            "CGSWEEP_DATABASE_URL": self.database_url,
            "MLFLOW_ARTIFACTS_DESTINATION": str(self.folder / "artifacts"),
            "MLFLOW_SERVER_ALLOWED_HOSTS": MLFLOW.removeprefix("http://"),
        }
        self._spawn("mlflow", [START, *command_of("mlflow")], variables)

    def start_head(self, *options: str, **variables: str) -> None:
        command = [START, *command_of("head"), *options, *self._placement(HEAD)]
        self._spawn("head", command, self._shared() | variables)

    def start_worker(
        self, name: str, *changes: str, before: tuple[str, ...] = (), **variables: str
    ) -> None:
        # All nodes share one log folder here, and the head's log monitor already polls it.
        options = ["--num-cpus=1", "--num-gpus=1", "--include-log-monitor=false", *changes]
        command = [*before, START, *command_of("worker"), *options, *self._placement(WORKERS[name])]
        self._spawn(name, command, self._shared() | variables)
        # Two that start at once on one machine choose the same name for their sockets.
        self.until(f"the {name} worker", lambda: WORKERS[name] in self.nodes())

    def start_api(self) -> None:
        token = {"CGSWEEP_TOKEN": self.secrets["api"]}
        self._spawn("api", [START, *command_of("api")], self.client_variables() | token)

    def await_api(self) -> None:
        self.until("the API", lambda: self.http.get(f"{API}/healthz").ok)

    def stop(self, name: str, number: signal.Signals) -> None:
        process = self.running.pop(name)
        process.send_signal(number)
        process.wait(PATIENCE_SECONDS)

    def kill(self, name: str) -> None:
        """Send SIGKILL to a server and to every process that it started."""
        process = self.running.pop(name)
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()

    def client_variables(self) -> dict[str, str]:
        return self._shared() | {
            "RAY_ADDRESS": f"http://{HEAD}:8265",
            "CGSWEEP_DATABASE_URL": self.database_url,
            "CGSWEEP_STORAGE": "s3://lab/cgsweep",
            "CGSWEEP_DATA": str(self.data),
            "MLFLOW_TRACKING_URI": MLFLOW,
        }

    def cgsweep(self, *arguments: str, **variables: str) -> subprocess.CompletedProcess:
        """Run a cgsweep command as a client on another machine would."""
        environment = self._environment("laptop", self.client_variables() | variables)
        done = subprocess.run(
            ["cgsweep", *arguments], env=environment, capture_output=True, text=True
        )
        with (self.folder / "logs" / "laptop.log").open("a") as log:
            log.write(done.stdout + done.stderr)
        return done

    def run(self, command: list[str], check: bool = True) -> bool:
        environment = {"PATH": search_path(), "PGPASSWORD": self.secrets["database"]}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return not done.returncode

    def api(self, method: str, path: str, body: dict | None = None) -> requests.Response:
        # Without Accept, the service would take `requests` for the first release's client.
        headers = {"Authorization": f"Bearer {self.secrets['api']}", "Accept": "application/json"}
        return self.http.request(method, API + path, json=body, headers=headers)

    def ray(self, path: str):
        headers = {"Authorization": f"Bearer {self.secrets['ray']}"}
        answer = self.http.get(f"http://{HEAD}:8265{path}", headers=headers)
        answer.raise_for_status()
        return answer.json()

    def nodes(self) -> set[str]:
        found = self.ray("/api/v0/nodes")["data"]["result"]["result"]
        return {node["node_ip"] for node in found if node["state"] == "ALIVE"}

    def witnessed(self, kind: str) -> list[tuple[str, str]]:
        """Return (server, detail) for each event of a kind that witness/sitecustomize.py noted."""
        notes = self.folder / "notes"
        notes.touch()
        lines = (line.split(" ", 2) for line in notes.read_text().splitlines())
        return [(who, what) for noted, who, what in lines if noted == kind]

    def until(self, what: str, ready: Callable[[], object], pause: float = 0.4) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(requests.RequestException, FileNotFoundError):
                if ready():
                    return
            for name, process in self.running.items():
                assert process.poll() is None, f"{name} has stopped:\n{self._tail(name)}"
            time.sleep(pause)
        raise AssertionError(f"Timed out waiting for {what}.")

    def _tail(self, name: str) -> str:
        return (self.folder / "logs" / f"{name}.log").read_text()[-3000:]

    def _shared(self) -> dict[str, str]:
        return {
            "RAY_AUTH_TOKEN": self.secrets["ray"],
            "AWS_ENDPOINT_URL": S3,
            "AWS_ACCESS_KEY_ID": "cgsweep",
            "AWS_SECRET_ACCESS_KEY": self.secrets["s3"],
        }

    def _placement(self, address: str) -> list[str]:
        """Return the options that let several Ray nodes share one machine."""
        port = 10_000 + 1000 * int(address.rpartition(".")[2])
        return [
            *(f"--node-ip-address={address}", f"--temp-dir={self.folder}/ray"),
            *(f"--min-worker-port={port}", f"--max-worker-port={port + 499}"),
            *(f"--dashboard-agent-listen-port={port + 500}", "--object-store-memory=200000000"),
        ]

    def _environment(self, name: str, variables: dict[str, str]) -> dict[str, str]:
        home = self.folder / name
        home.mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        return variables | {
            "PATH": search_path(),
            "HOME": str(home),
            "CGSWEEP_HOME": str(home / "workspace"),
            "CGSWEEP_NODE_CACHE": str(home / "cache"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": f"{Path(__file__).with_name('witness')}{os.pathsep}{ROOT}",
            "WITNESS_NOTES": str(self.folder / "notes"),
            "WITNESS_NAME": name,
        }

    def _spawn(self, name: str, command: list, variables: dict[str, str]) -> None:
        environment = self._environment(name, variables)
        with (self.folder / "logs" / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(
                list(map(os.fspath, command)),
                env=environment,
                cwd=environment["HOME"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
