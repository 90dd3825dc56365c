import re
from pathlib import Path

import pytest

from tests.docs import python_reference, reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_is_up_to_date():
    assert reference.PATH.read_text(encoding="utf-8") == reference.render(), "Run `make docs`."


def test_the_python_reference_is_up_to_date():
    written = python_reference.PATH.read_text(encoding="utf-8")
    assert written == python_reference.render(), "Run `python -m tests.docs.python_reference`."


def test_everything_public_has_a_docstring():
    checked = python_reference.DOCUMENTED
    missing = {name for each in checked for name in python_reference.undocumented(each)}
    assert missing == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_variable_is_documented():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "cgsweep").rglob("*.py"))
    written = "".join(page.read_text("utf-8") for page in PAGES)
    assert [
        name for name in set(re.findall(r"CGSWEEP_[A-Z_]+", source)) if name not in written
    ] == []
