import numpy as np
import pandas as pd
import pytest

from cgsweep.core.errors import InputError
from cgsweep.data.checks.near_copies import find_near_copies, shorten
from cgsweep.data.dataset import TEST, VALIDATION, Split
from cgsweep.data.frame import rows_frame
from cgsweep.data.loading import check_dataset
from tests.data.samples import cells_in, load, notes, request_for, reviews, write_csv


def patients(folder, count=60):
    """Eight near-identical rows a patient, with labels that are random by patient."""
    random = np.random.default_rng(0)
    ids = np.repeat(np.arange(count), 8)
    vectors = random.normal(size=(count, 256))[ids] + 0.02 * random.normal(size=(len(ids), 256))
    np.save(folder / "scans.npy", vectors.astype(np.float32))
    columns = {"patient": ids, "label": random.choice(["ill", "well"], count)[ids]}
    pd.DataFrame(columns | {"domain": ids % 3}).to_csv(folder / "scans.csv", index=False)
    return folder / "scans.csv"


def sides_of_each_group(dataset):
    parts = ((Split.TRAIN,), VALIDATION, TEST)
    return np.bincount(np.concatenate([np.unique(dataset.groups[dataset.rows(*x)]) for x in parts]))


def test_patients_score_about_chance_only_when_they_are_named(tmp_path, workspace):
    spec = {"method": "lp", "dataset": str(patients(tmp_path)), "holdout": "none"}
    spec |= {"executor": "inline", "trials": 1, "seeds": 0, "set": {"lp_iterations": 100}}
    leaky = workspace.launch(spec)
    assert workspace.best(leaky.id).model.metrics["test/accuracy"] > 0.95
    assert any("--data group=patient" in note for note in leaky.notes)
    assert any("Near-copies may cross" in note for note in leaky.notes)
    grouped = workspace.launch(spec | {"data": {"group": "patient"}})
    assert workspace.best(grouped.id).model.metrics["test/accuracy"] < 0.75
    assert not any("inflate" in note for note in grouped.notes)


@pytest.mark.parametrize(("options", "noted"), [({}, True), ({"group": "patient"}, False)])
def test_near_copies_are_noted_unless_their_group_is_named(tmp_path, options, noted):
    from cgsweep.cache.cache import Cache
    from cgsweep.stages.near_copies import NearCopyCheck
    from cgsweep.stages.stage import BuildContext
    from tests.stages.tasks import task_of

    check = NearCopyCheck.of(task_of(load(patients(tmp_path), "none", **options)))
    result = BuildContext(Cache(tmp_path / "cache")).get(check).result
    assert result["found"] == result["scored"] * noted
    assert all(first // 8 == second // 8 for (first, _), (second, _) in result["examples"])
    assert (check.note(result) or "").startswith("Near-copies may cross") == noted


def test_planted_near_copies_are_found_among_many_rows_and_nothing_else():
    random = np.random.default_rng(0)
    x = random.normal(size=(10, 200))[np.arange(6000) % 10] + random.normal(size=(6000, 200))
    x[5000:5100] = x[:100] + 0.1 * random.normal(size=(100, 200))
    found = find_near_copies(shorten([x]), (np.arange(6000) >= 5000) * 2, np.arange(6000))
    assert sorted(found.rows) == list(range(5000, 5100))
    assert np.array_equal(found.copies, found.rows - 5000)


@pytest.mark.parametrize("holdout", [(), ("art:cat",), ("sketch:*",), ("none",)])
@pytest.mark.parametrize("spread", ["every cell", "one domain", "at random"])
def test_groups_that_span_cells_stay_on_one_side(tmp_path, holdout, spread):
    random = np.random.default_rng(0)
    rows = reviews(count=40)
    for number, row in enumerate(rows):
        ids = number % 40, f"{row['domain']} {number % 40}", random.integers(150)
        row["user"] = ids[["every cell", "one domain", "at random"].index(spread)]
    table = write_csv(tmp_path / "t.csv", rows)
    dataset = load(table, *holdout, group="user")
    assert sides_of_each_group(dataset).max() == 1
    ungrouped = load(table, *holdout)
    for split in (Split.TRAIN, Split.OOD_VAL, Split.OOD_TEST):
        assert cells_in(dataset, split) == cells_in(ungrouped, split)
    backwards = load(write_csv(table, rows[::-1]), *holdout, group="user")
    assert np.array_equal(backwards.splits[::-1], dataset.splits)


@pytest.mark.parametrize("copies", [5, 150])
def test_copies_in_different_groups_never_cross(tmp_path, copies):
    rows = [row | {"user": number // 2} for number, row in enumerate(reviews(count=40))]
    for row in rows[: 3 * copies : 3]:
        row["text"] = "Great"
    table = write_csv(tmp_path / "t.csv", rows)
    findings = check_dataset(request_for(table, "none", options={"group": "user"}))
    assert findings.duplicates == []
    assert sides_of_each_group(findings.dataset).max() == 1
    assert len(findings.dataset.rows(*TEST)) > 24


def test_groups_keep_their_splits_when_others_are_added(tmp_path):
    def splits(count):
        rows = [row | {"user": row["text"].split()[-1]} for row in reviews(count=count)]
        dataset = load(write_csv(tmp_path / "t.csv", rows), "none", group="user")
        return dataset.splits[:200].tolist()

    assert splits(200) == splits(260)


def test_too_few_groups_are_refused(tmp_path):
    rows = [row | {"site": row["domain"]} for row in reviews()]
    with pytest.raises(InputError, match="at least two groups"):
        load(write_csv(tmp_path / "t.csv", rows), "none", group="site")


def test_a_group_that_crosses_given_splits_is_reported(tmp_path):
    rows = reviews(splits=("train", "train", "val", "test"))
    rows = [row | {"user": number % 47} for number, row in enumerate(rows)]
    assert "test: 1 of 47" in notes(load(write_csv(tmp_path / "t.csv", rows), group="user"))


def test_a_category_is_not_taken_for_an_id(tmp_path):
    rows = [row | {"month": n % 12, "user": n // 4} for n, row in enumerate(reviews(count=40))]
    said = notes(load(write_csv(tmp_path / "t.csv", rows)))
    assert "'user' looks like an id" in said
    assert "'month' looks" not in said


def test_rows_have_ids_that_lead_back_to_the_source(tmp_path, photos):
    rows = reviews()
    frame = rows_frame(load(write_csv(tmp_path / "t.csv", rows)), "test")
    assert [rows[place]["text"] for place in frame["id"]] == frame["text"].tolist()
    frame = rows_frame(load(photos), "val")
    assert [(photos / path).read_bytes() for path in frame["id"]] == frame["image"].tolist()
