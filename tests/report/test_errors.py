"""What a model gets wrong: the analysis on known answers, and the commands on real sweeps."""

import base64
import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cgsweep import ConflictError, InputError, Workspace
from cgsweep.data.inputs import ImageFiles
from cgsweep.data.previews import preview
from cgsweep.report.errors.analysis import analyse
from cgsweep.report.errors.answers import Answers
from cgsweep.store import tables
from tests import tiny
from tests.formats.lab import fine_tune_steps
from tests.report.samples import mislabelled_images, report_of, vector_table
from tests.specs import quick

# Rows are the domains x and y, and columns the classes a to e. x lacks a and b.
TRAIN = np.array([[0, 0, 40, 40, 40], [40, 40, 40, 40, 4]])


class Names:
    classes, domains = tuple("abcde"), tuple("xy")


def analysis_of(said, train=TRAIN):
    """`said` maps a cell, such as "xa", to the classes that its rows were taken for."""
    rows = [
        ("xy".index(cell[0]), "abcde".index(cell[1]), "abcde".index(answer))
        for cell, answers in said.items()
        for answer in answers
    ]
    domains, labels, predicted = np.array(rows).T
    answers = Answers(
        labels=labels,
        domains=domains,
        ood=train[domains, labels] == 0,
        folds=np.zeros(len(rows), int),
        predicted=predicted,
        probability=np.linspace(0.5, 1, len(rows)),
        train_counts=train[None],
        ids=list(range(len(rows))),
        previews={},
    )
    return analyse("id", Names, "val", Answers.unpack(answers.pack()))


def test_the_worst_cell_is_named_with_its_cause():
    found = analysis_of({"xa": "aacccddb", "ya": "aaaab", "xc": "ccccd", "yb": "a"})
    assert found.summary[0] == (
        "On validation, the worst cell is “a” in “x”, with 25.0% of its 8 rows right. Training "
        "never had this combination; in the domains that had it, “a” is 80.0% right. Its 6 "
        "errors go most often to “c” (3) and “d” (2), which training did have in “x”. Cells with "
        "fewer than 5 rows are not ranked."
    )
    assert (found.rows, found.errors) == (19, 9)
    assert [mistake.id for mistake in found.cells[0].mistakes] == [7, 6, 5, 4, 3, 2]
    assert {(x.label, x.predicted): x.rows for x in found.confusion}["a", "b"] == 2
    rare = analysis_of({"ye": "eeaaa", "xe": "eeeee"}).summary
    assert "only 4 rows of it, against 40 in a typical cell" in rare[0]
    assert rare[1] == "Validation has no row of the 2 cells that training lacks."
    assert analysis_of({"xa": "aa"}).summary == ("The model gets all 2 validation rows right.",)


@pytest.mark.parametrize(
    ("unseen", "seen", "shares", "outcome"),
    [
        ("cd" * 20, "bcde" * 10, (1, 0.75, 0.75), "leans"),
        ("c" * 40, "c" * 40, (1, 0.75, 1), "like_seen_cells"),  # a looks like c everywhere.
        ("bcde" * 10, "b" * 40, (0.75, 0.75, 0), "like_chance"),
        ("cd" * 20, "a", (1, 0.75, None), "leans"),
        ("c" * 9, "b" * 40, (1, 0.75, 0), "too_few"),
    ],
)
def test_errors_in_unseen_cells_are_set_against_chance_and_seen_cells(
    unseen, seen, shares, outcome
):
    found = analysis_of({"xa": unseen, "ya": seen, "xc": "a" * 30}).shortcut
    assert (found.share, found.by_chance, found.in_seen_cells) == shares
    assert (found.errors, found.outcome) == (len(unseen), outcome)


def test_random_errors_are_seldom_called_a_shortcut():
    random = np.random.default_rng(0)
    draws = ({x: random.choice(list("bcde"), 60) for x in ("xa", "ya")} for _ in range(200))
    assert sum(analysis_of(said).shortcut.outcome == "leans" for said in draws) <= 10


def test_a_domain_that_had_every_other_class_shows_nothing():
    found = analysis_of({"xa": "bcde" * 10}, np.array([[0, 9, 9, 9, 9], [9, 9, 9, 9, 9]]))
    assert found.shortcut is None and "every error must go to" in found.summary[1]
    train = np.array([[0, 9, 9, 9, 9], [9, 0, 0, 9, 9]])
    found = analysis_of({"xa": "bcde" * 10, "yb": "ac"}, train).shortcut
    assert (found.errors, found.left_out, found.share) == (2, 40, 0.5)


def test_an_image_that_is_gone_costs_only_its_thumbnail(tmp_path):
    Image.new("RGB", (300, 150)).save(file := tmp_path / "a.jpg", comment="a patient's name")
    digests = np.frombuffer(hashlib.sha256(file.read_bytes()).digest(), np.uint8)[None]
    inputs = ImageFiles(tmp_path, ["a.jpg"], digests)
    jpeg = base64.b64decode(preview(inputs, 0)["thumbnail"].partition(",")[2])
    assert Image.open(io.BytesIO(jpeg)).size == (112, 56) and b"patient" not in jpeg
    file.unlink()
    assert preview(inputs, 0) == {}


@pytest.fixture(scope="module")
def _pictures(tmp_path_factory, cnn):
    folder = tmp_path_factory.mktemp("pictures")
    images = mislabelled_images(folder / "images")
    spec = quick("lp", name="pictures", dataset=images, data={}, set={})
    spec |= {"backbone": cnn, "frozen": True, "holdout": "photo:cat", "trials": 1, "seeds": 0}
    Workspace(folder / "home").launch(spec)
    return folder, spec


@pytest.fixture
def pictures(_pictures, home):
    """A workspace of its own with a sweep on images, half of whose photo:cat are dogs."""
    shutil.copytree(_pictures[0] / "home", home)
    return Workspace(home)


def forget_answers(workspace):
    named = tables.attachments.c.name.startswith("answers-")
    workspace._store.database.execute(tables.attachments.delete().where(named))


@pytest.mark.parametrize("split", ["val", "ood_val", "id_test", "test"])
def test_predictions_are_those_of_the_exported_model(pictures, split):
    found, rows = pictures.predictions("pictures", split), pictures.rows("pictures", split)
    assert found[["id", "label", "domain"]].equals(rows[["id", "label", "domain"]])
    predicted = pictures.model("pictures").predict(rows["image"])
    assert found["predicted"].tolist() == [each.label for each in predicted]
    assert found["probability"].tolist() == pytest.approx([x.probability for x in predicted], 1e-3)
    scores = pictures.best("pictures").model.metrics
    assert found["correct"].mean() == pytest.approx(scores[f"{split}/accuracy"])


def test_the_planted_mistakes_are_found_and_shown(pictures, cli, tmp_path):
    worst = cli("errors", "pictures", "--json").json["cells"][0]
    assert (worst["domain"], worst["label"], worst["train_rows"]) == ("photo", "cat", 0)
    assert {each["predicted"] for each in worst["mistakes"]} == {"dog"}
    assert all("/odd-" in each["id"] and not each["thumbnail"] for each in worst["mistakes"])
    printed = cli("errors", "pictures").out
    assert printed.startswith("On validation, the worst cell is “cat” in “photo”")
    assert "photo/cat/odd-" in printed

    assert cli("errors", "pictures", "--out", tmp_path / "errors.html").code == 0
    for html in (
        pictures.report("pictures", format="html"),
        (tmp_path / "errors.html").read_text(),
    ):
        thumbnails = re.findall(r'src="data:image/jpeg;base64,(.*?)" alt="photo/cat/', html)
        assert len(thumbnails) == len(worst["mistakes"])
        shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(thumbnails[0]))))
        assert shown.mean((0, 1)).argmax() == tiny.CLASSES.index("dog")  # Colour shows class.
    assert cli("errors", "pictures", "--out", tmp_path / "rows.csv").code == 0
    assert pd.read_csv(tmp_path / "rows.csv")["id"].equals(pictures.predictions("pictures")["id"])


def test_only_test_rows_are_a_look_and_later_sweeps_are_flagged(pictures, _pictures, cli):
    html = pictures.report("pictures", format="html")
    pictures.errors("pictures"), pictures.predictions("pictures", "ood_val")
    assert pictures.best("pictures").test_looks == 1
    assert not [id for id in pictures.rows("pictures", "test")["id"] if f'"{id}"' in html]

    assert "is recorded" in cli("errors", "pictures", "--split", "test").err
    pictures.predictions("pictures", "ood_test")
    assert pictures.best("pictures").test_looks == 2
    assert pictures.logs("pictures").count("were shown") == 2
    report = report_of(pictures, "pictures")
    assert report["columns"][0]["test_rows_shown"] == 1 and not report["flags"]
    folder = Path(_pictures[1]["dataset"])  # The same rows, under another spelling.
    pictures.launch(_pictures[1] | {"name": "later", "dataset": f"{folder}/../{folder.name}"})
    assert "Test rows had been shown before" in report_of(pictures, "later")["flags"][0]


@pytest.mark.parametrize("how", ["option", "variable", "spec"])
def test_private_inputs_stay_out(pictures, _pictures, cli, monkeypatch, how):
    id, flags = "pictures", ["--no-thumbnails"] if how == "option" else []
    if how == "variable":
        monkeypatch.setenv("CGSWEEP_THUMBNAILS", "off")
    if how == "spec":
        id = pictures.launch(_pictures[1] | {"name": "private", "thumbnails": False}).id
        stored = (pictures._store.attachment(id, f"answers-0-{x}") for x in ("val", "test"))
        assert not any(Answers.unpack(each).previews for each in stored)
    html = cli("report", id, "--format", "html", *flags).out
    assert "the worst cell is" in html and "Confusion matrix" in html
    assert "data:image" not in html and "odd-" not in html
    with_images = Workspace().errors(id, images=True).model_dump_json()
    assert ("data:image" in with_images) == (how == "option")


def test_errors_need_neither_the_data_nor_a_heavy_library(pictures):
    shutil.rmtree(pictures.home / "cache")
    code = (
        "import sys, cgsweep\n"
        "found = cgsweep.Workspace().errors('pictures', images=True)\n"
        "assert found.cells[0].mistakes[0].thumbnail\n"
        "print(sorted({'torch', 'pandas', 'PIL', 'cgsweep.sweep.loader'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_missing_answers_are_computed_once_from_the_data(pictures, _pictures):
    before = {split: pictures.predictions("pictures", split) for split in ("val", "test")}
    forget_answers(pictures)
    assert "Run `cgsweep errors pictures` once" in pictures.report("pictures", format="table")
    images = _pictures[0] / "images"
    moved = images.rename(images.with_name("moved"))
    try:
        with pytest.raises(ConflictError, match="must be computed from its data"):
            pictures.errors("pictures")
        unnamed = pictures.predictions("pictures", "test")
    finally:
        moved.rename(images)
    assert unnamed["id"].isna().all()
    assert unnamed.drop(columns="id").equals(before["test"].drop(columns="id"))
    for split, frame in before.items():
        pd.testing.assert_frame_equal(pictures.predictions("pictures", split), frame, atol=1e-3)
    assert "data:image/jpeg" in pictures.report("pictures", format="html")


def test_bad_requests_say_what_to_do(pictures, cli, tmp_path):
    with pytest.raises(InputError, match="split 'train'"):
        pictures.predictions("pictures", "train")
    with pytest.raises(ConflictError, match="no rows in folds"):
        pictures.predictions("pictures", "folds")
    ran = cli("errors", "pictures", "--split", "test", "--out", tmp_path / "errors.pdf")
    assert ran.code == 2 and ".csv" in ran.err
    assert pictures.best("pictures").test_looks == 1


def test_with_folds_the_hidden_cells_stand_in_for_unseen_ones(workspace, tmp_path):
    table = vector_table(tmp_path / "grid.csv", tuple("abcde"), tuple("wxyz"), noise=2)
    lines = table.read_text().splitlines()
    table.write_text("\n".join(x for x in lines if not x.endswith((",a,w", ",b,x"))))
    id = workspace.launch(quick("auto", dataset=table, data={}, set={}, seeds=0, blend=False)).id
    found, best = workspace.errors(id), workspace.best(id)
    folds, hidden = workspace._store.plan(id).folds, workspace.predictions(id, "folds")
    expected = {(*cell, number) for number, fold in enumerate(folds, 1) for cell in fold}
    assert {(x.domain, x.label, x.fold) for x in found.hidden_cells} == expected
    assert set(zip(hidden["domain"], hidden["label"], hidden["fold"], strict=True)) == expected
    by_fold = hidden.groupby("fold")["correct"].mean().mean()
    assert by_fold == pytest.approx(workspace.trials(id)[best.trial].metrics["ood_val/accuracy"])
    own = workspace.predictions(id)
    assert own["fold"].isna().all() and len(own) == found.rows == len(workspace.rows(id))
    assert found.shortcut.on_folds and "no row of the 2 cells" in found.summary[1]
    assert "hidden from the model of fold" in workspace.report(id, format="html")


def test_a_fine_tunes_fold_is_not_trained_again_for_its_answers(workspace, cnn, tmp_path):
    images, fixed = mislabelled_images(tmp_path / "images"), {"lp_iterations": 20, "steps": 2}
    spec = quick("lp-ft", dataset=images, data={}, backbone=cnn, holdout="none", set=fixed)
    with fine_tune_steps() as steps:
        id = workspace.launch(spec | {"folds": 1, "trials": 1, "seeds": 0}).id
    assert list(steps.values()) == [2, 2]  # The fold's model, and the one on all cells.
    (fold,) = workspace._store.plan(id).folds
    assert {(x.domain, x.label) for x in workspace.errors(id).hidden_cells} == set(fold)


def test_texts_are_quoted_and_stay_text(workspace, tmp_path):
    table = tiny.text_table(tmp_path / "texts.csv", 12)
    odd = [f"<script>{n}</script> dog dog dog {'x' * 400},cat,photo\n" for n in range(20)]
    table.write_text(table.read_text() + "".join(odd))
    spec = quick("lp", dataset=table, data={}, backbone=tiny.hf_bert(tmp_path / "bert"), set={})
    id = workspace.launch(spec | {"frozen": True, "holdout": "photo:cat", "trials": 1}).id
    texts, found = workspace.rows(id).set_index("id")["text"], workspace.errors(id)
    quoted = [each for cell in found.cells for each in cell.mistakes]
    assert all(texts[each.id].startswith(each.text.rstrip("…")) for each in quoted)
    assert max(len(each.text) for each in quoted) == 280
    html = workspace.report(id, format="html")
    assert "<q>&lt;script&gt;" in html and "<script" not in html
    assert "Near-copies" in html  # That note must not quote them either.
    assert "script" not in workspace.report(id, format="html", thumbnails=False)
    assert "script" not in json.dumps(report_of(workspace, id))
