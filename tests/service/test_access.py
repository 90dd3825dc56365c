import logging
import os

import pytest

from cgsweep import InputError
from cgsweep.service.config import Config
from cgsweep.service.server import _RedactingFormatter
from tests.service.harness import client_of, refusal
from tests.specs import quick

TOKENS = {"tokens": ("write-1", "write-2"), "read_tokens": ("read-1",)}


def operations(http):
    paths = http.get("/openapi.json").json()["paths"]
    found = [(method.upper(), path) for path in paths for method in paths[path]]
    assert len(found) > 30
    return [*found, ("GET", "/openapi.json"), ("GET", "/nothing"), ("OPTIONS", "/sweeps")]


@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer write", "write-1", b"Bearer \xff", "Basic ~"]
)
def test_every_route_but_healthz_refuses_a_missing_or_wrong_token(serve, header):
    http = serve(**TOKENS)
    headers = {"Authorization": header} if header else {}
    with client_of(http.server.url) as stranger:
        for method, path in operations(http):
            answer = stranger.request(method, path.format(id="a"), headers=headers)
            if path == "/healthz":
                assert answer.json() == {"status": "ok"}
            else:
                refusal(answer, 401)


def test_a_read_only_token_changes_nothing(finished, serve):
    http = serve(**TOKENS)
    with client_of(http.server.url, "read-1") as reader:
        assert reader.get("/sweeps/done/best").status_code == 200
        for method, path in operations(http):
            if method != "GET":
                assert "read-only" in refusal(reader.request(method, path.format(id="done")), 403)
    with client_of(http.server.url, "write-2") as writer:
        assert writer.delete("/sweeps/done").status_code == 200


def test_a_browsers_password_only_reads(finished, serve):
    with client_of(serve(**TOKENS).server.url) as browser:
        assert 'Basic realm="cgsweep"' in browser.get("/").headers["WWW-Authenticate"]
        assert browser.get("/", auth=("anyone", "write-1")).status_code == 200
        refusal(browser.get("/", auth=("write-1", "")), 401)
        refusal(browser.delete("/sweeps/done", auth=("anyone", "write-1")), 401)


def test_only_the_services_own_names_are_answered(serve):
    http = serve(allowed_hosts=("lab.example",))
    for host in ("localhost", "LOCALHOST:9", "[::1]:8000", "lab.example:443"):
        assert http.get("/sweeps", headers={"Host": host}).status_code == 200
    for host in ("other.example", "127.0.0.1.other.example", "localhost@other.example", ""):
        assert "CGSWEEP_ALLOWED_HOSTS" in refusal(http.get("/", headers={"Host": host}), 400)


def test_another_site_cannot_use_the_service(held, http):
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ):
        refusal(http.post("/sweeps", json=quick(), headers=headers), 403)
        refusal(http.get("/sweeps", headers=headers), 403)
    assert not held.launched
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert http.get("/", headers=link).status_code == 200
    assert http.post("/sweeps", json=quick(), headers={"Origin": http.server.url}).is_success


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "lab.example"])
def test_listening_beyond_loopback_needs_a_token(host):
    with pytest.raises(InputError, match="Set CGSWEEP_TOKEN"):
        Config.take_from_environment(host)
    assert Config(host, read_tokens=("t",)).needs_token


def test_serve_refuses_what_it_cannot_start_with(http, cli, monkeypatch):
    monkeypatch.setattr("cgsweep.service.server.log_to_stderr", lambda config: None)
    taken = cli("serve", "--port", http.server.url.rpartition(":")[2])
    assert (taken.code, "Choose another --port" in taken.err) == (2, True)
    monkeypatch.setenv("CGSWEEP_MAX_QUEUE", "many")
    assert "CGSWEEP_MAX_QUEUE must be a whole number" in cli("serve").err


def test_tokens_leave_the_environment(monkeypatch):
    monkeypatch.setenv("CGSWEEP_TOKEN", "write-1, write-2")
    monkeypatch.setenv("CGSWEEP_READ_TOKEN", "read-1")
    config = Config.take_from_environment("127.0.0.1")
    assert config == Config(**TOKENS)
    assert not os.environ.keys() & {"CGSWEEP_TOKEN", "CGSWEEP_READ_TOKEN"}
    assert "write-1" not in repr(config)


def test_the_log_shows_no_token_or_password():
    record = logging.makeLogRecord({"msg": "/x/write-1 at postgresql://lab:hunter2@db/x"})
    assert (
        _RedactingFormatter(("write-1",))
        .format(record)
        .endswith("/x/*** at postgresql://lab:***@db/x")
    )


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "CGSWEEP_MLFLOW_URL"])
def test_mlflows_password_is_not_served(finished, mlflow_on, serve, monkeypatch, variable):
    monkeypatch.setenv(variable, "https://lab:hunter2@mlflow.example/base")
    http = serve(**vars(Config.take_from_environment("127.0.0.1")))
    assert http.get("/info").json()["mlflow_url"] == "https://mlflow.example/base"
    for route in ("/info", "/", "/sweeps/done/best", "/sweeps/done/report?format=json"):
        assert "hunter2" not in http.get(route).raise_for_status().text
