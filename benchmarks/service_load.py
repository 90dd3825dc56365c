"""Latency of `cgsweep serve`: of queries on 20,000 stored trials, or of launches into a long queue.

    python benchmarks/service_load.py [--clients 20] [--seconds 60] [--sweeps 200] [--trials 100]

Each client asks twice a second for the whole list, a status or a page of 100 trials, chosen at
random. Latency counts from the moment that a request was due, so a stalled service cannot hide by
holding up the next one. The stored rows are copies of one real sweep's. Exits with 1 on any error,
or with a p95 of 100 ms or more.

    python benchmarks/service_load.py --queue 1000

While one endless sweep runs, 16 clients launch bursts of 200 more, until so many are queued. Each
client sends its next request as soon as it has an answer. Exits with 1 on any error, or if a burst
has a p95 of 1 s or more.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import random
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil

PERIOD_SECONDS = 0.5
TARGET_SECONDS = 0.1
BURST, BURST_CLIENTS, LAUNCH_TARGET_SECONDS = 200, 16, 1.0
IDLE_SECONDS = 10
SPEC = {"method": "cfa", "dataset": "gaussians", "executor": "inline", "seeds": 0}
SPEC |= {"data": {"d": 4, "dropped": 0.5}, "set": {"lp_iterations": 20}}
ROUTES = {
    "list": "/sweeps",
    "status": "/sweeps/{id}",
    "trials": "/sweeps/{id}/trials?limit=100",
}


class Sample(NamedTuple):
    kind: str
    seconds: float
    ok: bool


def fill(sweeps: int, trials: int) -> None:
    from sqlalchemy import insert, select

    from cgsweep import Workspace
    from cgsweep.core.settings import Settings
    from cgsweep.store import tables
    from cgsweep.store.database import Database

    Workspace().launch(SPEC | {"name": "real", "trials": 5})
    with Database(Settings.from_environment()).write() as connection:
        sweep = connection.execute(select(tables.sweeps)).one()._asdict()
        real = [row._asdict() for row in connection.execute(select(tables.trials))]
        assert sweep["state"] == "finished", sweep["error"]
        connection.execute(tables.sweeps.delete())
        for number in range(sweeps):
            name = f"sweep-{number}"
            own = {"id": name, "uid": uuid.uuid4().hex, "created_at": sweep["created_at"] + number}
            own |= {"spec": sweep["spec"] | {"name": name, "seed": number, "trials": trials}}
            own |= {"trials_done": trials, "trials_total": trials}
            connection.execute(insert(tables.sweeps).values(sweep | own))
            copies = [real[n % len(real)] | {"sweep": name, "number": n} for n in range(trials)]
            connection.execute(insert(tables.trials), copies)


class Client:
    def __init__(self, address: str, token: str, sweeps: int, seed: int):
        self._connection = http.client.HTTPConnection(address, timeout=30)
        self._headers = {"Authorization": f"Bearer {token}"}
        self._sweeps, self._random = sweeps, random.Random(seed)

    def ask(self, kind: str) -> bool:
        route = ROUTES[kind].format(id=f"sweep-{self._random.randrange(self._sweeps)}")
        try:
            self._connection.request("GET", route, headers=self._headers)
            answer = self._connection.getresponse()
            return len(answer.read()) > 2 and answer.status == 200
        except (OSError, http.client.HTTPException):
            self._connection.close()
            return False

    def launch(self, **changes: object) -> tuple[Sample, dict[str, Any]]:
        """Post a sweep as cgsweep's client does, and return its status too."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
        began, body = time.perf_counter(), json.dumps(SPEC | changes)
        self._connection.request("POST", "/sweeps", body, self._headers | headers)
        answer = self._connection.getresponse()
        status = json.load(answer)
        return Sample("launch", time.perf_counter() - began, answer.status == 202), status

    def poll(self, seconds: float) -> list[Sample]:
        first, samples = time.perf_counter() + self._random.uniform(0, PERIOD_SECONDS), []
        for turn in range(int(seconds / PERIOD_SECONDS)):
            due, kind = first + turn * PERIOD_SECONDS, self._random.choice(list(ROUTES))
            time.sleep(max(0, due - time.perf_counter()))
            ok = self.ask(kind)
            samples.append(Sample(kind, time.perf_counter() - due, ok))
        return samples


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def measure(address: str, token: str, pid: int, options: argparse.Namespace) -> bool:
    service = psutil.Process(pid)
    clients = [Client(address, token, options.sweeps, seed) for seed in range(options.clients)]
    cpu = {}
    for kind in ROUTES:
        clients[0].ask(kind)
        before = cpu_seconds(service)
        assert all(clients[0].ask(kind) for _ in range(100))
        cpu[kind] = (cpu_seconds(service) - before) / 100
    before = cpu_seconds(service)
    with ThreadPoolExecutor(len(clients)) as pool:
        samples = [s for each in pool.map(lambda c: c.poll(options.seconds), clients) for s in each]
    cpu["all"] = (cpu_seconds(service) - before) / len(samples)

    print(f"{'':8}{'requests':>9}{'errors':>8}{'p50 ms':>8}{'p95 ms':>8}{'p99 ms':>8}{'CPU ms':>8}")
    for kind in cpu:
        own = [sample for sample in samples if kind in (sample.kind, "all")]
        cuts = statistics.quantiles([sample.seconds for sample in own], n=100)
        figures = "".join(f"{s * 1000:8.1f}" for s in (cuts[49], cuts[94], cuts[98], cpu[kind]))
        print(f"{kind:8}{len(own):9,}{sum(not sample.ok for sample in own):8}{figures}")
    memory = service.memory_info().rss / 1e6
    print(f"Service: {memory:.0f} MB. Load: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    return all(sample.ok for sample in samples) and cuts[94] < TARGET_SECONDS


def measure_launches(address: str, token: str, pid: int, options: argparse.Namespace) -> bool:
    service, passed = psutil.Process(pid), True
    _, endless = Client(address, token, 0, 0).launch(trials=1000, set={"lp_iterations": 100_000})

    def queue_processes() -> list[psutil.Process]:
        return [service, *(x for x in service.children() if x.pid != endless["driver_pid"])]

    def launch_share(first_seed: int) -> list[tuple[Sample, dict[str, Any]]]:
        client = Client(address, token, 0, 0)
        return [client.launch(seed=seed) for seed in range(first_seed, BURST, BURST_CLIENTS)]

    headings = "queued", "errors", "planned", "p50 ms", "p95 ms", "CPU ms", "processes", "MB"
    print("".join(f"{each:>10}" for each in headings))
    for queued in range(BURST, options.queue + 1, BURST):
        before = cpu_seconds(service)
        with ThreadPoolExecutor(BURST_CLIENTS) as pool:
            answers = [x for own in pool.map(launch_share, range(BURST_CLIENTS)) for x in own]
        cpu, errors = (cpu_seconds(service) - before) / BURST, sum(not x.ok for x, _ in answers)
        cuts = statistics.quantiles([sample.seconds for sample, _ in answers], n=100)
        planned = sum(status.get("planned", False) for _, status in answers)
        memory = sum(each.memory_info().rss for each in queue_processes()) / 1e6
        row = queued, errors, planned, 1000 * cuts[49], 1000 * cuts[94], 1000 * cpu
        print("".join(f"{each:10,.0f}" for each in (*row, len(queue_processes()), memory)))
        passed &= not errors and cuts[94] < LAUNCH_TARGET_SECONDS
    before = sum(map(cpu_seconds, queue_processes()))
    time.sleep(IDLE_SECONDS)
    idle = (sum(map(cpu_seconds, queue_processes())) - before) / IDLE_SECONDS
    print(f"The service and the queue then use {idle:.1%} of a core.")
    print(f"Load: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in {"clients": 20, "seconds": 60, "sweeps": 200, "trials": 100}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--queue", type=int, help="Measure launches, until so many are queued.")
    options, token = parser.parse_args(), secrets.token_urlsafe()
    with tempfile.TemporaryDirectory() as home:
        for name in [name for name in os.environ if name.startswith(("CGSWEEP_", "RAY_ADDRESS"))]:
            del os.environ[name]
        os.environ.update(CGSWEEP_HOME=home, CGSWEEP_MLFLOW="off", CGSWEEP_TOKEN=token)
        # Elsewhere, so that the clients do not share a garbage collector with torch.
        if not options.queue:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(fill, (options.sweeps, options.trials))
        command = [sys.executable, "-m", "cgsweep", "serve", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
            try:
                address = urlsplit(service.stdout.readline().split()[-1]).netloc
                run = measure_launches if options.queue else measure
                passed = run(address, token, service.pid, options)
            finally:
                # Drivers and the waiter outlive the service.
                started = psutil.Process(service.pid).children(recursive=True)
                service.terminate()
                service.wait()
                for process in started:
                    process.kill()
    sys.exit(not passed)


if __name__ == "__main__":
    main()
