"""Damaged files never give a wrong score or a wrong model."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from cgsweep import InputError, Workspace, load_model
from cgsweep.backbones.encoder import Encoder
from cgsweep.models.classifier import Classifier
from cgsweep.sweep import search_phase
from cgsweep.sweep.run import SweepRun
from cgsweep.training.heads import Head
from tests.damage import files_in, flip, scramble_tensors, zero_half
from tests.specs import quick
from tests.sweep.outcomes import findings


def outcome(workspace, id):
    """What a sweep found, and its head. One that is trained again outside its pack rounds apart."""
    head = Head.load(Path(workspace.best(id).model_path))
    return findings(workspace, id), head.class_weight.flatten().tolist()


def near(expected):
    return expected[0], pytest.approx(expected[1], abs=0.05)


def notes_damage(sweep):
    assert sweep.state == "finished", sweep.error
    return any("damaged" in note.lower() for note in sweep.notes)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The outcome of a sweep of heads, and of one on another seed, and the first one's home."""
    home = tmp_path_factory.mktemp("whole")
    workspace = Workspace(home / "both")
    assert not notes_damage(workspace.launch(quick(name="first")))
    shutil.copytree(home / "both", home / "first")
    workspace.launch(quick(name="other", seed=7))
    return {0: outcome(workspace, "first"), 7: outcome(workspace, "other"), "home": home / "first"}


@pytest.fixture
def used(whole, home):
    return Workspace(shutil.copytree(whole["home"], home))


@pytest.mark.parametrize(
    ("name", "damage", "seed"),
    [
        ("head.safetensors", scramble_tensors, 0),
        ("features.npy", zero_half, 7),
        ("predictions.npz", zero_half, 0),
        ("encoder.json", flip, 0),
        ("manifest.json", lambda path: flip(path, path.stat().st_size // 2), 0),
    ],
)
def test_the_next_sweep_builds_damaged_entries_again(used, whole, name, damage, seed):
    for path in files_in(used.home, name):
        damage(path)
    assert notes_damage(used.launch(quick(name="next", seed=seed)))
    assert outcome(used, "next") == near(whole[seed])


def test_damage_in_the_middle_of_a_sweep_changes_nothing(tuning, tmp_path, monkeypatch):
    def damage_all(run, trial):
        ended(run, trial)
        if trial.phase == "search" and not damaged:
            for name in ("*.npy", "*.safetensors"):
                damaged.extend(files_in(hit.home, name))
            for path in damaged:
                zero_half(path)

    spec = tuning("lp-ft", name="s", trials=2, space={}, set={"steps": 3, "lp_iterations": 5})
    calm, hit = Workspace(tmp_path / "calm"), Workspace(tmp_path / "hit")
    calm.launch(spec)
    ended, damaged = search_phase._after_trial, []
    monkeypatch.setattr(search_phase, "_after_trial", damage_all)
    assert notes_damage(hit.launch(spec))
    assert outcome(hit, "s") == outcome(calm, "s")


@pytest.mark.parametrize("name", ["head.safetensors", "model.json", "SHA256SUMS"])
def test_a_damaged_model_is_refused_until_a_resume_rebuilds_it(used, whole, tmp_path, name):
    (folder,) = (used.home / "models").glob("first-*/0")
    flip(folder / name, -5)
    for use in (lambda: used.model("first"), lambda: used.export("first", tmp_path / "out")):
        with pytest.raises(InputError, match=r"is damaged.*cgsweep resume"):
            use()
    assert notes_damage(used.resume("first"))
    assert outcome(used, "first") == near(whole[0]) and used.model("first")


def test_an_exports_checksums_leave_its_card_free(used, tmp_path):
    folder = used.export("first", tmp_path / "out")
    (folder / "README.md").write_text("My own words.")
    (folder / "notes.txt").write_text("More of them.")
    assert load_model(folder)
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=folder, check=True)
    scramble_tensors(folder / "head.safetensors")
    with pytest.raises(InputError, match=r"damaged: head\.safetensors"):
        load_model(folder)


def test_a_damaged_model_is_fetched_from_the_storage_again(home, tmp_path, monkeypatch):
    monkeypatch.setenv("CGSWEEP_STORAGE", str(tmp_path / "storage"))
    workspace, rows = Workspace(home), np.eye(12)
    workspace.launch(quick(name="s", trials=1, seeds=0))
    expected = workspace.model("s").probabilities(rows)
    scramble_tensors(next((home / "models").rglob("head.safetensors")))
    assert np.array_equal(workspace.model("s").probabilities(rows), expected)


def test_scores_that_vanish_as_their_job_ends_are_built_again(workspace, monkeypatch):
    def result(run, stage):
        if not removed:
            removed.append(run.cache.remove(stage.key))
        return reading(run, stage)

    reading, removed = SweepRun.result, []
    monkeypatch.setattr(SweepRun, "result", result)
    monkeypatch.setattr("cgsweep.sweep.packing.MAX_LOCAL_SLOTS", 0)
    assert workspace.launch(quick(trials=1, seeds=0)).state == "finished" and removed == [True]


@pytest.mark.parametrize("damage", [scramble_tensors, zero_half, lambda file: flip(file, 9)])
def test_a_file_damaged_between_its_check_and_its_use_changes_no_result(
    workspace, tmp_path, monkeypatch, damage
):
    def load(folder):
        if "entries" in folder.parts and not damaged:
            damaged.append(damage(folder / "head.safetensors"))
        return loading(folder)

    spec, clean = quick(name="s", trials=1, seeds=0), Workspace(tmp_path / "clean")
    clean.launch(spec)
    loading, damaged = Head.load, []
    monkeypatch.setattr(Head, "load", load)
    assert "Damaged files" in " ".join(workspace.launch(spec).notes)
    assert outcome(workspace, "s") == near(outcome(clean, "s"))


def save_other_weights(monkeypatch):
    def save(self, folder):
        saving(self, folder)
        scramble_tensors(folder / "head.safetensors")

    saving = Head.save
    monkeypatch.setattr(Head, "save", save)


def read_inputs_otherwise(monkeypatch):
    monkeypatch.setattr(Classifier, "_read", lambda self, given: np.roll(given, 1))


@pytest.mark.parametrize(
    ("fault", "message"),
    [(save_other_weights, "was recorded"), (read_inputs_otherwise, "answers differently")],
)
def test_a_model_that_does_not_reproduce_its_validation_is_not_saved(
    workspace, home, monkeypatch, fault, message
):
    fault(monkeypatch)
    sweep = workspace.launch(quick("lp", name="s", trials=1, seeds=0, blend=False))
    assert sweep.state == "failed" and message in sweep.error
    assert not list(home.glob("models/*/*"))


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_validating_in_half_precision_passes_the_check(workspace, tuning, monkeypatch, precision):
    def in_half(self, batch):
        with torch.autocast("cpu", precision, enabled=not loaded):
            return forward(self, batch)

    def load(self, *arguments):
        loaded.append(initialise(self, *arguments))

    forward, initialise, loaded = Encoder.forward, Classifier.__init__, []
    monkeypatch.setattr(Encoder, "forward", in_half)
    monkeypatch.setattr(Classifier, "__init__", load)
    spec = tuning("lp", trials=1, seeds=0, space={}, set={"logit_scale": 100, "lp_iterations": 30})
    assert workspace.launch(spec).state == "finished" and loaded


def test_a_damaged_export_is_refused_as_a_backbone(workspace, tuning, tmp_path):
    spec = tuning("lp", trials=1, seeds=0)
    folder = workspace.export(workspace.launch(spec).id, tmp_path / "model")
    flip(folder / "encoder.safetensors")
    with pytest.raises(InputError, match=r"damaged in encoder\.safetensors"):
        workspace.launch(spec | {"backbone": str(folder)})
