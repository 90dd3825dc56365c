"""Tests that share one cluster and run in order. test_integration.py runs them in a namespace."""

import io
import json
import os
import re
import signal
import zipfile
from collections import Counter
from pathlib import Path

import psutil
import pytest

from cgsweep.stages.features import PART_ROWS
from tests import tiny
from tests.cluster.servers import HEAD, MLFLOW, WORKERS, Cluster
from tests.specs import quick

BOTH = {WORKERS["first"], WORKERS["second"]}
COMMON = {"backbone": "timm:./cnn", "holdout": ["art:bird", "photo:cat", "sketch:dog"]}
# Heads take a quarter of a GPU each, so each worker's one CPU is what limits them.
HEADS = COMMON | {"dataset": "large", "frozen": True, "set": {"lp_iterations": 30}, "seeds": 1}
FINE_TUNES = COMMON | {
    "method": "ft",
    "dataset": "small",
    "set": {"epochs": 6, "batch_size": 8},
    "pruner": "none",
    "seeds": 0,
    "blend": False,
}


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster(Path(os.environ["CLUSTER_FOLDER"]))
    cluster.start()
    write_data(cluster.data)
    return cluster


def write_data(folder):
    tiny.timm_cnn(folder / "cnn")
    tiny.image_folder(folder / "small")
    tiny.image_folder(folder / "large", count=PART_ROWS // 12 + 100)


def launch(cluster, name, spec):
    answer = cluster.api("POST", "/sweeps", spec | {"name": name})
    assert answer.status_code == 202, answer.text


def refused(cluster, name, spec):
    """Launch a sweep that its driver refuses, and return the error."""
    launch(cluster, name, spec)
    cluster.until(name, lambda: get(cluster, f"/sweeps/{name}").json()["refusal"])
    return cluster.api("GET", f"/sweeps/{name}").json()["error"]


def get(cluster, path):
    answer = cluster.api("GET", path)
    answer.raise_for_status()
    return answer


def status(cluster, name):
    found = get(cluster, f"/sweeps/{name}").json()
    assert found["state"] in ("queued", "running", "finished"), (found["error"], log(cluster, name))
    return found


def log(cluster, name):
    return "\n".join(get(cluster, f"/sweeps/{name}/logs?limit=1000").json())


def searched(cluster, name):
    return get(cluster, f"/sweeps/{name}/trials?phase=search&limit=1000").json()


def nodes_of(text):
    return re.findall(r"(?:trial|repeat)-\d+ .* on ([\d.]+):", text)


def finish(cluster, name, budget):
    cluster.until(name, lambda: status(cluster, name)["state"] == "finished")
    trials = searched(cluster, name)
    assert [(t["number"], t["state"]) for t in trials] == [(n, "complete") for n in range(budget)]
    assert status(cluster, name)["trials_done"] == budget
    assert not [note for note in status(cluster, name)["notes"] if "MLflow" in note]
    return trials


def mlflow_client():
    from mlflow import MlflowClient

    return MlflowClient(MLFLOW, MLFLOW)


def test_a_sweep_spreads_over_the_nodes_and_builds_its_features_once(cluster):
    launch(cluster, "heads", HEADS | {"method": "cfa", "trials": 6})
    finish(cluster, "heads", 6)
    assert set(nodes_of(log(cluster, "heads"))) == BOTH
    assert "and 0.25 GPUs" in log(cluster, "heads")

    builds = [(node, Path(path)) for node, path in cluster.witnessed("built")]
    assert Counter(path.name for _, path in builds) == {"features.f32": 2, "features.npy": 1}
    assert {node for node, path in builds if path.name == "features.f32"} == {"first", "second"}
    copies = [
        next((cluster.folder / node / "cache").rglob("features.npy")).read_bytes()
        for node in ("first", "second")
    ]
    assert copies[0] == copies[1]


def test_the_best_model_loads_from_the_remote_registry(cluster, monkeypatch):
    import mlflow
    import pandas as pd

    best = get(cluster, "/sweeps/heads/best").json()
    assert (best["model_uri"], best["tracking_uri"]) == ("models:/heads@best", MLFLOW)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", MLFLOW)
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    model = mlflow.pyfunc.load_model(best["model_uri"])
    files = [cluster.data / "small" / "art" / name / "0.png" for name in tiny.CLASSES]
    answers = model.predict(pd.DataFrame({"image": [file.read_bytes() for file in files]}))

    # The service's copy comes by another way: from the head node, through the storage.
    from cgsweep.models.classifier import load_model

    folder = cluster.folder / "download"
    zipfile.ZipFile(io.BytesIO(get(cluster, "/sweeps/heads/model").content)).extractall(folder)
    own = load_model(next(folder.rglob("encoder.json")).parent).predict(files)
    assert list(answers["label"]) == [each.label for each in own]
    assert list(answers["probability"]) == pytest.approx([each.probability for each in own])


def test_the_service_reads_postgresql(cluster):
    for path in ("/", "/metrics", "/sweeps/heads/curves", "/sweeps/heads/report?format=html"):
        get(cluster, path)
    assert [each["id"] for each in get(cluster, "/sweeps?state=finished").json()] == ["heads"]
    found = get(cluster, "/sweeps/heads/trials?phase=search&sort=-seconds").json()
    assert [t["seconds"] for t in found] == sorted((t["seconds"] for t in found), reverse=True)


def test_a_request_that_no_node_can_meet_is_refused(cluster):
    # Together the workers have two CPUs.
    error = refused(cluster, "greedy", FINE_TUNES | {"cpus_per_trial": 2})
    assert "the cluster has at most 1 for one" in error


def test_workers_make_the_pass_that_labels_the_domains(cluster):
    before = len(cluster.witnessed("built"))
    spec = HEADS | {"method": "crm", "dataset": "small/art", "holdout": [], "trials": 1, "seeds": 0}
    launch(cluster, "labelled", spec)
    finish(cluster, "labelled", 1)
    assert {node for node, _ in cluster.witnessed("built")[before:]} in ({"first"}, {"second"})
    checks = log(cluster, "labelled").partition("Running crm on")[0]
    assert "and 1 GPU." in checks and "Preparing the inputs took" in checks


def test_it_waits_where_nodes_may_come_and_a_dead_driver_is_replaced(cluster):
    command = "launch lp --dataset gaussians --cpus-per-trial 2 --name patient --detach"
    done = cluster.cgsweep(*command.split(), CGSWEEP_AUTOSCALING="on")
    assert done.returncode == 0, done.stderr

    def activity():
        return (status(cluster, "patient")["activity"] or {}).get("what", "")

    cluster.until("the wait", lambda: "Waiting for resources: a worker with 2 CPUs" in activity())
    os.kill(status(cluster, "patient")["driver_pid"], signal.SIGKILL)
    cluster.until("another driver", lambda: log(cluster, "patient").count("Running lp on") == 2)
    assert cluster.api("POST", "/sweeps/patient/cancel").json()["state"] == "cancelled"


def test_a_second_sweep_gets_its_share_of_a_full_cluster(cluster):
    launch(cluster, "endless", quick("lp", executor="ray", trials=1000, sampler="random"))
    cluster.until("a full cluster", lambda: set(nodes_of(log(cluster, "endless"))) == BOTH)
    before = cluster.witnessed("built")
    launch(cluster, "late", HEADS | {"method": "crm", "trials": 4, "seeds": 0})
    trials = finish(cluster, "late", 4)

    assert status(cluster, "endless")["state"] == "running"
    first, last = trials[0]["finished_at"], trials[-1]["finished_at"]
    assert any(first < (t["finished_at"] or "") < last for t in searched(cluster, "endless"))
    assert cluster.api("POST", "/sweeps/endless/cancel").json()["state"] == "cancelled"
    assert cluster.witnessed("built") == before


def test_a_sweep_outlives_the_service_the_database_and_a_node(cluster):
    budget = 8
    launch(cluster, "tough", FINE_TUNES | {"trials": budget})
    checkpoints = cluster.folder / "second" / "cache" / "checkpoints"
    cluster.until("a fine-tune", lambda: any(checkpoints.glob("*/state.safetensors")), pause=0.02)
    # Its trial now waits for the dead node's lock to lapse, so the other faults come mid-sweep.
    cluster.kill("second")
    assert status(cluster, "tough")["trials_done"] < budget

    cluster.stop("postgres", signal.SIGINT)
    assert cluster.api("GET", "/healthz").status_code == 503
    cluster.start_postgres()
    assert status(cluster, "tough")["trials_done"] < budget

    cluster.kill("api")
    cluster.start_api()
    cluster.await_api()

    finish(cluster, "tough", budget)
    assert "and 1 GPU." in log(cluster, "tough")
    assert cluster.nodes() == {HEAD, WORKERS["first"]}
    assert log(cluster, "tough").count("Running ft on") == 1, "The driver had to start again."
    client = mlflow_client()
    experiment = client.get_experiment_by_name("cgsweep").experiment_id
    parent = client.get_model_version_by_alias("tough", "best").run_id
    runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{parent}'")
    assert [run.info.status for run in runs] == ["FINISHED"] * budget


def test_doctor_and_a_launch_name_the_node_that_is_set_up_wrongly(cluster):
    hide_data = f'mount -t tmpfs none {cluster.data} && exec "$@"'
    before = ("unshare", "--mount", "sh", "-c", hide_data, "--")
    no_gpu = {"WITNESS_REAL_GPU": "1", "CUDA_VISIBLE_DEVICES": "99"}
    cluster.start_worker("blind", before=before, AWS_SECRET_ACCESS_KEY="mistyped", **no_gpu)

    found = doctor(cluster, seconds=150)
    blind, first = WORKERS["blind"], WORKERS["first"]
    errors = {place: each["text"] for place, each in found.items() if each["level"] == "error"}
    assert errors.keys() == {(blind, "data"), (blind, "storage"), (blind, "gpu")}
    assert f"does not see {cluster.data}" in errors[blind, "data"]
    assert "The storage s3://lab/cgsweep cannot be used" in errors[blind, "storage"]
    assert errors[blind, "gpu"].startswith("GPU 0: ")
    assert found[first, "gpu"]["text"].startswith("1 × a pretend GPU")
    assert found[first, "weights"]["level"] == "warning"
    for place in ((HEAD, "database"), (HEAD, "mlflow"), (first, "storage"), (first, "versions")):
        assert found[place]["level"] == "ok"

    refusal = refused(cluster, "blind", FINE_TUNES)
    assert f"({blind}) does not see {cluster.data}" in refusal
    assert "The storage s3://lab/cgsweep cannot be used" in refusal
    assert first not in refusal and HEAD not in refusal


def test_doctor_outlasts_a_node_that_hangs(cluster):
    processes = psutil.Process(cluster.running["blind"].pid).children(recursive=True)
    (raylet,) = (each for each in processes if each.name() == "raylet")
    raylet.suspend()
    try:
        found = doctor(cluster, seconds=2)[WORKERS["blind"], "compute"]
    finally:
        cluster.kill("blind")
    # Ray itself gives the node up after about a minute.
    assert "did not answer in 4 s" in found["text"] or "left the cluster" in found["text"]


def doctor(cluster, seconds):
    """Return the findings by their node's address and their subject."""
    done = cluster.cgsweep("doctor", "--json", f"--timeout={seconds}")
    assert done.returncode == 1, done.stderr
    found = [each for each in json.loads(done.stdout) if each["node"]]
    return {(each["node"].split("(")[1][:-1], each["subject"]): each for each in found}


def test_the_cluster_refuses_a_wrong_token(cluster):
    done = cluster.cgsweep("doctor", RAY_AUTH_TOKEN="mistyped", CGSWEEP_MLFLOW="off")
    assert done.returncode == 1 and "RAY_AUTH_TOKEN" in done.stdout
    assert "Traceback" not in done.stderr


def test_no_secret_is_written_down(cluster):
    dump = cluster.folder / "dump.sql"
    # MLflow's tables are in it too.
    cluster.run(["pg_dump", "-h127.0.0.1", "-Ucgsweep", f"--file={dump}", "postgres"])
    assert "mlflow.parentRunId" in dump.read_text() and "trial-1" in dump.read_text()
    texts = {"Ray's jobs": json.dumps(cluster.ray("/api/jobs/")).encode(), dump: dump.read_bytes()}
    for name in ("logs", "ray/session_latest/logs", "artifacts", "api", "head", "first"):
        files = list(filter(Path.is_file, (cluster.folder / name).rglob("*")))
        assert files
        texts |= {file: file.read_bytes() for file in files}
    leaks = [
        (name, place)
        for name, secret in cluster.secrets.items()
        for place, text in texts.items()
        if secret.encode() in text
    ]
    assert not leaks


def test_nothing_looked_for_an_outside_address(cluster):
    assert cluster.witnessed("sought") == []
