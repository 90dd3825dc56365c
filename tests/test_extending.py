"""The files in docs/extending.md: as plug-in files, and as a package with real entry points."""

import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from cgsweep import InputError, load_model
from tests import tiny
from tests.test_contract import check_export, inputs_of, sweep

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "mylab"]:
        del sys.modules[name]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """What installing the package would leave on the path."""
    site = tmp_path / "site"
    for name, text in FILES.items():
        path = site / "mylab" / name if name.endswith(".py") else site / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    info = site / "mylab-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mylab\nVersion: 1.0\n")
    lines = []
    for group, entries in tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield site
    forget()


@pytest.fixture
def traps(site, tmp_path):
    (tmp_path / "data/traps").mkdir(parents=True)
    for path in list(tiny.image_folder(tmp_path / "images").glob("*/*/*.png")):
        path.rename(tmp_path / "data/traps" / "_".join(path.parts[-3:]))
    return {"dataset": "traps", "backbone": tiny.timm_cnn(tmp_path / "cnn"), "seeds": 0}


def rewrite(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    forget()


@pytest.mark.parametrize("frozen", [True, False])
def test_the_method_learns_the_data_set_and_its_model_needs_neither(
    workspace, site, traps, tmp_path, frozen
):
    id = sweep(workspace, "decoupling", {"steps": 30, "lp_iterations": 100}, frozen=frozen, **traps)
    assert len({trial.params["penalty"] for trial in workspace.trials(id)}) == 2
    assert workspace.best(id).model.metrics["id_val/accuracy"] > 0.6  # Chance is 0.25.
    inputs = inputs_of(workspace.rows(id))
    expected = check_export(workspace, id, tmp_path / "model").predict(inputs)
    shutil.rmtree(site)
    forget()
    assert load_model(tmp_path / "model").predict(inputs) == expected


@pytest.mark.parametrize("frozen", [True, False])
def test_the_method_with_hooks_learns_and_exports(workspace, site, traps, tmp_path, frozen):
    id = sweep(workspace, "unsure", {"steps": 30, "lp_iterations": 100}, frozen=frozen, **traps)
    assert workspace.best(id).model.metrics["id_val/accuracy"] > 0.6
    check_export(workspace, id, tmp_path / "model")


def test_the_files_work_without_a_package(workspace, site, traps):
    shutil.rmtree(site / "mylab-1.0.dist-info")
    plugin = sorted((site / "mylab").glob("*.py"))
    short = {"set": {"lp_iterations": 100}, "frozen": True, "trials": 1, "executor": "inline"}
    id = workspace.launch({"method": "unsure", "plugin": plugin} | short | traps).id
    assert workspace.best(id).model.metrics["id_val/accuracy"] > 0.6


def test_an_edited_loss_trains_again(workspace, site, traps):
    def run():
        id = sweep(workspace, "decoupling", frozen=True, trials=1, **traps)
        probabilities = workspace.model(id).probabilities(inputs_of(workspace.rows(id)))
        return workspace.trials(id)[0].cached, probabilities.tolist()

    _, first = run()
    forget()
    assert run() == (True, first)
    rewrite(site / "mylab/decoupling.py", "logits.square()", "-logits.abs()")
    cached, edited = run()
    assert not cached and edited != first


def test_the_command_line_knows_both(cli, traps):
    assert "Penalises large logits" in cli("methods").out
    assert "The weight of the squared logits." in str(cli("methods", "decoupling", "--json").json)
    assert "Our camera traps" in str(cli("data", "list", "--json").json)
    assert cli("data", "check", "traps", "--json").json["domains"] == list(tiny.DOMAINS)
    refused = cli("data", "check", "traps", "--data", "suffix=jpg")
    assert refused.code == 2
    assert "SITE_SPECIES_NUMBER.jpg" in refused.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("from torch.", "from torhc.", "does not import: .*torhc"),
        ("Decoupling(FinetuneMethod)", "Decoupling()", "must name a subclass of Method"),
        ('{"penalty": {', '{"penalti": {', "Did you mean 'penalty'"),
        ('["_default"]', '["default"]', "Did you mean '_default'"),
        ('"space":', '"spaces":', "Did you mean 'space'"),
    ],
)
def test_a_broken_method_is_explained_and_hides_no_other(
    workspace, cli, site, traps, old, new, message
):
    rewrite(site / "mylab/decoupling.py", old, new)
    with pytest.raises(InputError, match=message):
        workspace.launch({"method": "decoupling", "executor": "inline"} | traps)
    assert "cfa" in [method["name"] for method in cli("methods", "--json").json]
