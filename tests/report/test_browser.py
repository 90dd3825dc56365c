"""The HTML report in Chromium, with no network and no scripts of its own."""

import shutil

import pytest

from tests import tiny
from tests.report.samples import AWKWARD_CLASSES, mislabelled_images, options, vector_table
from tests.specs import quick

pytestmark = pytest.mark.slow

WIDTHS = (1280, 360)
OVERFLOW = "document.documentElement.scrollWidth - window.innerWidth"
CUT_OFF = """[...document.querySelectorAll('.scroll, svg text')]
    .filter(each => each.matches('.scroll')
    ? each.scrollWidth > each.clientWidth
    : each.getBoundingClientRect().right > each.ownerSVGElement.getBoundingClientRect().right
).map(each => each.textContent.trim().slice(0, 40))"""
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('td, th, p, svg text')]
    .filter(each => each.checkVisibility())
    .map(each => parseFloat(getComputedStyle(each).fontSize) * (each.getScreenCTM?.().a || 1)))"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        launched = playwright.chromium.launch(executable_path=path, args=offline)
        yield launched
        launched.close()


@pytest.fixture
def pages(browser, tmp_path):
    def at_each_width(html):
        file = tmp_path / "report.html"
        file.write_text(html, encoding="utf-8")
        for width in WIDTHS:
            page, events = browser.new_page(viewport={"width": width, "height": 800}), []
            for event in ("request", "console", "pageerror", "dialog"):
                page.on(event, lambda what, seen=events: seen.append(getattr(what, "url", what)))
            page.goto(file.as_uri())
            assert page.evaluate(SMALLEST_TEXT) >= 9
            yield page
            page.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
            assert page.evaluate(OVERFLOW) == 0
            assert page.evaluate(CUT_OFF) == []
            assert [each for each in events if not each.startswith("data:")] == [file.as_uri()]
            page.close()

    return at_each_width


def test_a_comparison_on_digits(workspace, pages, tmp_path):
    short = {"lp_iterations": 50, "steps": 3}
    given = options(dataset="digits", data={"size": 300}, set=short, trials=3, screen=False)
    backbone = tiny.timm_cnn(tmp_path / "cnn")
    done = workspace.compare(["cfa", "crm", "lp-ft"], given | {"backbone": backbone})
    score = workspace.best(done.sweeps[0]).test["ood_test/accuracy"]
    for page in pages(workspace.report(done.id, format="html")):
        assert page.locator(".verdict").bounding_box()["y"] < 300
        scores = page.locator("table.data").first.inner_text()
        assert f"{100 * score.mean:.1f} ± {100 * score.sd:.1f}" in scores
        for title in ("ID against OOD", "Best score against compute", "Features after training"):
            assert page.get_by_role("img", name=title).first.bounding_box()["width"] > 140
        assert page.locator("details[open] .slices svg").first.is_visible()
        assert page.locator(".maps td.held").count() == 3 * 10
        page.get_by_text("Spec, versions and digests of cfa").click()
        assert page.get_by_text("method: cfa").is_visible()


def test_a_reader_finds_the_worst_cell_of_a_sweep_that_a_frozen_head_won(
    workspace, pages, cnn, tmp_path
):
    images, space = mislabelled_images(tmp_path / "images"), {"lr": {"low": 1, "high": 2}}
    spec = quick("lp-ft", dataset=images, data={}, backbone=cnn, holdout="photo:cat", space=space)
    done = workspace.launch(
        spec | {"set": {"steps": 2, "checkpoint": "last"}, "trials": 4, "seeds": 0}
    )
    assert workspace.trials(done.id)[workspace.best(done.id).trial].phase == "screen"
    for page in pages(workspace.report(done.id, format="html")):
        assert "a frozen head won" in page.locator("header").inner_text()
        sentence = page.locator(".worst p").first
        assert sentence.bounding_box()["y"] < 800
        assert "“cat” in “photo”" in sentence.inner_text() and "never had" in sentence.inner_text()
        page.get_by_role("link", name="See the mistakes").click()
        assert abs(page.locator("#errors").bounding_box()["y"]) < 50
        picture = page.locator(".cell img").first
        assert picture.evaluate("x => x.naturalWidth") and picture.bounding_box()["width"] > 90
        counts = page.locator(".confusion td[title]").all_inner_texts()
        assert sum(map(int, counts)) == workspace.errors(done.id).rows
        assert page.locator(".maps td small").count() == 12
        assert page.get_by_text("Frozen heads", exact=True).is_visible()
        assert page.locator(".slices svg").first.bounding_box()["width"] > 300


def test_names_are_shown_and_never_run(results, pages):
    for page in pages(results.report("awkward", format="html")):
        assert set(page.locator(".maps tbody th").all_inner_texts()) == set(AWKWARD_CLASSES)
        assert page.locator(".maps table.heat.upright").count() == 2
        assert page.locator("script").count() == 0


def test_the_heat_map_is_readable_at_345_by_6(workspace, pages, tmp_path):
    classes = [f"The_Great_Wall_of_China_{number}" for number in range(345)]
    domains = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
    table = vector_table(tmp_path / "large.csv", classes, domains, each=6)
    done = workspace.compare(["erm"], options(dataset=str(table), data={}, trials=1, seeds=0))
    for page in pages(workspace.report(done.id, format="html")):
        assert sorted(page.locator(".panels tbody th").all_inner_texts()) == sorted(classes)
        assert page.locator(".panels tbody td[title]").count() == 345 * 6
        assert page.locator(".confusion thead th").count() == 8 + 1
