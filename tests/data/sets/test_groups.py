"""The CRM paper's benchmarks, and damage to the tables that describe a data set."""

import numpy as np
import pytest

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import TEST, VALIDATION, Split
from tests.miniatures import HOLDOUTS, MINIATURES
from tests.miniatures.tables import celeba_as_in_wilds


def cell_names(dataset):
    pairs = zip(dataset.domain_codes, dataset.labels, strict=True)
    return np.array([f"{dataset.domains[a]}:{dataset.classes[y]}" for a, y in pairs])


@pytest.mark.parametrize("name", [name for name in HOLDOUTS if HOLDOUTS[name]])
def test_dropped_group_leaves_training_and_nothing_else_moves(name, miniature, load):
    whole, dropped = miniature(name), load(name, holdout=HOLDOUTS[name])
    inside = cell_names(whole) == HOLDOUTS[name][0]
    becomes = {
        Split.TRAIN: Split.UNUSED,
        Split.ID_VAL: Split.OOD_VAL,
        Split.ID_TEST: Split.OOD_TEST,
    }
    assert dropped.splits[inside].tolist() == [becomes[split] for split in whole.splits[inside]]
    assert (dropped.splits[~inside] == whole.splits[~inside]).all()
    assert dropped.defaults.objective == "val/worst_group_accuracy"
    assert whole.defaults.objective == "val/balanced_accuracy"
    assert load(name, holdout=("none",)).defaults == whole.defaults


def test_celeba_reads_the_same_in_each_form(miniature, load, tmp_path):
    options = {"multi_attribute": True}
    original = miniature("celeba", options=options)
    celeba_as_in_wilds(tmp_path)
    images = tmp_path / "celebA_v1.0/img_align_celeba"
    images.rename(tmp_path / "aside")
    images.mkdir()
    (tmp_path / "aside").rename(images / "img_align_celeba")
    other = load("celeba", options=options, data_root=tmp_path)
    for field in ("labels", "attribute_codes", "splits"):
        np.testing.assert_array_equal(getattr(other, field), getattr(original, field))
    assert len(original.domains) == 16
    assert original.domains[original.domain_codes[3]] == "earrings+no_hat+eyeglasses+female"
    assert original.domain_codes[3] == 8 + 2


def test_celeba_matches_its_partition_by_name(miniature, load, root):
    before = miniature("celeba")
    file = root / "celeba/list_eval_partition.txt"
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(reversed(lines)))
    assert load("celeba").fingerprint == before.fingerprint
    file.write_text("".join(lines[1:]))
    with pytest.raises(InputError, match=r"lists 000001\.jpg"):
        load("celeba")


def test_metashift_pools_four_folders(miniature):
    dataset = miniature("metashift")
    for path, cell in zip(dataset.inputs.paths, cell_names(dataset), strict=True):
        scene, animal = cell.split(":")
        assert f"/{animal}({scene})/" in path
    assert [len(dataset.rows(*part)) for part in ((Split.TRAIN,), VALIDATION, TEST)] == [52, 8, 20]
    trained = {dataset.inputs.paths[row].split("/")[0] for row in dataset.rows(Split.TRAIN)}
    assert trained == {"train", "test"}


def test_nicopp_leaves_small_groups_unseen(miniature):
    dataset = miniature("nicopp")
    splits = {
        cell: sorted(dataset.splits[cell_names(dataset) == cell])
        for cell in ("water:owl", "dim:owl")
    }
    assert splits["water:owl"] == [Split.OOD_VAL, Split.OOD_TEST, Split.OOD_TEST]
    assert splits["dim:owl"] == [*[Split.TRAIN] * 3, Split.ID_VAL, Split.ID_TEST, Split.ID_TEST]
    assert dataset.defaults.objective == "val/worst_group_accuracy"


def test_multinli_joins_texts_to_labels_across_gaps(miniature):
    dataset = miniature("multinli")
    verbs = {"contradiction": "sleeps.", "entailment": "runs.", "neutral": "wins."}
    assert len(dataset.labels) == 48
    for row, cell in enumerate(cell_names(dataset)):
        negation, label = cell.split(":")
        hypothesis = dataset.inputs.read(row)[1]
        assert hypothesis.endswith(verbs[label])
        assert ("never" in hypothesis) == (negation == "negation")


def test_civilcomments_has_a_row_for_each_identity_named(miniature):
    dataset = miniature("civilcomments")
    texts = np.array(dataset.inputs.texts)
    assert texts[0] == "null"
    assert set(cell_names(dataset)[texts == 'Comment 18,\n"awful" words']) == {
        "female:toxic",
        "black:toxic",
    }
    assert 'Comment 19,\n"awful" words' not in texts


FMOW = "fmow_v1.1/rgb_metadata.csv"
BIRDS = "waterbirds_v1.0/metadata.csv"
PAIRS = "multinli_1.0/multinli_1.0_train.jsonl"


def swap(old, new):
    return lambda text: text.replace(old, new, 1)


def first_line_last(text):
    first, _, rest = text.partition("\n")
    return f"{rest}{first}\n"


@pytest.mark.parametrize(
    ("name", "file", "damage", "message"),
    [
        ("fmow", FMOW, swap("timestamp", "time"), "lacks the column 'timestamp'"),
        ("fmow", FMOW, swap("2010-03-04T", "March "), "row 2: timestamp is 'March"),
        ("fmow", FMOW, swap("train,", "training,"), "row 2: split is 'training', not one of"),
        ("fmow", FMOW, lambda text: text[:-30], "row 168: timestamp is ''"),
        ("fmow", FMOW, lambda text: "", "Cannot read"),
        ("waterbirds", BIRDS, lambda text: text.partition("\n")[0], "has no rows"),
        ("waterbirds", BIRDS, swap(".jpg,1,", ".jpg,2,"), "row 1: y is '2'"),
        ("waterbirds", BIRDS, swap("_0000.jpg", "_lost.jpg"), "_lost.jpg"),
        ("iwildcam", "iwildcam_v2.0/categories.csv", swap("2,14", "3,14"), "y is '2', not one"),
        ("celeba", "celeba/list_attr_celeba.txt", swap("Blond_", "Fair_"), "'Blond_Hair'"),
        ("celeba", "celeba/list_attr_celeba.txt", lambda text: text[:-14], "row 36: "),
        ("multinli", PAIRS, first_line_last, "disagree on the labels"),
        ("multinli", PAIRS, lambda text: text.partition("\n")[2], "refers to pair"),
        ("multinli", PAIRS, lambda text: text[:-20], "Cannot read"),
        ("multinli", PAIRS, swap("sentence2", "hypothesis"), "lacks 'sentence2'"),
        (
            "civilcomments",
            "civilcomments_v1.0/all_data_with_identities.csv",
            swap(",0.49\n", ",\n"),
            "row 1: toxicity is '', not a number",
        ),
    ],
)
def test_damaged_table_is_refused_with_the_cause(name, file, damage, message, root, load):
    MINIATURES[name](root)
    (root / file).write_text(damage((root / file).read_text()))
    with pytest.raises(InputError, match=message):
        load(name)
