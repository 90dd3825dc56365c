import json
import subprocess
import sys
from itertools import product
from xml.etree import ElementTree

import matplotlib
import pytest
from PIL import Image
from typer.testing import CliRunner

from cgsweep.cli.data import app
from cgsweep.core.errors import InputError
from tests.data.samples import CLASSES, DOMAINS, load, reviews, write_csv
from tests.data.test_rasters import RAMP, floats, write_set

ODD_NAMES = ["[bold]x[/]", r"$\frac{$", "<script>", "猫"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("CGSWEEP_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_check_reports_as_json_where_a_launch_would_stop(run, photos):
    fingerprint = load(photos, "art:cat").fingerprint
    (photos / "art/dog/empty.jpg").touch()
    result = run("check", "photos", "--holdout", "art:cat", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert (report["rows"], report["fingerprint"]) == (120, fingerprint)
    assert (report["classes"], report["domains"]) == (list(CLASSES), list(DOMAINS))
    assert (report["unseen"], report["unreachable"]) == ([{"domain": "art", "class": "cat"}], [])
    assert report["problems"] == [{"path": "art/dog/empty.jpg", "reason": "the file is empty"}]
    assert "--skip-unreadable" in result.stderr


def test_check_shows_the_matrix_and_what_to_collect(run, tmp_path):
    write_csv(tmp_path / "t.csv", reviews("ab", ODD_NAMES[:2]) + reviews("c", ODD_NAMES[2:]))
    shown = run("check", "t.csv", "--holdout", "a:[bold]x[/]").stdout
    assert ["[bold]x[/]", "10*", "10", "0!"] in [line.split() for line in shown.splitlines()]
    assert "Fewest cells to collect to reach them all (1)" in shown


def test_the_picture_draws_names_as_they_are(run, tmp_path):
    write_csv(tmp_path / "t.csv", reviews(DOMAINS, ODD_NAMES))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run("check", "t.csv", "--picture", "out/cells.svg")
    assert set(ODD_NAMES) <= set(ElementTree.parse(tmp_path / "out/cells.svg").getroot().itertext())


def test_a_huge_matrix_is_drawn_without_names(run, tmp_path):
    names = [str(number) for number in range(45)]
    write_csv(tmp_path / "t.csv", reviews(names, names, 2))
    assert "too large for a terminal" in run("check", "t.csv", "--picture", "cells.png").stdout
    with Image.open(tmp_path / "cells.png") as picture:
        assert max(picture.size) < 3000


def test_a_bad_picture_name_is_refused_first(run):
    with pytest.raises(InputError, match=r"must end in \.png"):
        run("check", "gone", "--picture", "cells.docx")


def test_list_says_what_is_on_this_machine(run):
    entries = {entry["name"]: entry for entry in json.loads(run("list", "--json").stdout)}
    assert (entries["digits"]["status"], entries["fmow"]["status"]) == ("ready", "to download")
    assert all(entry["description"] for entry in entries.values())


def test_download_gives_instructions_where_it_is_manual(run):
    with pytest.raises(InputError, match="by hand"):
        run("download", "officehome")


def test_checking_imports_no_torch(photos, tmp_path):
    script = (
        "import sys; from cgsweep.cli.data import app; assert 'numpy' not in sys.modules;"
        "app(['check', 'photos'], standalone_mode=False); assert 'torch' not in sys.modules"
    )
    environment = {"CGSWEEP_HOME": str(tmp_path / "home")}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def test_check_lists_blank_images_and_states_the_mapping(run, tmp_path):
    root = write_set(tmp_path / "thermal", floats(290, 310))
    (root / "a/x/cold.tif").write_bytes(floats(0, 0)(RAMP))
    assert "Images that come out blank (1)\n  a/x/cold.tif" in run("check", root).stdout
    report = json.loads(run("check", root, "--data", "range=290,310", "--json").stdout)
    assert (report["blank"], report["pixel_mapping"]["range"]) == (["a/x/cold.tif"], [290, 310])


def test_the_picture_of_images_has_a_contact_sheet_without_test_rows(run, tmp_path):
    for split, colour in (("train", "lime"), ("val", "lime"), ("test", "magenta")):
        for domain, name in product("ab", "xy"):
            (tmp_path / "d" / split / domain / name).mkdir(parents=True)
            Image.new("RGB", (8, 8), colour).save(tmp_path / "d" / split / domain / name / "0.png")
    run("check", "d", "--picture", "cells.png")
    with Image.open(tmp_path / "cells.png") as picture:
        counts = {colour: count for count, colour in picture.convert("RGB").getcolors(2**24)}
    assert counts[0, 255, 0] > 8 * 90**2 and (255, 0, 255) not in counts
