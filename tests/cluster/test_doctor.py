"""The checks, with no Ray: where a cluster would answer, this process does."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import psutil
import pytest
from huggingface_hub import constants as hub

from cgsweep.core.errors import InputError, UnavailableError
from cgsweep.core.settings import Settings
from cgsweep.core.version import __version__
from cgsweep.diagnostics import checks, doctor
from cgsweep.diagnostics.doctor import examine
from cgsweep.store.database import Database
from cgsweep.sweep import environment
from cgsweep.sweep.environment import check_cluster, check_this_node, sqlite_warning
from cgsweep.sweep.execution import ray_jobs
from cgsweep.system.storage import Storage
from cgsweep.training import devices
from tests.specs import quick


@pytest.fixture(autouse=True)
def hub_cache(monkeypatch, tmp_path):
    """Keep `doctor` from asking the real hub for CLIP's weights."""
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture
def server():
    """Return a function that serves some paths on loopback, and returns the address."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in answers else 404)
            for name in ("ETag", "X-Repo-Commit", "Content-Length"):
                self.send_header(name, str(len(answers.get(self.path, ""))))
            self.end_headers()
            self.wfile.write(answers.get(self.path, "").encode() * (self.command == "GET"))

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield lambda more: answers.update(more) or f"http://127.0.0.1:{listener.server_port}"
        listener.shutdown()


def finding(subject, seconds=120):
    (found,) = (x for x in examine(Settings.from_environment(), seconds) if x.subject == subject)
    return found.level, found.text


@pytest.fixture
def settings():
    return Settings.from_environment()


@pytest.fixture
def mount(monkeypatch):
    def set_up(systems):
        found = [SimpleNamespace(mountpoint=str(at), fstype=kind) for at, kind in systems.items()]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)

    return set_up


def test_sqlite_is_warned_of_only_on_a_network_file_system(settings, mount, tmp_path):
    mount({"/": "ext4", tmp_path: "nfs4"})
    assert "(nfs4)" in sqlite_warning(settings)
    assert sqlite_warning(replace(settings, database_url="postgresql://db/cgsweep")) is None
    mount({"/": "lustre", tmp_path: "xfs", tmp_path / "ho": "nfs"})
    assert sqlite_warning(settings) is None


def test_doctor_and_a_launch_show_the_warning(cli, workspace, mount):
    mount({"/": "lustre"})
    findings = cli("doctor", "--json").json
    assert (findings[1]["subject"], findings[1]["level"]) == ("database", "warning")
    assert findings[1]["text"] in workspace.preview(quick()).plan.notes


def test_doctor_reports_each_fault_and_no_password(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CGSWEEP_STORAGE", str(tmp_path / "file"))
    # A socket in an empty folder: no server is there.
    monkeypatch.setenv("CGSWEEP_DATABASE_URL", f"postgresql://me:hidden@/lab?host={tmp_path}")
    ran = cli("doctor")
    assert ran.code == 1 and "hidden" not in ran.out + ran.err
    failed = [line.split()[1] for line in ran.out.splitlines() if line.startswith("error")]
    assert failed == ["database", "storage"]


def test_a_node_reports_what_it_does_not_see(tmp_path, monkeypatch):
    Storage(str(tmp_path)).write("marker", b"1")
    sound = {
        "paths": [str(tmp_path)],
        "storage": str(tmp_path),
        "marker": "marker",
        "cache": str(tmp_path / "cache"),
    }
    assert check_this_node(sound) == {"version": __version__, "problems": []}
    for change, words in [
        ({"paths": [str(tmp_path / "lost")]}, "Mount the data"),
        ({"storage": str(tmp_path / "its own disk")}, "a folder that every node mounts"),
        ({"cache": str(tmp_path / "marker" / "cache")}, "Set CGSWEEP_NODE_CACHE"),
    ]:
        (fault,) = check_this_node(sound | change)["problems"]
        assert words in fault
    monkeypatch.setenv("CGSWEEP_NODE_CACHE_GB", "lots")
    assert "CGSWEEP_NODE_CACHE_GB" in check_this_node(sound)["problems"][0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"versions": {"gpu-1": __version__, "gpu-2": "0.0.1"}}, "^The node gpu-2 has cgsweep 0.0"),
        ({"workspace": "another"}, "another database"),
    ],
)
def test_another_version_or_database_is_refused(settings, monkeypatch, change, words):
    def ask(*_):
        return {"nodes": [], "problems": [], "versions": {}, "workspace": Database(settings).uid()}

    monkeypatch.setattr(environment, "run_job", ask)
    assert check_cluster(settings, []) == []
    monkeypatch.setattr(environment, "run_job", lambda *_: ask() | change)
    with pytest.raises(InputError, match=words):
        check_cluster(settings, [])


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("postgresql://me@db/lab", True),
        ("postgresql://me:hidden@db/lab", False),
        ("postgresql://db/lab?user=me&password=hidden", False),
    ],
)
def test_a_url_with_a_password_is_not_sent_to_the_cluster(settings, url, sent):
    variables = ray_jobs.job_environment(replace(settings, database_url=url))
    assert variables.get("CGSWEEP_DATABASE_URL") == (url if sent else None)


def test_a_gpu_that_torch_cannot_use_is_an_error(cli, monkeypatch):
    if devices.count_gpus():
        pytest.skip("This machine has a GPU.")
    assert finding("gpu") == ("ok", "none, so trials use CPUs")
    monkeypatch.setattr(devices, "count_gpus", lambda: 2)
    ran = cli("doctor")
    assert ran.code == 1 and "error   gpu       GPU 0 and 1: " in ran.out and "driver" in ran.out


def test_each_gpu_is_checked(monkeypatch):
    def check_gpu(index):
        if index == 2:
            raise devices.UnusableGpuError("It is broken.")
        return "H100"

    monkeypatch.setattr(devices, "check_gpu", check_gpu)
    monkeypatch.setattr(devices, "count_gpus", lambda: 4)
    assert finding("gpu") == ("error", "GPU 2: It is broken.")
    assert checks.check_gpus(offered=2).startswith("2 × H100")
    with pytest.raises(UnavailableError, match="GPU 2: It is broken"):
        checks.check_gpus(offered=0)
    monkeypatch.setattr(devices, "count_gpus", lambda: 2)
    with pytest.raises(checks.Caution, match="none of its 2 GPUs"):
        checks.check_gpus(offered=0)


def test_a_check_that_hangs_is_named_and_the_next_one_runs():
    never = threading.Event()
    found = checks.run_checks({"gpu": never.wait, "data": lambda: "fine"}, seconds=0.5)
    never.set()
    assert [(each.subject, each.level) for each in found] == [("gpu", "error"), ("data", "ok")]
    assert "hung" in found[0].text


def test_clips_weights_are_found_on_the_hub_or_in_its_cache(hub_cache, server, monkeypatch):
    level, text = finding("weights")
    assert level == "warning" and f"hf download {checks.CLIP_REPOSITORY}" in text

    url = server({f"/{checks.CLIP_REPOSITORY}/resolve/main/{checks.CLIP_FILES[0]}": "weights"})
    with monkeypatch.context() as online:
        template = hub.HUGGINGFACE_CO_URL_TEMPLATE.replace(hub.ENDPOINT, url)
        online.setattr(hub, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        online.setattr(hub, "ENDPOINT", url)
        online.setattr(hub, "HF_HUB_OFFLINE", False)
        online.setenv("no_proxy", "127.0.0.1")
        assert finding("weights") == ("ok", f"CLIP's can be downloaded from {url}")

    folder = hub_cache / f"models--{checks.CLIP_REPOSITORY.replace('/', '--')}"
    for name, text in {"refs/main": "c0", f"snapshots/c0/{checks.CLIP_FILES[1]}": ""}.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    assert finding("weights") == ("ok", f"CLIP's are in {hub_cache}")


def test_the_weights_that_it_looks_for_are_those_of_clip():
    from open_clip import constants, get_pretrained_cfg

    from cgsweep.backbones.resolve import PAPERS

    source = get_pretrained_cfg(*PAPERS["clip"].removeprefix("open_clip:").split("/"))
    assert source["hf_hub"] == f"{checks.CLIP_REPOSITORY}/"
    assert (constants.HF_SAFE_WEIGHTS_NAME, constants.HF_WEIGHTS_NAME) == checks.CLIP_FILES


@pytest.mark.parametrize(
    ("version", "artifacts", "boto3", "expected"),
    [
        ("3.1.0", "mlflow-artifacts:/1", False, ("ok", "version 3.1.0")),
        ("3.1.0", "s3://lab/1", True, ("ok", "version 3.1.0")),
        ("3.1.0", "s3://lab/1", False, ("error", "pip install boto3")),
        ("2.22.1", "mlflow-artifacts:/1", False, ("error", "Upgrade it to version 3")),
        (
            "<html>Sign in",
            "mlflow-artifacts:/1",
            False,
            ("error", "does not give MLflow's version"),
        ),
    ],
)
def test_an_mlflow_server_needs_version_3_and_its_bucket_boto3(
    mlflow_on, server, monkeypatch, version, artifacts, boto3, expected
):
    experiment = json.dumps({"experiment": {"experiment_id": "1", "artifact_location": artifacts}})
    routes = ("get-by-name?experiment_name=cgsweep", "get?experiment_id=1")
    answers = {f"/api/2.0/mlflow/experiments/{route}": experiment for route in routes}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server(answers | {"/version": version}))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("cgsweep.tracking.health.find_spec", lambda name: boto3 or None)
    level, text = finding("mlflow")
    assert level == expected[0] and expected[1] in text


@pytest.mark.parametrize(
    ("change", "level", "words"),
    [
        ({"torch": f"{checks.versions()['torch'].partition('+')[0]}+cu126"}, "ok", "cu126"),
        ({"torch": "2.0.1"}, "warning", "It has torch 2.0.1, and the head"),
        ({"Python": "3.11.1"}, "error", "one patch version"),
        ({"cgsweep": "0.0.1"}, "error", "It has cgsweep 0.0.1, and this machine"),
    ],
)
def test_a_workers_versions_are_compared(monkeypatch, change, level, words):
    def answer(name, versions):
        node, value = {"name": name, "cpus": 1, "gpus": 0}, {"versions": versions, "findings": []}
        return {"node": node, "is_head": name == "head", "outcome": "returned", "value": value}

    answers = [answer("head", checks.versions()), answer("worker", checks.versions() | change)]
    monkeypatch.setattr(doctor, "run_job", lambda *_: answers)
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:9")
    head, worker = examine(Settings.from_environment(), 120)[-2:]
    assert (head.node, head.level, worker.node, worker.level) == ("head", "ok", "worker", level)
    assert words in worker.text
