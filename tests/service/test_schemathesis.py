import subprocess
import sys
from itertools import product

import pytest
import requests

from cgsweep.core.spec import SweepSpec
from cgsweep.extend import Defaults
from cgsweep.service.config import Limits
from tests import tiny
from tests.specs import quick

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

ODD = [
    *(None, True, 0, -1, 5e-324, 1e308, 10**40, [], [[]], {}, {"a": {}}, [None, "é", 10**400]),
    *("", " ", ".", "/", "@", "{0}{}", "é:\n", "x" * 300, "a/" * 2000, "9" * 400, "./@", "hf:."),
    *({"low": 0, "high": 1e308}, {"low": 1, "high": 2, "when": {"a": 1}}, {"value": 10**400}),
]


@pytest.fixture
def no_downloads(monkeypatch):
    def refuse(*arguments, **options):
        raise requests.ConnectionError("Tests download nothing.")

    monkeypatch.setattr(requests.Session, "send", refuse)


@pytest.fixture
def fuzz(finished, held, no_downloads, serve, tmp_path, monkeypatch):
    """Return a function that runs Schemathesis against a service whose drivers never start."""
    # Each preview of `digits` would otherwise time a ResNet-18.
    small = Defaults(backbone=tiny.timm_cnn(tmp_path / "data/cnn") + "@layer2", image_size=16)
    monkeypatch.setattr("cgsweep.data.sets._colors.SMALL_BACKBONE", small)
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
        return http.get("/metrics").text

    return run


@pytest.mark.slow
def test_generated_requests_get_documented_answers(fuzz):
    fuzz("", "--exclude-path-regex", "/events$")


@pytest.mark.slow
def test_generated_requests_about_real_sweeps_get_documented_answers(fuzz):
    # Streams come first: a resumed sweep stays queued here, and its stream would never end.
    fuzz(REAL_IDS, "--include-path-regex", "/events$")
    others = ("--exclude-path-regex", "/events$", "--exclude-method", "DELETE")
    metrics = fuzz(REAL_IDS, "--include-path-regex", "/[{]id[}]", *others)
    for kind in ("sweeps", "comparisons"):
        assert f'route="/{kind}/{{id}}/best",status="200"' in metrics


@pytest.mark.slow
def test_an_odd_value_in_a_working_spec_causes_no_server_error(no_downloads, held, http):
    """Generated specs seldom get as far as the data and the search space."""
    spec = quick("cfa")
    places = [(name,) for name in SweepSpec.model_fields]
    places += [("data", name) for name in ("d", "seed", "amplitude", "rows_per_group")]
    places += [(key, name) for key in ("set", "space") for name in ("lr", "epochs", "stage1")]
    faults = []
    for (key, *inner), value in product(places, ODD):
        changed = spec.get(key, {}) | {inner[0]: value} if inner else value
        if http.post("/sweeps", json=spec | {key: changed}).status_code >= 500:
            faults.append((key, *inner, repr(value)[:60]))
        for sweep in http.get("/sweeps?state=queued").json():
            http.post(f"/sweeps/{sweep['id']}/cancel")
    assert faults == []
