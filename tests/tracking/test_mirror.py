import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from mlflow import MlflowClient

from cgsweep import Workspace
from tests import soak
from tests.specs import quick

pytestmark = pytest.mark.usefixtures("mlflow_on")

PREDICT = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model(sys.argv[2])
assert model.metadata.signature is not None
print(json.dumps(list(model.predict(pandas.read_parquet(sys.argv[3]))["label"])))
"""


def client_of(workspace):
    return MlflowClient(workspace.tracking_uri, workspace.tracking_uri)


@pytest.mark.slow
def test_a_moved_workspaces_model_gives_its_validation_score_in_a_new_process(
    workspace, home, tuning, tmp_path
):
    workspace.launch(tuning("crm", name="s", trials=2, set={"lp_iterations": 100}))
    soak.check_mirror(workspace, "s")
    rows = workspace.rows("s", "val")
    rows[["image"]].to_parquet(tmp_path / "rows.parquet")
    shutil.copytree(home, tmp_path / "moved é", ignore=shutil.ignore_patterns("cache"))
    shutil.rmtree(home)

    best = Workspace(tmp_path / "moved é").best("s")
    with closing(sqlite3.connect(tmp_path / "moved é/mlflow.db")) as database:
        stale = [line for line in database.iterdump() if f"{home.as_uri()}/" in line]
    assert stale == [], "MLflow stores a path in a column that relocation.PATH_COLUMNS lacks."
    ran = subprocess.run(
        [sys.executable, "-c", PREDICT, best.tracking_uri, best.model_uri, "rows.parquet"],
        env=os.environ | {"MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false", "HF_HUB_OFFLINE": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    predicted = json.loads(ran.stdout)
    assert len(set(predicted)) > 1
    assert (rows["label"] == predicted).mean() == pytest.approx(best.model.metrics["val/accuracy"])
    assert not list((tmp_path / "moved é").rglob("*.pkl"))


def test_sync_rebuilds_a_deleted_store_and_changes_nothing_the_second_time(workspace, home, cli):
    workspace.launch(quick(name="s"))
    (home / "mlflow.db").unlink()
    shutil.rmtree(home / "mlartifacts")
    # In a new process, since MLflow keeps its connections for as long as one lives.
    subprocess.run([sys.executable, "-m", "cgsweep", "sync"], check=True, capture_output=True)
    moved = Workspace(shutil.copytree(home, home.with_name("copy")))
    assert moved.sync() == ["s"]
    soak.check_mirror(moved, "s")


def test_extending_moves_the_alias_and_delete_keeps_the_model(workspace):
    workspace.launch(quick(name="s", trials=1, seeds=0))
    workspace.resume("s", 3)
    client = client_of(workspace)
    best = client.get_model_version_by_alias("s", "best")
    assert int(best.version) == 2
    assert "report.html" in [each.path for each in client.list_artifacts(best.run_id)]

    workspace.delete("s")
    assert client.get_model_version_by_alias("s", "best").version == best.version
    workspace.launch(quick(name="t", trials=1, seeds=0))
    workspace.delete("t", mlflow=True)
    assert [model.name for model in client.search_registered_models()] == ["s"]


def test_trials_go_on_while_mlflow_is_down(home, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{reserved.getsockname()[1]}")
        sweep = Workspace(home).launch(quick(name="s"))
    assert (sweep.state, sweep.trials_done) == ("finished", 3)
    assert "cgsweep sync s" in sweep.notes[-1]

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    workspace = Workspace(home)
    workspace.sync("s")
    soak.check_mirror(workspace, "s")
    assert workspace.status("s").notes == sweep.notes[:-1]


def test_a_driver_that_has_lost_its_lease_mirrors_nothing(workspace, monkeypatch):
    from cgsweep.store.writer import LeaseLostError, SweepWriter
    from cgsweep.sweep.mlflow_sync import MlflowSync

    monkeypatch.setattr(MlflowSync, "start", lambda self: None)
    finish = MlflowSync.finish

    def taken_over(self, *end):
        stale = SweepWriter(self._store.database, "s", "an older token")
        with pytest.raises(LeaseLostError):
            finish(MlflowSync(self._store, stale, self._log), *end)
        return []

    monkeypatch.setattr(MlflowSync, "finish", taken_over)
    assert workspace.launch(quick(name="s", trials=1, seeds=0)).state == "finished"
    assert not (workspace.home / "mlflow.db").exists()


def test_another_workspaces_model_of_the_same_name_is_left_alone(workspace, tmp_path, monkeypatch):
    workspace.launch(quick(name="s", trials=1, seeds=0))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", workspace.tracking_uri)
    other = Workspace(tmp_path / "other")
    other.launch(quick("lp", name="s", trials=1, seeds=0))
    name = other.best("s").model_uri.removeprefix("models:/").removesuffix("@best")
    versions = client_of(workspace).search_model_versions()
    assert name != "s" and sorted(each.name for each in versions) == ["s", name]
