"""A dry run is limited before its work, stops with its client, and never holds up a launch."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from cgsweep import InputError
from cgsweep.service.config import Limits
from tests import tiny
from tests.service.harness import refusal
from tests.specs import quick
from tests.waiting import until

GRID = {"d": 30, "dropped": 0, "rows_per_group": 2, "test_rows_per_group": 2}
EACH = {"dataset": "gaussians", "data": GRID, "holdout": "each", "executor": "inline"}


@pytest.fixture
def previewed(monkeypatch):
    """Stands in for the work on each sweep, and lists the sweeps."""
    specs = []

    def dry_runs(given, loader):
        return [specs.append(spec) or time.sleep(0.05) for spec in given]

    monkeypatch.setattr("cgsweep.diagnostics.dry_run.dry_runs", dry_runs)
    return specs


def send(http, body):
    """Ask for a preview over a connection of its own, and return that without the answer."""
    address, text = urlsplit(http.server.url), json.dumps(body)
    connection = socket.create_connection((address.hostname, address.port))
    head = f"POST /previews/comparison HTTP/1.1\r\nHost: {address.netloc}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n"
    connection.sendall((head + text).encode())
    return connection


def test_too_many_sweeps_are_refused_before_any_is_checked(workspace, serve, previewed):
    methods = ["lp", "crm", "erm", "cfa", "lc", "sla"]
    with pytest.raises(InputError, match="5,400 sweeps, and the limit is 5,000"):
        workspace.preview_comparison(methods, EACH)
    http = serve(limits=Limits(max_sweeps=899))
    answer = http.post("/previews/comparison", json=EACH | {"methods": ["lp"]})
    assert "900 sweeps, and the limit is 899" in refusal(answer, 422)
    assert previewed == []


def test_previews_hold_up_no_launch_and_stop_with_their_clients(held, http, previewed, monkeypatch):
    monkeypatch.setattr("cgsweep.service.routes.slow_work.MAX_WAITING_FOR_THREAD", 2)
    threads = http.server.context.preview_threads
    with ExitStack() as clients:
        for _ in range(4):
            clients.enter_context(send(http, EACH | {"methods": ["lp"]}))
        until(lambda: previewed and threads.statistics().tasks_waiting == 2)
        assert "dry runs" in refusal(http.post("/previews/sweep", json=quick()), 429)
        assert http.post("/sweeps", json=quick()).status_code == 202
    until(lambda: threads.borrowed_tokens == 0)
    assert len(previewed) < 900


def test_a_preview_ends_with_the_service(http, previewed):
    with send(http, EACH | {"methods": ["lp"]}) as connection:
        until(lambda: previewed)
        http.server.stop()
        assert connection.recv(12) == b"HTTP/1.1 503"


def test_a_preview_makes_no_long_pass_of_a_model(http, workspace, monkeypatch):
    root = workspace.settings.data_root
    tiny.image_folder(root / "images", 3), tiny.timm_cnn(root / "net")
    monkeypatch.setattr("cgsweep.sweep.launching.heavy_work.SMALL_FILES", 5)
    spec = {"method": "crm", "dataset": "images/art", "backbone": "./net", "executor": "inline"}
    assert "its workers make the pass" in refusal(http.post("/previews/sweep", json=spec), 422)


def test_the_service_is_not_ready_while_launches_stall(held, http, monkeypatch):
    monkeypatch.setattr("cgsweep.service.context.STALL_SECONDS", 0)
    mounted, workspace = threading.Event(), http.server.context.workspace
    submit = workspace.submit
    monkeypatch.setattr(workspace, "submit", lambda spec: mounted.wait(60) and submit(spec))
    with ThreadPoolExecutor(4) as pool:
        launches = [pool.submit(http.post, "/sweeps", json=quick()) for _ in range(4)]
        try:
            until(lambda: http.get("/healthz").status_code == 503, seconds=30)
        finally:
            mounted.set()
    assert [each.result().status_code for each in launches] == [202] * 4
    assert http.get("/healthz").status_code == 200
