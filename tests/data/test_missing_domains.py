from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cgsweep.core.errors import InputError
from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Split
from cgsweep.sweep.loader import Loader
from tests.data.samples import cells_in, load, notes

ROWS = np.arange(600)
CLASSES, DOMAINS = ROWS % 4, ROWS // 200


@pytest.fixture
def table(tmp_path):
    """Write a table whose classes lie further apart than its domains."""
    noise = np.random.default_rng(0).normal(size=(600, 20))
    vectors = 20 * np.eye(20)[CLASSES] + 8 * np.eye(20)[4 + DOMAINS] + noise
    np.save(tmp_path / "t.npy", vectors.astype(np.float32))

    def write(**columns):
        pd.DataFrame({"label": CLASSES} | columns).to_csv(tmp_path / "t.csv", index=False)
        return tmp_path / "t.csv"

    return write


@pytest.fixture
def loader():
    return Loader(Settings.from_environment())


def loaded(loader, path, method="crm", **options):
    spec = SweepSpec(method=method, dataset=str(path), **options)
    return loader.dataset(spec, path.parent, path.parent)


def test_gaps_are_filled_before_cells_are_held_out(table, loader):
    path = table(domain=np.where(ROWS % 9 == 0, np.array(list("abc"))[DOMAINS], ""))
    dataset = loaded(loader, path, holdout="a:1")
    assert np.array_equal(dataset.domain_codes, DOMAINS)
    assert cells_in(dataset, Split.OOD_TEST) == {"a:1"}
    assert "533 of the 600 rows are model-labelled" in notes(dataset)
    assert load(path).domains == ("a", "b", "c", "unlabelled")


def test_clusters_are_the_domains_and_not_the_classes(table, loader):
    dataset = loaded(loader, table())
    assert len(dataset.domains) == len(set(zip(dataset.domain_codes, DOMAINS, strict=True))) == 3
    assert "model-labelled" in notes(dataset)
    plain = loaded(loader, table(), "lp")
    assert plain.domains == ("unlabelled",)
    assert np.array_equal(plain.splits, dataset.splits)


def test_validation_and_test_classes_do_not_change_the_clusters(table, loader):
    split = np.array(["train"] * 3 + ["val", "test"])[ROWS % 5]
    before = loaded(loader, table(split=split))
    path = table(split=split, label=np.where(split == "train", CLASSES, 0))
    after = loaded(Loader(replace(loader.settings, home=path.parent / "other")), path)
    assert np.array_equal(after.domain_codes, before.domain_codes)


@pytest.mark.parametrize("vectors", [np.eye(6), np.arange(6)[:, None] % 2, np.eye(9000, 1)])
def test_tiny_and_degenerate_features_are_clustered(tmp_path, loader, vectors):
    np.save(tmp_path / "t.npy", vectors.astype(np.float32))
    rows = np.arange(len(vectors))
    split = np.where(rows < len(rows) - 2, "train", "val")
    pd.DataFrame({"label": rows % 2, "split": split}).to_csv(tmp_path / "t.csv", index=False)
    assert loaded(loader, tmp_path / "t.csv").domains in (
        ("cluster 1",),
        ("cluster 1", "cluster 2"),
    )


def test_compared_methods_share_their_clusters(table, loader):
    path = table()
    spec = SweepSpec(method="lp", dataset=str(path))
    (holdout,) = loader.scenarios(spec, ["lp", "crm"]).values()
    assert (
        loaded(loader, path, "lp", holdout=holdout).fingerprint == loaded(loader, path).fingerprint
    )


def test_a_sweep_finds_its_clusters_again(table, workspace):
    spec = {"method": "crm", "dataset": str(table()), "executor": "inline", "trials": 1, "seeds": 0}
    sweep = workspace.launch(spec | {"set": {"lp_iterations": 20}})
    assert any("model-labelled" in note for note in sweep.notes)
    assert set(workspace.rows(sweep.id)["domain"]) == {"cluster 1", "cluster 2", "cluster 3"}


def test_what_cannot_be_inferred_is_refused(table, loader):
    with pytest.raises(InputError, match="no cells to hold out"):
        loaded(loader, table(), holdout="0.2")
    split = np.array(["train", "val", "test"])[ROWS % 3]
    with pytest.raises(InputError, match="No training or validation row has a value"):
        loaded(loader, table(split=split, domain=np.where(split == "test", "a", "")))
