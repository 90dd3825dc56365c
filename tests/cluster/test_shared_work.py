"""Models and features that pass through a storage."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from cgsweep import Workspace
from cgsweep.cache.cache import Cache
from cgsweep.cache.shared import SharedCache
from cgsweep.core.errors import CgsweepError
from cgsweep.stages import features
from cgsweep.stages.features import Features, Pretrained
from cgsweep.stages.stage import BuildContext
from cgsweep.system.storage import Storage
from cgsweep.training.reading import Reader
from tests import tiny
from tests.specs import quick
from tests.stages.tasks import load, task_of


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.setenv("CGSWEEP_STORAGE", str(tmp_path / "storage"))
    monkeypatch.setenv("CGSWEEP_DATABASE_URL", f"sqlite:///{tmp_path}/shared.db")
    return Storage(str(tmp_path / "storage"))


def test_another_machine_has_the_model_and_the_cached_trials(storage, tmp_path):
    here, there = Workspace(tmp_path / "here"), Workspace(tmp_path / "there")
    assert here.launch(quick(name="one")).state == "finished"
    rows = np.random.default_rng(0).normal(size=(5, 12))
    expected = here.model("one").probabilities(rows)
    shutil.rmtree(here.home)

    assert np.array_equal(there.model("one").probabilities(rows), expected)
    there.launch(quick(name="two"))
    assert all(trial.cached for trial in there.trials("two"))
    there.delete("one")
    assert {name.partition("-")[0] for name in storage.files("models")} == {"two"}


def test_a_model_whose_upload_was_cut_short_is_not_used(storage, tmp_path):
    Workspace(tmp_path / "here").launch(quick(name="one"))
    next((Path(storage.url) / "models").rglob("whole")).unlink()
    with pytest.raises(CgsweepError):
        Workspace(tmp_path / "there").model("one")


def test_features_built_in_parts_equal_those_built_whole(storage, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "PART_ROWS", 50)
    images = load(tiny.image_folder(tmp_path / "images"), tmp_path)
    backbone = task_of(images, tiny.timm_cnn(tmp_path / "cnn")).backbone
    stage = Features(inputs=images.inputs, pretrained=Pretrained(backbone=backbone))
    whole = np.load(BuildContext(Cache(tmp_path / "alone")).get(stage).folder / "features.npy")

    parts = stage.parts()
    assert [part.rows for part in parts] == [(0, 50), (50, 100), (100, 120)]
    # The middle one failed, or its node left.
    for name, part in (("a", parts[0]), ("b", parts[2])):
        BuildContext(SharedCache(tmp_path / name, storage)).get(part)
    read, extract = [], Reader.features
    monkeypatch.setattr(
        Reader, "features", lambda self, rows: read.extend(rows) or extract(self, rows)
    )
    joined = BuildContext(SharedCache(tmp_path / "c", storage)).get(stage)
    assert read == list(range(50, 100))
    assert whole.std(0).any() and np.array_equal(np.load(joined.folder / "features.npy"), whole)
