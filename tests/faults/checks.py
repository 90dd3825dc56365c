"""What must hold after each fault, and at the end of each sweep."""

from collections import Counter

import pytest

from cgsweep import Workspace


def check_trials(workspace: Workspace, id: str, ended: dict) -> dict:
    """No trial that had ended is lost, changed or counted twice. Return those that have now."""
    trials = workspace.trials(id)
    assert [trial.number for trial in trials] == list(range(len(trials)))
    assert not [trial.error for trial in trials if trial.state == "failed"]
    now = {trial.number: trial for trial in trials if trial.state != "running"}
    assert all(now.get(number) == trial for number, trial in ended.items())
    return now


def check_mlflow(workspace: Workspace, id: str) -> None:
    """MLflow may be behind, but has no run twice, and no score that the database lacks."""
    from mlflow import MlflowClient

    client = MlflowClient(workspace.tracking_uri, workspace.tracking_uri)
    experiments = [each.experiment_id for each in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.`cgsweep.sweep` = '{id}'")
    assert set(Counter(run.data.tags["cgsweep.trial"] for run in runs).values()) <= {1}
    trials = {str(trial.number): trial for trial in workspace.trials(id)}
    for run in runs:
        if run.info.status == "FINISHED" and (number := run.data.tags["cgsweep.trial"]) != "parent":
            scores = {name: run.data.metrics[name] for name in trials[number].metrics}
            assert scores == pytest.approx(trials[number].metrics)


def check_model(workspace: Workspace, id: str) -> None:
    """The registered model, loaded through MLflow, earns its recorded scores."""
    import mlflow

    mlflow.set_tracking_uri(workspace.tracking_uri)
    mlflow.set_registry_uri(workspace.tracking_uri)
    best = workspace.best(id)
    model = mlflow.pyfunc.load_model(best.model_uri)
    # After folds, the validation scores are those of the folds' models.
    for split in ("test",) if workspace.status(id).spec.folds else ("val", "test"):
        rows = workspace.rows(id, split)
        accuracy = (model.predict(rows[["image"]])["label"] == rows["label"]).mean()
        assert accuracy == pytest.approx(best.model.metrics[f"{split}/accuracy"])
