"""Sweeps on real weights. They skip unless the weights and the data are on this machine."""

from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from cgsweep import Workspace
from tests import tiny
from tests.miniatures import MINIATURES
from tests.stages.fixtures import HOLDOUT
from tests.test_contract import check_export, sweep

pytestmark = pytest.mark.slow


def cached(repository):
    if not isinstance(try_to_load_from_cache(repository, "model.safetensors"), str):
        pytest.skip(f"needs `hf download {repository}`")
    return f"hf:{repository}"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("pretrained"))


@pytest.mark.parametrize(("method", "least"), [("cfa", 0.60), ("crm", 0.74)])
def test_frozen_dinov2_reaches_unseen_colours(shared, method, least):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    spec = {"method": method, "dataset": "color-fashion", "frozen": True, "executor": "inline"}
    ended = shared.launch(spec | {"backbone": cached("facebook/dinov2-small"), "image_size": 56})
    best = shared.best(ended.id)
    # The bound is for all ten held-out cells. Validation has five, and test the five harder ones.
    unseen = best.validation["ood_val/accuracy"].mean, best.test["ood_test/accuracy"].mean
    assert sum(unseen) / 2 >= least
    assert best.test["id_test/accuracy"].mean >= 0.70


@pytest.mark.parametrize(("method", "frozen"), [("crm", True), ("cfa", False)])
def test_distilbert_learns_texts(shared, tmp_path, method, frozen):
    id = sweep(
        shared,
        method,
        {"lp_iterations": 1000, "steps": 12, "lr": 5e-5},
        dataset=tiny.text_table(tmp_path / "texts.csv"),
        holdout=HOLDOUT,
        backbone=cached("distilbert/distilbert-base-uncased"),
        frozen=frozen,
        trials=1,
        seeds=0,
        blend=False,
    )
    # Validation and test divide the three held-out cells, and one trial selects nothing.
    scores = shared.best(id).model.metrics
    assert (scores["ood_val/accuracy"] + scores["ood_test/accuracy"]) / 2 > 0.7  # Chance is 0.25.
    check_export(shared, id, tmp_path / "model")


@pytest.mark.parametrize("family", ["open_clip", "dinov2"])
def test_cfa_on_fmow_is_registered(mlflow_on, cli, workspace, tmp_path, monkeypatch, family):
    import mlflow

    MINIATURES["fmow"](tmp_path / "data")
    small = ["--executor=inline", "--trials=1", "--seeds=1", "--set=lp_iterations=50"]
    backbone = (
        [f"--backbone={tiny.open_clip_model(tmp_path / 'clip')}"]
        if family == "open_clip"
        else [f"--backbone={cached('facebook/dinov2-small')}", "--image-size=28"]
    )
    assert cli("launch", "cfa", "--dataset=fmow", "--name=s", *small, *backbone).code == 0

    best, rows = workspace.best("s"), workspace.rows("s", "val")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", best.tracking_uri)
    labels = mlflow.pyfunc.load_model(best.model_uri).predict(rows[["image"]])["label"]
    assert best.objective.name == "ood_val/worst_domain_accuracy"
    assert (labels == rows["label"]).mean() == pytest.approx(best.model.metrics["val/accuracy"])
