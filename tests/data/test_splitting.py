import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import Defaults, Grid, Split
from cgsweep.data.loading import check_dataset
from cgsweep.data.readers.table import TableSource
from cgsweep.data.splits.splitting import draw_splits
from tests.data.samples import (
    CLASSES,
    DOMAINS,
    cells_in,
    load,
    notes,
    request_for,
    reviews,
    split_by_input,
    write_csv,
)

GIVEN = ("train", "train", "train", "val", "test", "test")


def test_shares(tmp_path):
    dataset = load(write_csv(tmp_path / "t.csv", reviews(count=500)), "art:cat")
    assert np.bincount(dataset.splits) == pytest.approx([0, 4400, 550, 250, 550, 250], rel=0.1)

    grid = Grid(dataset.classes, dataset.attributes)
    cells = grid.locate(dataset.labels, dataset.attribute_codes)
    nine_to_one = draw_splits(dataset.inputs.content_keys, cells, grid, {}, id_test=False)
    assert np.bincount(nine_to_one).tolist() == [0, 5400, 600]


def test_neither_place_nor_order_matters(photos, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "elsewhere/copy")
    assert load(moved).fingerprint == load(photos).fingerprint

    rows = reviews()
    in_order = split_by_input(load(write_csv(tmp_path / "a.csv", rows)))
    random.Random(0).shuffle(rows)
    assert split_by_input(load(write_csv(tmp_path / "b.csv", rows))) == in_order


def test_old_rows_keep_their_splits_when_rows_are_added(tmp_path):
    before, after = (
        split_by_input(load(write_csv(tmp_path / "t.csv", reviews(count=count))))
        for count in (200, 300)
    )
    assert {text: after[text] for text in before} == before


def test_copies_stay_together_even_across_cells(photos):
    for number in range(10):
        shutil.copy(photos / f"art/dog/{number}.png", photos / f"art/dog/copy{number}.png")
        shutil.copy(photos / f"art/dog/{number}.png", photos / f"photo/dog/copy{number}.png")
        shutil.copy(photos / f"art/cat/{number}.png", photos / f"photo/cat/copy{number}.png")
    findings = check_dataset(request_for(photos, "art:cat"))
    assert findings.duplicates == []
    splits = split_by_input(findings.dataset)
    for number in range(10):
        assert splits[f"art/dog/{number}.png"] == splits[f"photo/dog/copy{number}.png"]
        assert splits[f"photo/cat/copy{number}.png"] != Split.TRAIN


@pytest.mark.parametrize("seed", range(20))
def test_no_class_or_domain_leaves_training(tmp_path, seed):
    pick = random.Random(seed)
    rows = [
        {"text": f"t{pick.randrange(200)}", "label": pick.choice("abcdefgh"), "domain": domain}
        for domain in pick.choices("uvwxyz", weights=[20, 10, 5, 2, 1, 1], k=100)
    ]
    dataset = load(write_csv(tmp_path / "t.csv", rows), "none")
    train = dataset.rows(Split.TRAIN)
    assert len(set(dataset.labels[train])) == len(dataset.classes)
    assert len(set(dataset.domain_codes[train])) == len(dataset.domains)


def test_a_class_that_is_all_copies_of_held_out_rows_is_refused(tmp_path):
    rows = [row | {"text": "same"} if row["label"] == "cat" else row for row in reviews()]
    with pytest.raises(InputError, match="Nothing is left to train on for class 'cat'"):
        load(write_csv(tmp_path / "t.csv", rows), "art:cat")


def test_given_splits_are_ood_where_training_lacks_the_cell(tmp_path):
    gaps = {("art", "cat", "train"), ("photo", "dog", "train")}
    rows = [row for row in reviews(splits=GIVEN) if _key(row) not in gaps]
    dataset = load(write_csv(tmp_path / "t.csv", rows))
    assert cells_in(dataset, Split.OOD_VAL) == {"art:cat", "photo:dog"}
    assert cells_in(dataset, Split.OOD_TEST) == {"art:cat", "photo:dog"}


def _key(row):
    return row["domain"], row["label"], row["split"]


def test_a_holdout_takes_training_rows_away_and_keeps_the_inputs(tmp_path):
    table = write_csv(tmp_path / "t.csv", reviews(splits=GIVEN))
    whole, held = load(table), load(table, "art:cat")
    assert "no OOD scores" in notes(whole)
    assert held.inputs.digest == whole.inputs.digest
    changed = held.splits[held.splits != whole.splits].tolist()
    assert changed == [Split.UNUSED] * 3 + [Split.OOD_VAL] + [Split.OOD_TEST] * 2


@pytest.mark.parametrize("holdout", [(), ("0.25",), ("art:cat", "photo:dog")])
@pytest.mark.parametrize("given", [GIVEN, ("train",) * 4 + ("test",)])
def test_test_labels_change_nothing_else(tmp_path, holdout, given):
    rows = reviews(splits=given)[::-1]
    before = load(write_csv(tmp_path / "t.csv", rows), *holdout)
    is_test = np.array([row["split"] == "test" for row in rows])
    for row in np.array(rows)[is_test]:
        row.update(label="cat", domain="art")
    after = load(write_csv(tmp_path / "t.csv", rows), *holdout)

    assert (after.classes, after.attributes) == (before.classes, before.attributes)
    assert (after.defaults, after.inputs.digest) == (before.defaults, before.inputs.digest)
    for field in ("labels", "attribute_codes", "splits"):
        assert np.array_equal(getattr(after, field)[~is_test], getattr(before, field)[~is_test])
    assert np.isin(after.splits[is_test], (Split.ID_TEST, Split.OOD_TEST, Split.UNUSED)).all()


def test_a_class_that_only_test_has_is_refused(tmp_path):
    rows = reviews(splits=GIVEN)
    rows[4]["label"] = "new"
    with pytest.raises(InputError, match="line 6: 'label' is 'new', which no training"):
        load(write_csv(tmp_path / "t.csv", rows))


def test_validation_is_taken_from_training_when_none_is_given(tmp_path):
    dataset = load(write_csv(tmp_path / "t.csv", reviews(splits=("train",) * 10 + ("test",))))
    assert np.bincount(dataset.splits).tolist() == [0, 108, 12, 0, 12]
    assert "a tenth of training" in notes(dataset)


def test_a_group_with_no_validation_rows_is_named(tmp_path):
    given = ("train", *["val", "test"] * 5)
    rows = [row for row in reviews(splits=given) if _key(row) != ("art", "cat", "val")]
    table = write_csv(tmp_path / "t.csv", rows)
    assert check_dataset(request_for(table)).small_groups == [(("art", "cat"), 0, 5)]
    assert "left out of that split's scores" in notes(load(table))


def test_copies_across_given_splits_are_reported(tmp_path):
    rows = reviews(splits=GIVEN)
    rows[1]["text"] = rows[2]["text"]
    rows[4]["text"] = rows[0]["text"]
    table = write_csv(tmp_path / "t.csv", rows)
    assert [each.tolist() for each in check_dataset(request_for(table)).duplicates] == [[0, 4]]
    assert "row 1 (train), row 5 (id_test)" in notes(load(table))


@pytest.mark.parametrize(
    ("classes", "holdout", "objective"),
    [
        (CLASSES, ["art:cat", "photo:dog"], "ood_val/accuracy"),
        (CLASSES, ["art:cat", "photo:cat"], "val/balanced_accuracy"),
        (CLASSES[:2], ["art:cat"], "val/balanced_accuracy"),
        (CLASSES, ["none"], "val/balanced_accuracy"),
    ],
)
def test_only_a_papers_data_selects_on_unseen_cells_alone(
    tmp_path, monkeypatch, classes, holdout, objective
):
    table = write_csv(tmp_path / "t.csv", reviews(DOMAINS, classes))
    assert load(table, *holdout).defaults.objective == "val/all_cells_accuracy"
    monkeypatch.setattr(TableSource, "follows_paper", True)
    assert load(table, *holdout).defaults.objective == objective


def test_a_sources_objective_falls_back_when_its_split_is_empty(tmp_path, monkeypatch):
    read = TableSource.read
    suggested = Defaults(objective="ood_val/macro_f1")
    monkeypatch.setattr(
        TableSource, "read", lambda *given: replace(read(*given), defaults=suggested)
    )
    table = write_csv(tmp_path / "t.csv", reviews())
    assert load(table, "art:cat").defaults.objective == "ood_val/macro_f1"
    fallen = load(table, "none")
    assert fallen.defaults.objective == "val/macro_f1"
    assert "ood_val has no rows" in notes(fallen)
