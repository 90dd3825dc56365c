"""A service on a loopback port, in this process or in its own."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx2
import yaml
from sqlalchemy import update

from cgsweep.service.config import Config
from cgsweep.service.server import Server
from tests.specs import quick
from tests.waiting import until

PATIENCE_SECONDS = 180
BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
MORE = yaml.safe_dump({name: quick()[name] for name in ("data", "set", "executor")})
"""What the form's box of other options needs for a quick sweep."""


def client_of(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.Client(base_url=url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)


def post_form(http, path, **fields):
    """Send a form as a browser does from the service's own page."""
    origin = str(http.base_url).rstrip("/")
    return http.post(path, data=fields, headers=BROWSER | {"Origin": origin})


def refusal(answer, status):
    """Check the status and the format of an error response, and return its message."""
    assert answer.status_code == status, answer.text
    assert answer.json().keys() == {"error"}
    assert answer.json()["error"].keys() == {"code", "message"}
    return answer.json()["error"]["message"]


@contextmanager
def serving(config=None, port=0):
    server = Server(config or Config(), port)
    thread = threading.Thread(target=server.serve_until_stopped)
    thread.start()
    try:
        until(lambda: server.started or not thread.is_alive())
        yield server
    finally:
        server.stop()
        thread.join()


@contextmanager
def service_process(log, port=0, **variables):
    """Run `cgsweep serve`, and yield its process with the address as the attribute `url`."""
    with log.open("ab") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", "cgsweep", "serve", "--port", str(port)],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
    with process:
        try:
            process.url = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.terminate()


class Drivers:
    """Runs drivers in threads instead of slow subprocesses, and never starts Ray.

    While `held` is true no driver runs, so sweeps stay queued.
    """

    def __init__(self, run_driver):
        self.held = False
        self.launched = []
        self._run_driver, self._threads = run_driver, []

    def __call__(self, store, token, ids, detach, loader=None):
        self.launched.append((token, list(ids)))
        if self.held:
            return
        assert all(sweep.spec.executor == "inline" for sweep in store.sweeps(ids))
        if not detach:
            self._run_driver(store, token, ids, False, loader)
            return
        thread = threading.Thread(target=self._run_driver, args=(store, token, ids, False))
        self._threads.append(thread)
        thread.start()

    def join(self):
        for thread in self._threads:
            thread.join()


def change(http, table, *where, **values):
    """Change stored rows, as a driver would."""
    with http.server.context.store.database.write() as connection:
        connection.execute(update(table).where(*where).values(values))
