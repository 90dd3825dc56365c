"""The HTML report in Chromium, with no network and no scripts of its own."""

import shutil

import pytest

from tests import tiny
from tests.report.samples import AWKWARD_CLASSES, options, vector_table

pytestmark = pytest.mark.slow

WIDTHS = (1280, 360)
OVERFLOW = "document.documentElement.scrollWidth - window.innerWidth"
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
            assert events == [file.as_uri()]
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
        hidden = "panels => panels.filter(x => x.scrollWidth > x.clientWidth).length"
        assert page.locator(".panels > .scroll").evaluate_all(hidden) == 0
