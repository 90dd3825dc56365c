"""A program written for the first release's Python API, which must keep working without an edit.

`main` needs CGSWEEP_HOME and CGSWEEP_DATA to point into an unpacked lab.tar.xz, and a service on
the same workspace.
"""

import os
from pathlib import Path
from unittest.mock import patch

import pytest

import cgsweep
from cgsweep import (
    CgsweepError,
    ConflictError,
    InputError,
    NotFoundError,
    RemoteWorkspace,
    SweepSpec,
    UnavailableError,
    Workspace,
    connect,
    load_model,
)

DATA = {"d": 4, "dimensions": 12, "dropped": 0.5, "rows_per_group": 30, "test_rows_per_group": 20}
OPTIONS = {
    "dataset": "gaussians",
    "data": DATA,
    "set": {"lp_iterations": 5},
    "trials": 2,
    "seeds": 2,
    "executor": "inline",
}


def use_specs(folder):
    spec = SweepSpec(method="crm", dataset="gaussians", budget="1h30m", holdout="red:3")
    assert (spec.budget, spec.holdout, spec.trials, spec.executor) == (5400, ("red:3",), 20, "ray")
    assert spec.but(trials=3).fields() == spec.fields() | {"trials": 3}
    assert SweepSpec.model_validate_json(spec.model_dump_json()) == spec
    assert SweepSpec.parse({"method": "lp", "dataset": "d", "image-size": 32}).image_size == 32
    (folder / "sweep.yaml").write_text("method: lp\ndataset: digits\ndata_root: sets\n")
    assert SweepSpec.from_file(folder / "sweep.yaml").data_root == str(folder / "sets")
    with pytest.raises(InputError, match="trials"):
        SweepSpec.parse({"method": "lp", "dataset": "digits", "trails": 3})
    with pytest.raises(ValueError):
        SweepSpec(method="lp", dataset="digits", trails=3)


def use_sweep(workspace, name):
    spec = SweepSpec(method="crm", name=name, **OPTIONS)
    preview = workspace.preview(spec, progress=lambda what, done, total: None)
    assert preview.spec.method == "crm" and preview.first_trial["lp_iterations"] == 5
    assert preview.plan.frozen and preview.estimate.seconds >= 0

    seen = []
    sweep = workspace.launch(spec, watch=seen.append, progress=lambda what, done, total: None)
    assert (sweep.id, sweep.state, sweep.trials_done, sweep.error) == (name, "finished", 2, None)
    assert seen[-1].state == "finished" and sweep.created_at <= sweep.finished_at
    assert workspace.launch(OPTIONS | {"method": "crm", "name": name}, detach=True).id == name
    assert workspace.resume(name, trials=3, detach=False, watch=seen.append).trials_total == 3
    assert workspace.wait(name, watch=seen.append) == workspace.status(name)
    assert workspace.sweeps()[0].id == name

    trials, best = workspace.trials(name), workspace.best(name)
    assert [trial.phase for trial in trials].count("search") == 3
    assert workspace.trials(name, first=1) == trials[1:]
    assert best.params == trials[best.trial].params and best.model.kind == "trial"
    assert best.objective.value == trials[best.trial].metrics[best.objective.name]
    assert best.test["ood_test/accuracy"].n == 2 and best.model_uri == f"models:/{name}@best"
    assert list(workspace.frame(name)["phase"]) == [trial.phase for trial in trials]
    assert workspace.study(name).best_value == best.objective.value
    assert "crm" in workspace.logs(name)

    with pytest.raises(ConflictError):
        workspace.launch(spec.but(seed=1))
    with pytest.raises(NotFoundError):
        workspace.status("absent")
    with pytest.raises(InputError):
        workspace.launch({"method": "absent", "dataset": "gaussians", "executor": "inline"})


def use_model(workspace, name, rows, folder):
    vectors = list(rows["vector"])
    model = workspace.model(name, device="cpu")
    assert workspace.export(name, folder / name) == folder / name
    exported = load_model(str(folder / name), device="cpu")
    assert exported.modality == "vector" and set(rows["label"]) <= set(exported.classes)
    assert exported.predict(vectors) == model.predict(vectors)
    (first,), probabilities = model.predict(vectors[:1]), model.probabilities(vectors)
    assert probabilities.shape == (len(rows), len(model.classes))
    assert (first.input, first.label) == ("0", model.classes[probabilities[0].argmax()])
    assert first.probability == pytest.approx(probabilities[0].max(), abs=1e-5)


def use_comparison(workspace, name):
    options = OPTIONS | {"name": name, "trials": 1}
    previews = workspace.preview_comparison(["crm", "lp"], options)
    assert [preview.spec.method for preview in previews] == ["crm", "lp"]
    comparison = workspace.compare(["crm", "lp"], options)
    assert (comparison.state, comparison.sweeps) == ("finished", (f"{name}-crm", f"{name}-lp"))
    assert comparison in workspace.comparisons() and workspace.status(name) == comparison
    assert workspace.report(name) == workspace.report(name, format="markdown")
    for format in ("table", "latex", "csv", "json"):
        assert "crm" in workspace.report(*comparison.sweeps, format=format)
    assert workspace.delete(name, mlflow=False) is None
    assert name not in [each.id for each in workspace.comparisons()]


def use_reproduction(workspace, name, data_root):
    outline = workspace.preview_reproduction("cfa-lambda")
    assert (outline.sweeps, outline.runs, outline.missing[0].dataset) == (6, 24, "fmow")
    options = {
        "name": name,
        "datasets": ["waterbirds"],
        "methods": ["ERM"],
        "backbone": f"timm:{data_root}/cnn@layer1",
        "image_size": 16,
        "holdout": "none",
        "frozen": True,
        "set": {"lp_iterations": 2},
        "trials": 1,
        "seeds": 0,
        "executor": "inline",
    }
    ended = workspace.reproduce("crm-table", options)
    assert (ended.state, ended.table, ended.members[0].row) == ("finished", "crm-table", "ERM")


def main(url, folder):
    assert cgsweep.__version__[0].isdigit()
    assert issubclass(NotFoundError, InputError) and issubclass(ConflictError, InputError)
    assert issubclass(InputError, CgsweepError) and issubclass(InputError, ValueError)
    assert issubclass(UnavailableError, CgsweepError)
    use_specs(folder)

    home, data_root = Path(os.environ["CGSWEEP_HOME"]), Path(os.environ["CGSWEEP_DATA"])
    local, remote = Workspace(home, data_root=data_root), RemoteWorkspace(url, token=None)
    assert isinstance(remote, Workspace) and issubclass(RemoteWorkspace, Workspace)
    assert isinstance(connect(), Workspace) and not isinstance(connect(), RemoteWorkspace)
    with patch.dict(os.environ, CGSWEEP_SERVER=url):
        assert isinstance(connect(), RemoteWorkspace)
    assert local.home == remote.home == home and local.tracking_uri == remote.tracking_uri
    assert remote.mlflow_url is None or isinstance(remote.mlflow_url, str)

    for name, workspace in {"local": local, "remote": remote}.items():
        use_sweep(workspace, name)
        use_model(workspace, name, local.rows(name, split="val"), folder)
        use_comparison(workspace, f"{name}-pair")
        use_reproduction(workspace, f"{name}-table", data_root)
        assert workspace.cancel(name).state == "finished"
        assert workspace.sync("finished") == ["finished"]
    with pytest.raises(InputError):
        remote.rows("remote")
