"""Every method and every data set that is found goes through a sweep, an export and a reload."""

import json
import shutil
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest

from cgsweep import Workspace, load_model
from cgsweep.data.source import SOURCES
from cgsweep.methods._base import METHODS, FinetuneMethod
from tests import tiny
from tests.miniatures import HOLDOUTS, MINIATURES, OPTIONS, texts
from tests.stages.fixtures import HOLDOUT

# Too short to classify all rows, since any two perfect models would score alike.
SHORT = {"lp_iterations": 4, "steps": 2, "lr": 1e-3, "train_encoder": True, "method": "crm"}
TUNED = [name for name in METHODS.names() if issubclass(METHODS.load(name), FinetuneMethod)]
TEXT_SETS = {name for name, write in MINIATURES.items() if write.__module__ == texts.__name__}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("contract")


@pytest.fixture(scope="module")
def shared(folder):
    """One workspace, so that the methods share features as they do for a user."""
    return Workspace(folder / "home")


@pytest.fixture(scope="module")
def setups(folder):
    images = {"dataset": tiny.image_folder(folder / "images"), "holdout": HOLDOUT}
    table = {"dataset": tiny.text_table(folder / "texts.csv"), "holdout": HOLDOUT}
    return {
        "cnn": images | {"backbone": tiny.timm_cnn(folder / "cnn")},
        "clip": images | {"backbone": tiny.open_clip_model(folder / "clip")},
        "bert": table | {"backbone": tiny.hf_bert(folder / "bert")},
    }


def sweep(workspace, method, fixed=None, **options):
    short = {name: SHORT[name] for name in SHORT.keys() & METHODS.load(method).model_fields}
    spec = {"method": method, "trials": 2, "seeds": 1, "executor": "inline"} | options
    ended = workspace.launch(spec | {"set": short | (fixed or {})})
    assert ended.state == "finished", ended.error
    assert [trial.error for trial in workspace.trials(ended.id) if trial.error] == []
    return ended.id


def inputs_of(rows):
    if "text_pair" in rows:
        return list(zip(rows["text"], rows["text_pair"], strict=True))
    return list(rows.iloc[:, 0])


def check_export(workspace, id, folder):
    """The exported model, given the raw rows, earns the scores that the sweep recorded."""
    model, recorded = load_model(workspace.export(id, folder)), workspace.best(id).model.metrics
    for split in ("val", "test"):
        rows = workspace.rows(id, split)
        hits = defaultdict(list)
        for row, answer in zip(rows.itertuples(), model.predict(inputs_of(rows)), strict=True):
            hits[row.domain, row.label].append(answer.label == row.label)
        found = {
            f"{split}/accuracy": np.concatenate(list(hits.values())).mean(),
            f"{split}/balanced_accuracy": np.mean([np.mean(each) for each in hits.values()]),
        }
        assert found == pytest.approx({name: recorded[name] for name in found})
    return model


def encoder_bytes(folder):
    return (folder / "encoder.safetensors").read_bytes()


@pytest.fixture(scope="module")
def pretrained(setups, folder):
    """Each backbone's weights as an export stores them."""
    from PIL import Image

    from cgsweep.backbones.resolve import resolve

    found = {}
    for name, setup in setups.items():
        example = "cat" if name == "bert" else Image.new("RGB", (tiny.SIZE, tiny.SIZE))
        resolve(setup["backbone"], None, example)[1].save(folder)
        found[name] = encoder_bytes(folder)
    return found


@pytest.mark.parametrize(
    ("method", "backbone", "frozen"),
    [
        *((name, "cnn", False) for name in TUNED),
        *((name, "clip", True) for name in METHODS.names()),
        ("cfa", "clip", False),
        ("cfa", "bert", False),
        ("crm", "bert", False),
        ("group-dro", "bert", True),
        ("mixup", "bert", False),
    ],
)
def test_a_method(shared, setups, pretrained, tmp_path, method, backbone, frozen):
    id = sweep(shared, method, frozen=frozen, **setups[backbone])
    check_export(shared, id, tmp_path / "model")
    assert (encoder_bytes(tmp_path / "model") == pretrained[backbone]) == (
        frozen or shared.best(id).model.wise_alpha == 0
    )
    assert shared.best(id).test["ood_test/accuracy"].n == 1


@pytest.mark.parametrize(
    ("method", "fixed", "recipe"),
    [
        ("cfa", {"domain_labels": "zero_shot", "wise_alpha": 0.5}, "paper"),
        ("crm", {"test_prior": "train", "wise_alpha": "auto"}, "paper"),
        ("crm", {"test_prior": {"art:bird": 9}, "bias": "learned"}, "default"),
    ],
)
def test_an_ablation(shared, setups, tmp_path, method, fixed, recipe):
    id = sweep(shared, method, fixed, recipe=recipe, seeds=0, **setups["clip"])
    assert fixed.items() <= shared.best(id).params.items()
    check_export(shared, id, tmp_path / "model")


def test_a_users_prompts_and_names_make_the_zero_shot_head(shared, setups, monkeypatch):
    monkeypatch.setattr("cgsweep.sweep.driver.calibrated", lambda model, temperature: model)

    def probabilities(**options):
        id = sweep(shared, "zero-shot", seeds=0, **options, **setups["clip"])
        return shared.model(id).probabilities(inputs_of(shared.rows(id)))

    own = probabilities(prompts=["my {}"])
    swapped = probabilities(prompts=["my {}"], class_names={"cat": "dog", "dog": "cat"})
    assert np.abs(own - probabilities()).max() > 0.01 < np.abs(own - swapped).max()
    assert swapped == pytest.approx(own[:, [0, 2, 1, 3]], abs=1e-5)


def test_every_data_set_has_a_miniature():
    assert {name.partition(":")[0] for name in MINIATURES} == set(SOURCES.names())


@pytest.mark.parametrize("name", MINIATURES)
def test_a_data_set(shared, setups, tmp_path, name):
    MINIATURES[name](tmp_path)
    backbone = setups["bert" if name in TEXT_SETS else "cnn"]["backbone"]
    id = sweep(
        shared,
        "crm",
        dataset=name,
        data_root=tmp_path,
        data=OPTIONS[name],
        holdout=HOLDOUTS[name],
        backbone=None if name == "gaussians" else backbone,
        frozen=True,
        trials=1,
        seeds=0,
    )
    check_export(shared, id, tmp_path / "model")


@pytest.mark.slow
def test_crm_on_a_quick_gelu_clip_predicts_alike_in_a_new_process(workspace, tmp_path):
    source = tmp_path / "source"
    images, backbone = tiny.image_folder(source / "images"), tiny.open_clip_model(source / "clip")
    id = sweep(workspace, "crm", dataset=images, backbone=backbone, holdout=HOLDOUT, seeds=0)
    paths = sorted(map(str, shutil.copytree(images / "art/bird", tmp_path / "new").iterdir()))
    expected = check_export(workspace, id, tmp_path / "model").probabilities(paths)
    shutil.rmtree(source)
    shutil.rmtree(workspace.home)
    code = (
        "import cgsweep, sys; "
        "print(cgsweep.load_model(sys.argv[1]).probabilities(sys.argv[2:]).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model", *paths])
    assert np.array(json.loads(printed)) == pytest.approx(expected, abs=1e-5)
