import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image

from cgsweep import InputError, Workspace, load_model
from cgsweep.models.description import FORMAT
from tests import tiny
from tests.report.samples import AWKWARD_CLASSES, AWKWARD_DOMAINS, vector_table
from tests.specs import quick

TEXTS = ["a photo the cat cat", "old sketch small dog dog", "猫, =SUM(1)", ""]
NO_NETWORK = """
import json, socket, sys

def refuse(*arguments, **options):
    raise SystemExit("The network was used.")

socket.socket.connect = socket.socket.connect_ex = socket.getaddrinfo = refuse
import cgsweep

wanted = json.loads(sys.argv[1]).items()
print(json.dumps({k: cgsweep.load_model(k).probabilities(v).tolist() for k, v in wanted}))
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Exports whose workspace, cache, backbones and training data are gone."""
    folder = tmp_path_factory.mktemp("exports")
    source = folder / "source"
    workspace, images = Workspace(source / "home"), tiny.image_folder(source / "images")
    shutil.copytree(images / "photo", folder / "photos")
    photos = sorted(map(str, (folder / "photos").glob("*/0.png")))
    tuned = {"data": {}, "holdout": "photo:cat", "set": {"lp_iterations": 30, "steps": 2}}
    on_images = tuned | {"dataset": images, "backbone": tiny.timm_cnn(source / "cnn")}
    texts = {"dataset": tiny.text_table(source / "t.csv"), "backbone": tiny.hf_bert(source / "b")}
    table = vector_table(source / "v.csv", AWKWARD_CLASSES, AWKWARD_DOMAINS)
    sweeps = {
        "cfa": (quick("cfa", **on_images), photos),
        "crm": (quick("crm", **on_images), photos),
        "text": (quick("cfa", **tuned, **texts), TEXTS),
        "vector": (
            quick(dataset=table, data={}, set={"normalize_features": False, "lp_iterations": 20}),
            np.eye(12)[:3].tolist(),
        ),
    }
    expected = {}
    for name, (spec, inputs) in sweeps.items():
        workspace.launch(spec | {"name": name, "trials": 1, "seeds": 0})
        workspace.export(name, folder / name)
        expected[name] = workspace.model(name).probabilities(inputs)
    shutil.rmtree(source)
    inputs = {name: each[1] for name, each in sweeps.items()}
    return SimpleNamespace(folder=folder, inputs=inputs, expected=expected)


@pytest.mark.slow
def test_an_export_predicts_alike_in_a_new_process_with_nothing_else(made, tmp_path):
    asked = {str(made.folder / name): inputs for name, inputs in made.inputs.items()}
    bare = {k: v for k, v in os.environ.items() if not k.startswith(("CGSWEEP", "HF_", "XDG_"))}
    printed = subprocess.check_output(
        [sys.executable, "-c", NO_NETWORK, json.dumps(asked)],
        cwd=tmp_path,
        env=bare | {"HOME": str(tmp_path)},
    )
    for found, expected in zip(json.loads(printed).values(), made.expected.values(), strict=True):
        assert np.ptp(expected, axis=0).max() > 0.01
        assert np.array(found) == pytest.approx(expected, abs=1e-5)
    assert not (tmp_path / ".cgsweep").exists()


def test_an_export_holds_no_pickle_and_its_card_keeps_names_as_text(made):
    suffixes = {path.suffix for name in made.inputs for path in (made.folder / name).rglob("*.*")}
    assert suffixes <= {".json", ".safetensors", ".md", ".txt"}
    card = MarkdownIt().render((made.folder / "vector/README.md").read_text("utf-8"))
    assert "&lt;script&gt;alert(1)" in card and "a_b 5%" in card and "<script" not in card
    assert set(load_model(made.folder / "vector").classes) == set(AWKWARD_CLASSES)


def test_an_image_may_be_a_path_bytes_a_picture_or_an_array(made):
    model, path = load_model(made.folder / "crm"), made.inputs["crm"][0]
    with open(path, "rb") as file, Image.open(path) as picture:  # noqa: PTH123
        forms = [path, file.read(), picture.copy(), np.asarray(picture)]
    for given in (*forms, forms, np.stack([forms[3]] * 4)):
        found = model.probabilities(given)
        assert len(found) == (1 if any(given is form for form in forms) else 4)
        assert found[-1] == pytest.approx(made.expected["crm"][0], abs=1e-5)


def test_one_vector_and_no_input_need_no_list(made):
    model = load_model(made.folder / "vector")
    for one in (np.eye(12)[0], made.inputs["vector"][0]):
        assert model.probabilities(one) == pytest.approx(made.expected["vector"][:1], abs=1e-5)
    assert model.probabilities([]).shape == (0, 4)


def test_predict_reads_folders_and_files(made, cli, tmp_path, home):
    def probabilities(name, *inputs):
        return [
            x["probability"] for x in cli("predict", made.folder / name, *inputs, "--json").json
        ]

    def expected(name, count):
        return pytest.approx(made.expected[name].max(1)[:count].tolist(), abs=1e-5)

    assert probabilities("cfa", made.folder / "photos")[::10] == expected("cfa", 4)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/lines.txt").write_text("\r\n".join(TEXTS), encoding="utf-16")
    assert probabilities("text", tmp_path / "texts/lines.txt") == expected("text", 3)
    assert probabilities("text", tmp_path / "texts") == expected("text", 3)
    assert probabilities("text", *TEXTS, "half an emoji \udc9f")[:4] == expected("text", 4)
    pd.DataFrame({"text": TEXTS[:3]}).to_csv(tmp_path / "texts.csv")
    assert probabilities("text", tmp_path / "texts.csv") == expected("text", 3)
    np.save(tmp_path / "rows.npy", np.eye(12)[:2])
    third = "0,0,1" + ",0" * 9
    assert probabilities("vector", tmp_path / "rows.npy", third) == expected("vector", 3)
    assert not home.exists()


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        ("cfa", "absent.png", "absent.png"),
        ("cfa", "empty.png", "empty.png"),
        ("cfa", "./nothing", "no image in"),
        ("text", "absent.txt", "Cannot read absent.txt"),
        ("text", "empty.txt", "no text in"),
        ("text", "./nothing", "no .txt file in"),
        ("text", "empty.png", "reads texts"),
        ("vector", "1,2", "12 finite numbers"),
        ("vector", "nan" + ",0" * 11, "12 finite numbers"),
        ("vector", "3e38" + ",3e38" * 11, "too large"),
        ("vector", "empty.npy", "Cannot read"),
        ("vector", "cat", "reads vectors"),
        ("photos", "empty.png", "not an exported model"),
    ],
)
def test_a_bad_input_gets_one_error(made, cli, tmp_path, monkeypatch, model, given, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nothing").mkdir()
    for name in ("empty.png", "empty.txt", "empty.npy"):
        (tmp_path / name).touch()
    ran = cli("predict", made.folder / model, given)
    assert (ran.code, ran.out) == (2, "") and message in ran.err


@pytest.mark.parametrize("given", [pd.DataFrame({"text": TEXTS}), {"text": "a"}, None, [None]])
def test_a_table_is_not_taken_for_its_column_names(made, given):
    with pytest.raises(InputError):
        load_model(made.folder / "text").predict(given)


def test_a_device_that_does_not_exist_is_named(made):
    with pytest.raises(InputError, match="device 'gpu'"):
        load_model(made.folder / "vector", "gpu")


def test_a_newer_format_is_refused_and_left_as_it_is(made, tmp_path):
    folder = shutil.copytree(made.folder / "vector", tmp_path / "model")
    (folder / "model.json").write_text(json.dumps({"format": FORMAT + 1, "novelty": 1}))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match="Upgrade cgsweep"):
        load_model(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("damage", ["cut", "tokenizer", "classes"])
def test_a_damaged_export_is_refused(made, tmp_path, damage):
    folder = shutil.copytree(made.folder / "text", tmp_path / "model")
    if damage == "cut":
        os.truncate(folder / "encoder.safetensors", 1000)
    elif damage == "tokenizer":
        (folder / "tokenizer/tokenizer.json").unlink()
    else:
        written = json.loads((folder / "model.json").read_text())
        (folder / "model.json").write_text(json.dumps(written | {"classes": ["one", "two"]}))
    with pytest.raises(InputError, match="is damaged"):
        load_model(folder)


def test_export_overwrites_nothing_and_leaves_nothing_half_done(
    workspace, cli, tmp_path, monkeypatch
):
    workspace.launch(quick(name="mine", trials=1, seeds=0))
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/README.md").write_text("Mine.")
    assert cli("export", "mine", tmp_path / "taken").code == 2
    assert (tmp_path / "taken/README.md").read_text() == "Mine."

    with monkeypatch.context() as patch:
        copy = shutil.copyfile

        def run_out_of_space(source, target, **options):
            if str(source).endswith("head.json"):
                raise OSError(28, "No space left on device")
            return copy(source, target)

        patch.setattr(shutil, "copyfile", run_out_of_space)
        assert "No space left on device. " in cli("export", "mine", tmp_path / "model").err
    assert cli("export", "mine", tmp_path / "model").code == 0

    vector = ",".join(map(str, workspace.rows("mine")["vector"][0]))
    by_id, by_folder = (cli("predict", x, "--", vector) for x in ("mine", tmp_path / "model"))
    assert by_id.code == 0 and by_id.out == by_folder.out

    shutil.rmtree(workspace.best("mine").model_path)
    assert "is gone" in cli("export", "mine", tmp_path / "again").err
