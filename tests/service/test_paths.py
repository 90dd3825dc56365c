"""Each refused request names valid data, so that only the path check can refuse it."""

import shutil

import numpy as np
import pytest

from tests import tiny
from tests.data.samples import reviews, write_csv
from tests.service.harness import refusal


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The same data inside the data root and beside it."""
    top = tmp_path_factory.mktemp("top")
    inside, outside = top / "data", top / "data-other"
    tiny.image_folder(inside / "images", 6)
    tiny.timm_cnn(inside / "net")
    images = sorted((inside / "images").rglob("*.png"))
    rows = [
        {"path": f"images/{p.parts[-3]}/{p.parts[-2]}/{p.name}", "label": p.parts[-2]}
        | {"domain": p.parts[-3]}
        for p in images
    ]
    write_csv(inside / "images.csv", rows)
    write_csv(inside / "cells.csv", [{"domain": rows[0]["domain"], "class": rows[0]["label"]}])
    labels = [{"label": row["label"], "domain": row["domain"]} for row in reviews()]
    write_csv(inside / "vectors.csv", labels)
    np.save(inside / "vectors.npy", np.random.default_rng(0).normal(size=(len(labels), 4)))
    shutil.copytree(inside, outside)

    (inside / "door").symlink_to(outside)
    (inside / "alias").symlink_to(inside / "images")
    (inside / "digits").symlink_to(outside)
    for name, path in {
        "climbs": f"../data-other/{rows[0]['path']}",
        "absolute": outside / rows[0]["path"],
    }.items():
        write_csv(inside / f"{name}.csv", [rows[0] | {"path": path}, *rows[1:]])
    shutil.copy(inside / "vectors.csv", inside / "beside.csv")
    (inside / "beside.npy").symlink_to(outside / "vectors.npy")
    for name, source, linked in (
        ("linked-file", "images", images[0].relative_to(inside / "images")),
        ("linked-net", "net", "model.safetensors"),
    ):
        shutil.copytree(inside / source, inside / name)
        (inside / name / linked).unlink()
        (inside / name / linked).symlink_to(outside / source / linked)
    shutil.copytree(inside / "images", inside / "linked-domain")
    (inside / "linked-domain/more").symlink_to(outside / "images" / rows[0]["domain"])
    shutil.copytree(inside / "net", inside / "pickled")
    (inside / "pickled/model.safetensors").rename(inside / "pickled/pytorch_model.bin")
    return top


@pytest.fixture
def post(files, held, serve, monkeypatch):
    monkeypatch.setenv("CGSWEEP_DATA", str(files / "data"))
    monkeypatch.chdir(files / "data-other")
    http = serve()

    def send(route="/previews/sweep", **changes):
        def placed(value):
            if isinstance(value, dict):
                return {name: placed(each) for name, each in value.items()}
            if isinstance(value, list):
                return [placed(each) for each in value]
            return value.replace("TOP", str(files)) if isinstance(value, str) else value

        spec = {"method": "lp", "dataset": "images", "backbone": "./net", "executor": "inline"}
        spec = {name: value for name, value in (spec | changes).items() if value is not None}
        return http.post(route, json=placed(spec))

    return send


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"dataset": "TOP/data/images", "backbone": "timm:TOP/data/net@layer2"},
        {"dataset": "alias", "holdout": "cells.csv"},
        {"dataset": "images.csv", "data": {"image_root": "."}},
        {"dataset": "vectors.csv", "backbone": "none"},
        {"dataset": "digits", "data": {"size": 300}},
    ],
    ids=str,
)
def test_what_is_inside_the_data_root_is_read(post, changes):
    answer = post(**changes)
    assert answer.status_code == 200, answer.text


@pytest.mark.parametrize(
    "changes",
    [
        *(
            {"dataset": f"{way}/{name}"}
            for way in ("TOP/data-other", "../data-other", "door")
            for name in ("images", "missing")
        ),
        {"dataset": "~/images"},
        {"dataset": "digits", "data_root": "TOP/data-other"},
        {"dataset": "digits", "data_root": "door"},
        {"dataset": "linked-file"},
        {"dataset": "linked-domain"},
        {"dataset": "climbs.csv"},
        {"dataset": "absolute.csv", "skip_unreadable": True},
        {"dataset": "images.csv", "data": {"image_root": "door"}},
        {
            "dataset": "vectors.csv",
            "backbone": None,
            "data": {"embedding_file": "door/vectors.npy"},
        },
        {"dataset": "beside.csv", "backbone": None},
        {"holdout": "TOP/data-other/cells.csv"},
        {"holdout": " door/cells.csv"},
        {"backbone": "TOP/data-other/net"},
        {"backbone": "timm:local-dir:TOP/data-other/net"},
        {"backbone": "timm:door/net@layer2"},
        {"backbone": "./linked-net"},
        {"backbone": "timm:./linked-net@layer2"},
        {"method": "auto", "backbone": ["./net", "door/net"]},
        {"method": "auto", "other_backbones": ["timm:TOP/data-other/net"]},
        {"method": "auto", "other-backbones": "./linked-net"},
        *(
            {"weights": f"{folder}/model.safetensors"}
            for folder in ("TOP/data-other/net", "../data-other/net", "door/net", "linked-net")
        ),
    ],
    ids=str,
)
def test_nothing_outside_the_data_root_is_read(post, changes):
    assert "outside the service's data root" in refusal(post(**changes), 422)


def test_launches_and_comparisons_are_confined_too(post, held):
    pair = {"method": None, "methods": ["lp", "crm"]}
    for answer in (
        post("/sweeps", dataset="door/images"),
        post("/comparisons", **pair, backbone="door/net"),
        post("/comparisons", **pair, dataset="door/images", holdout="each"),
        post("/comparisons", method=None, dataset=None, table="cfa-table3", backbone="./door/no"),
        post("/previews/comparison", **pair, dataset="climbs.csv"),
        post("/comparisons", **pair, weights="door/net/model.safetensors"),
        post("/comparisons", method=None, dataset=None, table="cfa-table3", weights="door/no"),
    ):
        assert "outside the service's data root" in refusal(answer, 422)
    assert not held.launched


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"backbone": "./pickled"}, "pickles"),
        ({"method": "auto", "other_backbones": ["./pickled"]}, "pickles"),
        ({"weights": "pickled/pytorch_model.bin"}, "pickles"),
        ({"backbone": "timm:./pickled@layer2"}, "pickles"),
        ({"dataset": "officehome", "data": {"mask": "cells.csv"}}, "pickle"),
        ({"backbone": "open_clip:ViT-B-32/TOP/data-other/vectors.npy"}, "neither a model's name"),
        ({"backbone": "open_clip:ViT-B-32/vectors.npy"}, "neither a model's name"),
        ({"backbone": "hf:images"}, "neither a model's name"),
        ({"method": "cgsweep.methods.lp:LinearProbe"}, "Unknown method"),
        ({"dataset": "cgsweep.data.sets.digits:Digits"}, "no folder or table"),
    ],
    ids=str,
)
def test_no_pickle_import_path_or_file_in_the_working_folder_is_opened(post, changes, words):
    assert words in refusal(post(**changes), 422)


def test_a_plugin_is_never_run(post, files, held):
    marker = files / "ran"
    (files / "data/mine.py").write_text(f"open({str(marker)!r}, 'w').close()")
    pair = {"method": None, "methods": ["lp", "crm"]}
    table = {"method": None, "dataset": None, "table": "cfa-table3"}
    bodies = [("/sweeps", {}), ("/previews/sweep", {})]
    bodies += [
        (x, body) for x in ("/comparisons", "/previews/comparison") for body in (pair, table)
    ]
    for route, body in bodies:
        for plugin in ("mine.py", ["TOP/data/mine.py"], 0):
            assert "never accepts" in refusal(post(route, **body, plugin=plugin), 422)
    assert not marker.exists() and not held.launched


def test_a_backbones_folder_is_not_walked_without_end(post, monkeypatch):
    monkeypatch.setattr("cgsweep.sweep.launching.confinement.MAX_BACKBONE_FILES", 1)
    assert "pickles" in refusal(post(backbone="timm:."), 422)
    assert "a folder of its own" in refusal(post(backbone="./net"), 422)
