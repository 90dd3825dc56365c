"""`cgsweep predict` reads what training reads, joins a table's rows, and names what it skips."""

import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from cgsweep import InputError, Workspace, load_model
from cgsweep.data import Texts
from cgsweep.models.tables import input_columns, read_table
from tests import tiny
from tests.data.samples import write_csv
from tests.data.test_rasters import HEIC
from tests.specs import quick

FEATURES = ("f0", "f1", "f2", "f3")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two exports: of five-band images in kelvin, and of a table with a column for each feature."""
    folder = tmp_path_factory.mktemp("predict")
    workspace, photos = Workspace(folder / "home"), tiny.image_folder(folder / "photos")
    for file in photos.rglob("*.png"):
        colours = np.asarray(Image.open(file), np.float32)
        kelvin = 290 + np.dstack([colours[..., :2] * 0, colours]) / 12
        target = folder / "thermal" / file.relative_to(photos).with_suffix(".tif")
        target.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(target, kelvin, photometric="minisblack", planarconfig="contig")
    random = np.random.default_rng(0)
    rows = [
        dict(zip(FEATURES, np.eye(4)[at % 4] + random.normal(0, 0.05, 4), strict=True))
        | {"label": tiny.CLASSES[at % 4], "domain": tiny.DOMAINS[at % 3]}
        for at in range(120)
    ]
    settings = {"trials": 1, "seeds": 0, "holdout": "none", "set": {"lp_iterations": 100}}
    thermal = {"dataset": folder / "thermal", "data": {"bands": "3,4,5"}, "frozen": True}
    table = {"dataset": write_csv(folder / "features.csv", rows), "data": {}}
    workspace.launch(
        quick("lp", name="thermal", backbone=tiny.timm_cnn(folder / "cnn"), **thermal, **settings)
    )
    workspace.launch(quick("lp", name="features", **table, **settings))
    for name in ("thermal", "features"):
        workspace.export(name, folder / f"{name}-model")
    return SimpleNamespace(
        folder=folder,
        workspace=workspace,
        thermal=folder / "thermal-model",
        features=folder / "features-model",
        files=[folder / f"thermal/art/{name}/0.tif" for name in tiny.CLASSES],
    )


def test_an_export_maps_values_to_pixels_as_its_training_did(made):
    model = load_model(made.thermal)
    assert [each.label for each in model.predict(made.files)] == list(tiny.CLASSES)
    expected = model.probabilities(made.files)
    for form in (lambda file: file.read_bytes(), tifffile.imread):
        assert model.probabilities(list(map(form, made.files))) == pytest.approx(expected)
    with pytest.raises(InputError, match="one image of many bands"):
        model.predict(tifffile.imread(made.files[0]))
    with pytest.raises(InputError, match="no band 5, only 3"):
        model.predict(made.folder / "photos/art/cat/0.png")


def test_the_mlflow_model_uses_the_mapping(made):
    from cgsweep.tracking.pyfunc_model import CgsweepModel

    model, rows = CgsweepModel(), made.workspace.rows("thermal")
    model.load_context(SimpleNamespace(artifacts={"model": made.thermal}))
    found = np.array(model.predict(None, rows)["probabilities"].tolist())
    assert found == pytest.approx(load_model(made.thermal).probabilities(rows["image"]))
    assert (np.take(tiny.CLASSES, found.argmax(1)) == rows["label"]).mean() > 0.6


@pytest.fixture
def earlier(made, tmp_path):
    """The image model as a release wrote it, without a mapping."""
    folder = shutil.copytree(made.thermal, tmp_path / "earlier")
    written = json.loads((folder / "model.json").read_text())
    del written["pixel_mapping"], written["input_columns"]
    (folder / "model.json").write_text(json.dumps(written | {"format": 1}))
    return folder


def test_an_earlier_export_keeps_the_old_mapping(earlier):
    values = np.arange(256, dtype=np.uint16).reshape(16, 16) * 16
    deep, dark = Image.fromarray(values), np.round(values / 257).astype(np.uint8)
    first, second = load_model(earlier).probabilities([deep, dark])
    assert first == pytest.approx(second, abs=1e-6)


def test_every_image_of_a_folder_is_answered_and_the_rest_is_named(made, earlier, cli, tmp_path):
    folder = tmp_path / "new"
    folder.mkdir()
    (folder / "linked").symlink_to(made.folder / "photos/art/cat")
    (folder / "link.png").symlink_to(made.folder / "photos/art/dog/0.png")
    (folder / "loop").symlink_to(folder)
    (folder / "gone.png").symlink_to("nowhere.png")
    shutil.copy(HEIC, folder / "phone.HEIC")
    for name in ("notes.txt", "text.jpg", ".hidden.png"):
        (folder / name).write_text("hello")
    ran = cli("predict", earlier, folder, "--json")
    answered = {each["input"].removeprefix(f"{folder}/") for each in ran.json}
    assert answered == {"link.png", "phone.HEIC", *(f"linked/{n}.png" for n in range(10))}
    for name in ("loop", "gone.png", "notes.txt", "text.jpg", ".hidden.png"):
        assert f"Skipped {folder / name}: " in ran.err


def test_a_table_of_paths_keeps_its_rows_and_stays_text(made, cli, tmp_path):
    paths = [str(made.files[1]), "gone.tif", "", str(made.files[3])]
    notes = ["=SUM(1)", "-2.5", "007", "猫\n@x"]
    rows = [{"path": x, "=note": y, "probability": 1} for x, y in zip(paths, notes, strict=True)]
    table = write_csv(tmp_path / "new.csv", rows)
    ran = cli("predict", made.thermal, table, "--out", tmp_path / "out.csv")
    assert ran.code == 0 and "Skipped line 3: " in ran.err and "Skipped line 4: " in ran.err
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["new_prediction"] for row in written] == ["cat", "", "", "fish"]
    assert [row["'=note"] for row in written] == ["'=SUM(1)", "-2.5", "007", "猫\n@x"]
    assert [row["path"] for row in written] == paths
    answers = cli("predict", made.thermal, table, "--json").json
    assert [(each["label"], each["row"]["=note"]) for each in answers[:2]] == [
        ("cat", "=SUM(1)"),
        (None, "-2.5"),
    ]


@pytest.mark.parametrize("suffix", [".tsv", ".jsonl", ".parquet"])
def test_features_are_found_by_name_in_any_order(made, cli, tmp_path, suffix):
    frame = pd.DataFrame(np.eye(4), columns=FEATURES)[list(FEATURES[::-1])].assign(id=range(4))
    frame.to_parquet(tmp_path / "new.parquet")
    out = tmp_path / f"out{suffix}"
    assert cli("predict", made.features, tmp_path / "new.parquet", "--out", out).code == 0
    readers = {".tsv": pd.read_table, ".jsonl": lambda x: pd.read_json(x, lines=True)}
    written = readers.get(suffix, pd.read_parquet)(out)
    assert list(written) == ["id", "prediction", "probability"]
    assert written["prediction"].tolist() == list(tiny.CLASSES)


@pytest.mark.parametrize(
    ("modality", "trained_with", "given", "expected"),
    [
        ("text", {}, {}, "body"),
        ("text", {"text": "title"}, {}, "head"),
        ("text", {"text": "gone"}, {}, "body"),
        ("text", {"text": "title"}, {"text": "text"}, "body"),
        ("text_pair", {"text": "title, text"}, {}, ("head", "body")),
    ],
)
def test_texts_come_from_the_columns_of_training(tmp_path, modality, trained_with, given, expected):
    path = write_csv(tmp_path / "t.csv", [{"text": "body", "Title": "head"}])
    table = read_table(path, modality, input_columns(trained_with, Texts([])), given)
    assert (table.inputs, table.kept) == ({0: expected}, ["text", "Title"])


def test_images_inside_parquet_are_classified(made, cli, tmp_path):
    images = [{"bytes": file.read_bytes(), "path": None} for file in made.files]
    pd.DataFrame({"image": images, "id": list("abcd")}).to_parquet(tmp_path / "new.parquet")
    lines = cli("predict", made.thermal, tmp_path / "new.parquet").out.splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["a", "bird"], ["b", "cat"]]


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("thermal", ["t.csv"], "--data path=COLUMN"),
        ("thermal", ["t.csv", "--data", "text=f0"], "of the kind image"),
        ("thermal", ["t.csv", "--data", "path=f0"], "image_root=FOLDER"),
        ("thermal", ["gone.csv"], "no table at"),
        ("features", ["t.csv"], "no column 'f3'"),
        ("features", ["t.csv", "t.csv"], "as the only input"),
        ("features", ["t.csv", "--out", "./t.csv"], "is also the input"),
        ("features", ["t.csv", "--out", "out.xlsx"], "End it in .csv"),
        ("features", ["1,0,0,0", "--data", "text=a"], "no input is one"),
    ],
)
def test_a_bad_table_gets_one_error(made, cli, tmp_path, monkeypatch, model, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("f0,f1,f2\n1,0,0\n")
    ran = cli("predict", getattr(made, model), *arguments)
    assert (ran.code, ran.out) == (2, "") and message in ran.err


def test_a_comparison_gives_the_method_that_validation_prefers(made, workspace, cli, tmp_path):
    options = quick(dataset=made.folder / "features.csv", data={}, trials=1, seeds=0, name="both")
    del options["method"]
    workspace.compare(["lp", "crm"], options)
    best = workspace.best("both")
    for ran in (cli("predict", "both", "1,0,0,0"), cli("export", "both", tmp_path / "model")):
        assert ran.code == 0 and best.id in ran.err and "alidation" in ran.err
    assert json.loads((tmp_path / "model/model.json").read_text())["sweep"] == best.id
