"""What each release stored must open, whole, in this one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cgsweep import Workspace, load_model
from cgsweep.store.tables import REVISION
from tests import tiny
from tests.formats.make import answers

STORED = sorted(Path(__file__).parent.glob("[0-9]*"))


def known_part(found, expected):
    if isinstance(expected, dict):
        return {key: known_part(found[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [known_part(*pair) for pair in zip(found, expected, strict=True)]
    return found


def test_todays_format_is_among_them():
    assert REVISION in [folder.name for folder in STORED], "Run `python -m tests.formats.make`."


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_workspace_opens_and_goes_on(folder, home):
    workspace = Workspace(shutil.copytree(folder / "workspace", home))
    expected = json.loads((folder / "expected.json").read_text())["workspace"]
    assert known_part(answers(workspace), expected) == expected
    assert "crm" in workspace.report("pair", format="html")

    rows = workspace.rows("pair-crm")
    labels = [each.label for each in workspace.model("pair-crm").predict(list(rows["vector"]))]
    recorded = expected["pair-crm"]["best"]["model"]["metrics"]["val/accuracy"]
    assert (rows["label"] == labels).mean() == pytest.approx(recorded)
    assert workspace.resume("pair", 3).state == "finished"


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_export_predicts_the_same(folder, tmp_path):
    image = tiny.image_folder(tmp_path) / "art/cat/0.png"
    expected = json.loads((folder / "expected.json").read_text())["probabilities"]
    found = load_model(folder / "export").probabilities([image])
    np.testing.assert_allclose(found, expected, atol=1e-4)
