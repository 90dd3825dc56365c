"""A backbone's description is reused until something that it was read from changes."""

import pytest
from huggingface_hub import constants as hub

from cgsweep.backbones import index, resolve
from cgsweep.backbones.architecture import Architecture, Backbone
from tests.specs import quick

FILES = ("model/model.safetensors", "own.pt", "hub/models--timm--a/refs/main")


@pytest.fixture
def describe(tmp_path, monkeypatch):
    """Returns a function that gives the number of the load which made the description."""
    monkeypatch.setattr(hub, "HF_HUB_CACHE", str(tmp_path / "hub"))
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("old")
    name, loads = f"timm:{tmp_path / 'model'}@layer2", iter(range(1, 10))
    architecture = Architecture(family="timm", modality="image")

    def load():
        sizes = {"width": next(loads), "parameters": 1}
        return Backbone(name=name, architecture=architecture, weights="w", tags=(), **sizes)

    def call(request="r"):
        entry = index.IndexEntry(tmp_path / "index", request, name, tmp_path / "own.pt")
        entry.write(backbone := entry.read() or load())
        return backbone.width

    return call


def test_only_the_same_request_is_answered_from_the_index(describe):
    assert [describe(), describe("other"), describe()] == [1, 2, 1]


@pytest.mark.parametrize("file", FILES)
def test_changed_weights_are_loaded_again(describe, tmp_path, file):
    describe()
    (tmp_path / file).write_text("newer")
    assert [describe(), describe()] == [2, 2]


def test_another_version_of_a_library_loads_it_again(describe, monkeypatch):
    describe()
    monkeypatch.setattr(index, "version", lambda name: "99")
    assert describe() == 2


def test_a_damaged_description_is_replaced(describe, tmp_path):
    describe()
    (stored,) = (tmp_path / "index").iterdir()
    stored.write_text('{"name":')
    assert [describe(), describe()] == [2, 2]


def test_a_second_launch_does_not_load_the_backbone(workspace, monkeypatch):
    first = workspace.launch(quick(trials=1, seeds=0))
    monkeypatch.setattr(resolve, "fetch", lambda *_: pytest.fail("It was loaded again."))
    assert workspace.launch(quick(trials=1, seeds=0)).best_value == first.best_value
