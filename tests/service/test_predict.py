import base64
import io

import numpy as np
import pytest
from PIL import Image

from cgsweep.service.config import Limits
from cgsweep.service.predictor import MAX_INPUTS, MAX_PREDICT_BYTES
from tests import tiny
from tests.service.harness import BROWSER, post_form, refusal
from tests.specs import quick

VECTORS = np.random.default_rng(0).normal(size=(6, 12)).tolist()
ONE_HEAD = {"data": {}, "frozen": True, "trials": 1, "seeds": 0, "holdout": "none"}


def predict(http, id, inputs):
    return http.post(f"/sweeps/{id}/predict", json={"inputs": inputs})


def as_json(predictions):
    return [each.model_dump() for each in predictions]


def test_vectors_get_the_models_own_answers(finished, http, workspace):
    assert predict(http, "done", VECTORS).json() == as_json(
        workspace.model("done").predict(VECTORS)
    )
    answer = http.post("/comparisons/pair/predict", json={"inputs": VECTORS})
    assert answer.json() == as_json(workspace.model("pair").predict(VECTORS))

    typed = ", ".join(map(str, VECTORS[0]))
    (first,) = workspace.model("done").predict(VECTORS[:1])
    page = post_form(http, "/page/sweeps/done/predict", inputs=typed).text
    assert f"<b>{first.label}</b><td>{100 * first.probability:.1f}%" in page
    assert post_form(http, "/page/sweeps/done/predict", inputs="1, x").status_code == 422


def test_what_does_not_fit_is_refused(finished, held, http, monkeypatch):
    for inputs, words in [
        ([], "from 1 to"),
        (VECTORS[:1] * (MAX_INPUTS + 1), f"from 1 to {MAX_INPUTS}"),
        ([VECTORS[0], "vectors.npy"], "Input 1 does not fit"),
        ([[True] * 12], "a list of numbers"),
        ([[10**400] * 12], "numbers"),
        ([[1, 2]], "12 finite numbers"),
        ("1,2", "'inputs'"),
    ]:
        assert words in refusal(predict(http, "done", inputs), 422)
    refusal(predict(http, "done", [" " * MAX_PREDICT_BYTES]), 413)
    refusal(predict(http, "dome", VECTORS), 404)
    http.post("/sweeps", json=quick(name="waiting"))
    refusal(predict(http, "waiting", VECTORS), 409)
    monkeypatch.setattr("cgsweep.service.predictor.MAX_WAITING", 0)
    refusal(predict(http, "done", VECTORS), 429)


def test_only_the_last_models_stay_loaded_and_none_is_stale(finished, serve, monkeypatch):
    http, loaded = serve(limits=Limits(max_models=2)), []
    served = http.server.context.workspace
    load = served.model
    monkeypatch.setattr(served, "model", lambda id: loaded.append(id) or load(id))
    for id in ("done", "pair-lp", "done", "pair-crm", "done", "pair-lp"):
        predict(http, id, VECTORS).raise_for_status()
    assert loaded == ["done", "pair-lp", "pair-crm", "pair-lp"]
    served.delete("done")
    served.launch(quick("lp", name="done", trials=1, seeds=0, seed=5))
    assert predict(http, "done", VECTORS).json() == as_json(load("done").predict(VECTORS))


@pytest.mark.slow
def test_images_come_as_base64_or_files_and_never_as_paths(workspace, http, tmp_path, monkeypatch):
    folder, backbone = tiny.image_folder(tmp_path / "data/photos"), tiny.timm_cnn(tmp_path / "cnn")
    workspace.launch(quick("lp", name="a", dataset=folder, backbone=backbone, **ONE_HEAD))
    paths = [folder / "art" / name / "0.png" for name in tiny.CLASSES]
    labels = [each.label for each in workspace.model("a").predict(paths)]
    assert len(set(labels)) > 1

    encoded = [base64.b64encode(path.read_bytes()).decode() for path in paths]
    encoded[1] = f"data:image/png;base64,{encoded[1]}"
    assert [each["label"] for each in predict(http, "a", encoded).json()] == labels
    files = [("image", (f"<{path.parent.name}>", path.read_bytes())) for path in paths]
    answer = http.post("/sweeps/a/predict", files=files).json()
    assert [each["label"] for each in answer] == labels and answer[0]["input"] == "<bird>"
    headers = BROWSER | {"Origin": http.server.url}
    page = http.post("/page/sweeps/a/predict", files=files, headers=headers).text
    assert f"&lt;bird&gt;<td><b>{labels[0]}</b>" in page

    # This name is valid base64 as well as the path of an image.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fish").write_bytes(paths[0].read_bytes())
    for path in (str(paths[0]), paths[0].as_uri(), "fish", {"path": "fish"}, ""):
        assert "opens no path" in refusal(predict(http, "a", [path]), 422)
    named = http.post("/sweeps/a/predict", files={"image": (None, str(paths[0]))})
    assert "Attach a file" in refusal(named, 422)
    broken = http.post("/sweeps/a/predict", files={"image": ("notes.txt", b"text")})
    assert "Cannot read notes.txt" in refusal(broken, 422)
    large = {"image": ("large.png", bytes(MAX_PREDICT_BYTES))}
    refusal(http.post("/sweeps/a/predict", files=large), 413)

    blank = io.BytesIO()
    Image.new("1", (300, 200)).save(blank, "PNG")
    monkeypatch.setattr("cgsweep.service.predictor.MAX_PIXELS", 100_000)
    twice = [("image", ("blank.png", blank.getvalue()))] * 2
    assert http.post("/sweeps/a/predict", files=twice[:1]).status_code == 200
    assert "pixels in all" in refusal(http.post("/sweeps/a/predict", files=twice), 422)


@pytest.mark.slow
def test_a_text_that_names_a_file_is_only_a_text(workspace, http, tmp_path):
    table, backbone = tiny.text_table(tmp_path / "texts.csv"), tiny.hf_bert(tmp_path / "bert")
    workspace.launch(quick("lp", name="a", dataset=table, backbone=backbone, **ONE_HEAD))
    (tmp_path / "lines.txt").write_text("one\ntwo\n")
    texts = ["a big cat cat", str(tmp_path / "lines.txt"), "", "\0"]
    assert predict(http, "a", texts).json() == as_json(workspace.model("a").predict(texts))
    assert "20,000 characters" in refusal(predict(http, "a", ["x" * 20_001]), 422)
