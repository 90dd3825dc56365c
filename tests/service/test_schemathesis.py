import subprocess
import sys

import pytest
import requests

from cgsweep.service.config import Limits

CHECKS = (
    *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
    *("response_headers_conformance", "response_schema_conformance", "ignored_auth"),
)
# Made-up ids seldom exist, so a second run names real ones. It keeps them by never deleting.
REAL_IDS = """
[[operations]]
include-path-regex = "^/sweeps/"
parameters = { "path.id" = "done" }

[[operations]]
include-path-regex = "^/comparisons/"
parameters = { "path.id" = "pair" }
"""


@pytest.fixture
def fuzz(finished, held, serve, tmp_path, monkeypatch):
    """No driver starts, and nothing is downloaded."""

    def refuse(*arguments, **options):
        raise requests.ConnectionError("Tests download nothing.")

    monkeypatch.setattr(requests.Session, "send", refuse)
    http = serve(tokens=("secret",), limits=Limits(max_queue=10_000))

    def run(config, *options):
        (tmp_path / "schemathesis.toml").write_text(config)
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{http.server.url}/openapi.json",
        ]
        command += ["-H", "Authorization: Bearer secret", "--checks", ",".join(CHECKS)]
        command += ["--max-examples", "25", "--seed", "0", "--request-timeout", "120"]
        command += ["--max-redirects", "0", "--suppress-health-check", "all", *options]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        print(ran.stdout, ran.stderr)
        assert ran.returncode == 0

    return run


@pytest.mark.slow
def test_generated_requests_get_documented_answers(fuzz):
    fuzz("", "--exclude-path-regex", "/events$")


@pytest.mark.slow
def test_generated_requests_about_real_sweeps_get_documented_answers(fuzz):
    # A resumed sweep would stay queued, with no driver, and its stream would never end.
    fuzz(REAL_IDS, "--include-path-regex", r"\{id\}", "--include-method", "GET")
