"""Bytes that are read must be the bytes that were fingerprinted."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cgsweep import InputError, Workspace
from cgsweep.backbones import resolve
from cgsweep.core.errors import DataChangedError
from cgsweep.data.inputs import ImageArrays, Vectors
from cgsweep.data.readers import scan
from cgsweep.sweep import driver
from tests import tiny
from tests.damage import scramble_tensors
from tests.data.samples import load
from tests.report.samples import vector_table
from tests.specs import quick
from tests.sweep.outcomes import findings


def swap(first: Path, second: Path) -> None:
    spare = first.rename(first.with_name("spare"))
    second.rename(first)
    spare.rename(second)


def before_the_search(patch, action):
    """Act once the driver has read and fingerprinted the data."""
    search = driver.search
    patch.setattr(driver, "search", lambda run: (action(), search(run)))


@pytest.mark.parametrize("reader", ["features", "decoding", "fine-tuning"])
def test_files_swapped_during_a_sweep_reach_no_cache_entry(
    workspace, tuning, tmp_path, monkeypatch, reader
):
    images = Path(shutil.copytree(tuning()["dataset"], tmp_path / "images"))
    method, fixed = ("lp", {"lp_iterations": 20}) if reader == "features" else ("ft", {"steps": 2})
    spec = tuning(method, name="s", dataset=str(images), trials=1, seeds=0, space={}, set=fixed)
    if reader == "fine-tuning":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0, total=1))
    with monkeypatch.context() as patch:
        before_the_search(patch, lambda: swap(images / "art/cat", images / "art/dog"))
        stopped = workspace.launch(spec)
    assert stopped.state == "interrupted" and "has changed" in stopped.error
    assert str(images / "art") in stopped.error

    swap(images / "art/cat", images / "art/dog")
    calm = Workspace(tmp_path / "calm")
    assert workspace.resume("s").state == calm.launch(spec).state == "finished"
    assert findings(workspace, "s") == findings(calm, "s")


def test_a_file_that_is_deleted_during_a_sweep_fails_no_trial(
    workspace, tuning, tmp_path, monkeypatch
):
    images = Path(shutil.copytree(tuning()["dataset"], tmp_path / "images"))
    before_the_search(monkeypatch, (images / "art/cat/0.png").unlink)
    stopped = workspace.launch(tuning("lp", name="s", dataset=str(images)))
    assert stopped.state == "interrupted" and "0.png can no longer be read" in stopped.error
    assert "failed" not in {trial.state for trial in workspace.trials("s")}


def test_a_table_and_its_array_are_read_once(workspace, tmp_path, monkeypatch):
    table = Path(vector_table(tmp_path / "t.csv", "abc", "xyz"))
    rows = len(table.read_text().splitlines()) - 1
    np.save(tmp_path / "t.npy", np.random.default_rng(0).normal(size=(rows, 4)).astype("f4"))
    spec = quick(name="s", dataset=str(table), data={"embedding_file": "t.npy"}, trials=1, seeds=0)
    calm = Workspace(tmp_path / "calm")
    calm.launch(spec)

    def overwrite():
        np.load(tmp_path / "t.npy", mmap_mode="r+")[:] = 1
        table.write_text("")

    before_the_search(monkeypatch, overwrite)
    workspace.launch(spec)
    assert findings(workspace, "s") == findings(calm, "s")


@pytest.mark.parametrize(("kind", "shape"), [(Vectors, (3, 4)), (ImageArrays, (3, 2, 2, 3))])
def test_a_plug_ins_memory_map_cannot_change_under_its_digest(tmp_path, kind, shape):
    np.save(tmp_path / "rows.npy", np.zeros(shape, np.uint8))
    inputs = kind(np.asarray(np.load(tmp_path / "rows.npy", mmap_mode="r"))[1:])
    assert inputs.digest
    np.load(tmp_path / "rows.npy", mmap_mode="r+")[2] = 1
    assert not np.asarray(inputs.read(0)).any()
    with pytest.raises(DataChangedError, match="Row 1"):
        inputs.read(1)


def test_folders_of_files_with_equal_sizes_and_times_cannot_be_swapped_unseen(
    tmp_path, monkeypatch
):
    def coarse(status):
        same = {"st_size": 1, "st_mtime_ns": 1, "st_ctime_ns": 1}
        return SimpleNamespace(st_mode=status.st_mode, st_ino=status.st_ino, **same)

    system = {"stat": lambda x: coarse(os.stat(x)), "fstat": lambda x: coarse(os.fstat(x))}  # noqa: PTH116
    monkeypatch.setattr(scan, "os", SimpleNamespace(**vars(os) | system))
    images = tiny.image_folder(tmp_path / "images")
    first = load(images).fingerprint
    swap(images / "art/cat", images / "art/dog")
    assert load(images).fingerprint != first


def test_a_folder_swapped_during_the_scan_leaves_no_wrong_digest_in_the_index(
    tmp_path, monkeypatch
):
    images, read_all = tiny.image_folder(tmp_path / "images"), scan._read_all

    def swapped(*arguments):
        swap(images / "art/cat", images / "art/dog")
        read_all(*arguments)
        swap(images / "art/cat", images / "art/dog")

    with monkeypatch.context() as patch:
        patch.setattr(scan, "_read_all", swapped)
        load(images)
    untouched = tiny.image_folder(tmp_path / "other")
    assert load(images).inputs.digest == load(untouched).inputs.digest


def test_weights_cannot_change_once_their_digest_is_checked(tmp_path):
    backbone, _ = resolve.resolve(tiny.hf_bert(tmp_path / "bert"), None, "a cat")
    fetched = resolve.refetch(backbone)
    checked = {name: each.clone() for name, each in fetched.network.state_dict().items()}
    scramble_tensors(tmp_path / "bert/model.safetensors")
    torch.testing.assert_close(fetched.network.state_dict(), checked)
    with pytest.raises(InputError, match="have changed"):
        resolve.refetch(backbone)


def test_a_removed_array_is_named(workspace, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("label,domain\n" + "a,x\nb,x\na,y\nb,y\n" * 30)
    np.save(tmp_path / "t.npy", np.random.default_rng(0).normal(size=(120, 4)))
    spec = quick(name="s", dataset=str(table), data={}, holdout="none", trials=1, seeds=0)
    workspace.launch(spec)
    (tmp_path / "t.npy").unlink()
    with pytest.raises(InputError, match=r"t\.npy.*restore it"):
        workspace.rows("s")
