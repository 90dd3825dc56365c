"""Our readers and metrics against the wilds package, and `wilds:NAME` through it."""

import sys
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import Split
from cgsweep.data.sets._files import WILDS_SPLITS
from cgsweep.data.sets.wilds import BUNDLES, OWN_READERS, SUPPORTED, UNSUPPORTED, import_wilds
from cgsweep.training.labels import score
from tests.miniatures import MINIATURES
from tests.miniatures.tables import celeba_as_in_wilds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:wilds.*")

IN_DOMAIN = {"train": Split.TRAIN, "val": Split.ID_VAL, "test": Split.ID_TEST}


def scatter(src, index, dim_size, reduce):
    return src.new_zeros(dim_size).scatter_reduce(0, index, src, reduce, include_self=False)


@pytest.fixture
def open_theirs(root, monkeypatch):
    """wilds 2.0 needs two repairs to run on pandas 3, and a package that it does not declare."""
    wilds = import_wilds()
    repairs = {
        "fmow": {"to_datetime": partial(pd.to_datetime, format="ISO8601")},
        "civilcomments": {"read_csv": partial(pd.read_csv, dtype={"split": object})},
    }
    for name, repair in repairs.items():
        reader = import_module(f"wilds.datasets.{name}_dataset")
        monkeypatch.setattr(reader, "pd", SimpleNamespace(**vars(pd) | repair))
    monkeypatch.setitem(sys.modules, "torch_scatter", SimpleNamespace(scatter=scatter))
    return partial(wilds.get_dataset, root_dir=str(root), download=False)


def column(theirs, field):
    return theirs.metadata_array[:, theirs.metadata_fields.index(field)].numpy()


def their_splits(theirs, meanings):
    by_code = {code: meanings[name] for name, code in theirs.split_dict.items()}
    return np.array([by_code.get(code, Split.UNUSED) for code in theirs.split_array])


def assert_same_images(ours, theirs, rows):
    assert len(ours.inputs) == len(rows)
    for mine, row in enumerate(rows):
        np.testing.assert_array_equal(ours.inputs.read(mine), theirs.get_input(row).convert("RGB"))


def guess(theirs, seed):
    """Their labels, with some made another of the classes that occur."""
    labels = theirs.y_array.numpy()
    random = np.random.default_rng(seed)
    return np.where(random.random(len(labels)) < 0.6, labels, random.permutation(labels))


def their_scores(theirs, predicted, rows):
    scores, _ = theirs.eval(
        torch.tensor(predicted[rows]), theirs.y_array[rows], theirs.metadata_array[rows]
    )
    return scores


def test_fmow(miniature, open_theirs):
    ours, theirs = miniature("fmow"), open_theirs("fmow")
    splits = their_splits(theirs, WILDS_SPLITS)
    rows = np.flatnonzero(splits != Split.UNUSED)
    assert_same_images(ours, theirs, rows)
    np.testing.assert_array_equal(ours.splits, splits[rows])
    to_theirs = np.array([theirs.category_to_idx[name] for name in ours.classes])
    np.testing.assert_array_equal(to_theirs[ours.labels], theirs.y_array[rows])
    regions = [theirs.metadata_map["region"][code] for code in column(theirs, "region")[rows]]
    assert [ours.domains[code] for code in ours.domain_codes] == regions

    test = ours.rows(Split.OOD_TEST)
    unscored = [ours.domains.index(name) for name in ours.unscored_domains]
    for seed in range(5):
        predicted = guess(theirs, seed)
        expected = their_scores(theirs, predicted, rows[test])
        labels = to_theirs[ours.labels[test]]
        found = score(labels, ours.domain_codes[test], predicted[rows[test]], unscored)
        assert found["accuracy"] == pytest.approx(expected["acc_avg"])
        assert found["worst_domain_accuracy"] == pytest.approx(expected["acc_worst_region"])


@pytest.mark.parametrize(
    ("name", "write", "field", "meanings", "metrics"),
    [
        (
            "iwildcam",
            MINIATURES["iwildcam"],
            "location",
            WILDS_SPLITS,
            {"accuracy": "acc_avg", "macro_f1": "F1-macro_all"},
        ),
        (
            "waterbirds",
            MINIATURES["waterbirds"],
            "background",
            IN_DOMAIN,
            {"worst_group_accuracy": "acc_wg"},
        ),
        (
            "celebA",
            celeba_as_in_wilds,
            "male",
            IN_DOMAIN,
            {"accuracy": "acc_avg", "worst_group_accuracy": "acc_wg"},
        ),
    ],
)
def test_row_for_row(name, write, field, meanings, metrics, root, load, open_theirs):
    write(root)
    ours, theirs = load(name.lower()), open_theirs(name)
    assert_same_images(ours, theirs, range(len(theirs)))
    np.testing.assert_array_equal(ours.labels, theirs.y_array)
    np.testing.assert_array_equal(ours.domain_codes, column(theirs, field))
    np.testing.assert_array_equal(ours.splits, their_splits(theirs, meanings))
    test = ours.rows(meanings["test"])
    for seed in range(5):
        predicted = guess(theirs, seed)
        expected = their_scores(theirs, predicted, test)
        found = score(ours.labels[test], ours.domain_codes[test], predicted[test])
        for metric, their_name in metrics.items():
            assert found[metric] == pytest.approx(expected[their_name])


def test_civilcomments(miniature, open_theirs):
    ours, theirs = miniature("civilcomments"), open_theirs("civilcomments")
    rows, identities = np.nonzero(np.column_stack([column(theirs, name) for name in ours.domains]))
    # wilds reads the first comment, "null", as a missing value.
    assert ours.inputs.texts[1:] == [theirs.get_input(row) for row in rows[1:]]
    np.testing.assert_array_equal(ours.labels, theirs.y_array[rows])
    np.testing.assert_array_equal(ours.domain_codes, identities)
    np.testing.assert_array_equal(ours.splits, their_splits(theirs, IN_DOMAIN)[rows])

    test = ours.rows(Split.ID_TEST)
    their_test = np.flatnonzero(theirs.split_array == theirs.split_dict["test"])
    for seed in range(5):
        predicted = guess(theirs, seed)
        expected = their_scores(theirs, predicted, their_test)
        by_group = [
            expected[f"acc_y:{y}_{identity}:1"] for y in (0, 1) for identity in ours.domains
        ]
        found = score(ours.labels[test], ours.domain_codes[test], predicted[rows[test]])
        assert found["worst_group_accuracy"] == pytest.approx(expected["acc_wg"])
        assert found["balanced_accuracy"] == pytest.approx(np.mean(by_group))


def test_camelyon17_scores_new_hospitals_as_ood(miniature):
    dataset = miniature("wilds:camelyon17")
    assert sys.modules["outdated"] is None
    for split, hospital in ((Split.OOD_VAL, 1), (Split.OOD_TEST, 2)):
        rows = dataset.rows(split)
        assert {dataset.domains[code] for code in dataset.domain_codes[rows]} == {
            f"hospital_{hospital}"
        }
        assert all(f"patient_00{hospital}" in dataset.inputs.paths[row] for row in rows)


def test_rxrx1_opens_although_wilds_writes_into_a_column(miniature):
    dataset = miniature("wilds:rxrx1", options={"domain": "experiment"})
    assert all(dataset.inputs.paths[row].endswith("_s2.png") for row in dataset.rows(Split.ID_TEST))
    assert "HUVEC-01" in dataset.domains
    assert import_module("wilds.datasets.rxrx1_dataset").pd is pd


@pytest.mark.parametrize("name", ["wilds:amazon", "wilds:yelp"])
def test_reviews_keep_their_stars(name, miniature):
    dataset = miniature(name)
    superb = np.array(["superb" in text for text in dataset.inputs.texts])
    assert len(superb) == 60
    assert (superb == (dataset.labels == dataset.classes.index("5_stars"))).all()


def test_every_data_set_of_wilds_is_accounted_for():
    theirs = {name.lower() for name in import_wilds().supported_datasets}
    assert theirs == {*SUPPORTED, *OWN_READERS, *UNSUPPORTED}


@pytest.mark.parametrize("name", BUNDLES)
def test_addresses_are_the_packages(name, open_theirs):
    reader = import_module(f"wilds.datasets.{name}_dataset")
    (theirs,) = (
        each for each in vars(reader).values() if getattr(each, "_dataset_name", 0) == name
    )
    assert BUNDLES[name] in theirs._versions_dict[SUPPORTED[name].version]["download_url"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wilds", "Say which"),
        ("wilds:poverty", "regression"),
        ("wilds:celebA", "Name it as celeba"),
        ("wilds:camelyon", "Did you mean 'camelyon17'"),
    ],
)
def test_refusals(name, message, load):
    with pytest.raises(InputError, match=message):
        load(name)


def test_unknown_field_and_damaged_table(miniature, load, root):
    with pytest.raises(InputError, match="Choose from: hospital, slide"):
        miniature("wilds:camelyon17", options={"domain": "y"})
    (root / "camelyon17_v1.0/metadata.csv").write_text(",patient\n0,1\n")
    with pytest.raises(InputError, match=r"Cannot read .*tumor"):
        load("wilds:camelyon17")
