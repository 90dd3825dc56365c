"""The set-ups that faults are injected into, and the faults."""

import os
import random
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import requests

from cgsweep import CgsweepError, RemoteWorkspace, Workspace
from cgsweep.system.storage import Storage
from tests import soak
from tests.cluster.servers import API, MLFLOW, Cluster
from tests.waiting import until

PORTS = {"storage": 8333, "mlflow": 5000, "database": 5432}


@dataclass(frozen=True)
class Setup:
    executor: str
    """Inline sweeps run in their launcher. The service launches those under Ray."""
    servers: bool
    """PostgreSQL, S3 and an MLflow server, in place of files in the workspace."""
    share: int
    """Its share of a run's faults. Ray takes five times as long to start again."""

    @property
    def kinds(self) -> list[str]:
        ray = ["kill worker", "kill service"] if self.executor == "ray" else []
        cuts = [f"cut {name}" for name in PORTS] if self.servers else []
        return [*ray, *cuts, "kill driver", "fill disk", "damage cache"]


RIGS = {
    "inline-sqlite": Setup("inline", False, 7),
    "inline-postgres": Setup("inline", True, 1),
    "ray-sqlite": Setup("ray", False, 1),
    "ray-postgres": Setup("ray", True, 1),
}


class Rig:
    """Runs one sweep at a time, each in a new workspace on a small disk of its own."""

    def __init__(self, setup: Setup, folder: Path):
        self.setup, self.disk, self._cluster = setup, folder / "disk", Cluster(folder)
        self._launcher = self._service = None
        self._log = (folder / "logs" / "service.log").open("ab")
        self.disk.mkdir()
        _run("mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", self.disk)
        # A rule can block a port on loopback only if it comes before the local routes.
        _run("ip", "rule", "add", "pref", 100, "lookup", "local")
        _run("ip", "rule", "del", "pref", 0)
        if setup.servers:
            self._start_servers()

    def _start_servers(self) -> None:
        cluster = self._cluster
        cluster.start_s3()
        cluster.create_database()
        cluster.start_postgres()
        cluster.start_mlflow()
        cluster.create_bucket()
        cluster.until("MLflow", lambda: cluster.http.get(f"{MLFLOW}/health").ok)

    @contextmanager
    def sweep(self, spec: dict) -> Iterator[Workspace]:
        """Start a sweep, and yield a workspace that reads it."""
        self.spec, self.id = spec | {"executor": self.setup.executor}, spec["name"]
        self.home = self.disk / self.id
        os.environ.update(CGSWEEP_HOME=str(self.home), CGSWEEP_MLFLOW="on")
        os.environ.pop("MLFLOW_TRACKING_URI", None)  # Loading the last sweep's model has set it.
        if self.setup.servers:
            wanted = ("AWS_", "CGSWEEP_DATABASE_URL", "MLFLOW_")
            variables = self._cluster.client_variables().items()
            os.environ.update({name: x for name, x in variables if name.startswith(wanted)})
            os.environ["CGSWEEP_STORAGE"] = f"s3://lab/{self.id}"
        self.workspace = Workspace(self.home)
        if self.setup.executor == "ray":
            self._start_service()
            RemoteWorkspace(API).launch(self.spec, detach=True)
        else:
            self.resume()
        until(self.status)
        yield self.workspace
        if self._service:
            self._service.terminate()
            self._service.wait()
        else:
            self._launcher.join()
        shutil.rmtree(self.home)

    def status(self):
        """Return the sweep's status, or None while it cannot be read."""
        with suppress(CgsweepError):
            return self.workspace.status(self.id)
        return None

    def resume(self) -> None:
        if self._service:
            RemoteWorkspace(API).resume(self.id, detach=True)
            return
        if self._launcher:
            self._launcher.join()
        self._launcher = soak.start(dict(os.environ), self.spec, target=_launch)
        until(lambda: not self._launcher.is_alive() or self._driver(), every=0.01)

    def _start_service(self) -> None:
        command = [sys.executable, "-P", "-m", "cgsweep", "serve"]
        self._service = subprocess.Popen(command, stdout=self._log, stderr=self._log)
        self._cluster.until("the service", lambda: requests.get(f"{API}/healthz").ok)

    # Each fault lasts for its `with` block, and yields whether it found something to break.

    def fault(self, kind: str, rng: random.Random):
        verb, target = kind.split()
        return {
            "kill": partial(self._kill, target),
            "cut": partial(self._cut, target),
            "fill": self._fill_disk,
            "damage": partial(self._damage_cache, rng),
        }[verb]()

    def _driver(self) -> psutil.Process | None:
        status = self.status()
        if not (status and status.state == "running" and status.driver_pid):
            return None
        return psutil.Process(status.driver_pid)

    @contextmanager
    def _kill(self, target: str) -> Iterator[bool]:
        if target == "service":
            self._service.kill()
            self._service.wait()
            yield True
            self._start_service()
            return
        victims = []
        with suppress(psutil.Error):
            if driver := self._driver():
                workers = (x for x in driver.children(True) if x.name().startswith("ray::Impl"))
                victims = [driver] if target == "driver" else list(workers)
        for victim in victims:
            with suppress(psutil.Error):
                victim.send_signal(signal.SIGKILL)
        yield bool(victims)

    @contextmanager
    def _cut(self, server: str) -> Iterator[bool]:
        """Refuse new connections to a server, and stall those that are open."""
        _run("ip", "rule", "add", "pref", 1, "ipproto", "tcp", "dport", PORTS[server], "prohibit")
        yield True
        _run("ip", "rule", "del", "pref", 1)

    @contextmanager
    def _fill_disk(self) -> Iterator[bool]:
        filler = self.disk / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass
        yield True
        filler.unlink()

    @contextmanager
    def _damage_cache(self, rng: random.Random) -> Iterator[bool]:
        """Damage a third of the entries' and checkpoints' files, here and in the storage."""
        damaged = 0
        for folder in ("entries", "checkpoints"):
            files = sorted(x for x in (self.home / "cache" / folder).glob("*/*") if x.is_file())
            for file in _a_third(files, rng):
                with suppress(FileNotFoundError), file.open("r+b") as opened:
                    content = _damaged(opened.read(), rng)
                    opened.seek(0)
                    opened.write(content)
                    opened.truncate()
                    damaged += 1
            if self.setup.servers:
                storage = Storage(os.environ["CGSWEEP_STORAGE"])
                for name in _a_third(sorted(f"{folder}/{x}" for x in storage.files(folder)), rng):
                    if content := storage.read(name):
                        storage.write(name, _damaged(content, rng))
                        damaged += 1
        yield damaged > 0


def _a_third(items: list, rng: random.Random) -> list:
    return rng.sample(items, -(-len(items) // 3))


def _damaged(content: bytes, rng: random.Random) -> bytes:
    """Return garbage of the same size, or the content with its end zeroed, cut or one bit off."""
    half, place = len(content) // 2, rng.randrange(len(content) or 1)
    flipped = bytes(byte ^ 1 for byte in content[place : place + 1])
    return rng.choice(
        [
            rng.randbytes(len(content)),
            content[:half].ljust(len(content), b"\0"),
            content[:half],
            content[:place] + flipped + content[place + 1 :],
        ]
    )


def _launch(environment: dict[str, str], spec: dict) -> None:
    """Launch the sweep, which resumes it if it exists."""
    os.environ.update(environment)
    try:
        Workspace().launch(spec)
    except CgsweepError as error:  # Any other error prints its traceback and fails the run.
        print(f"    The launcher said: {error}", flush=True)
    os._exit(0)


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True)
