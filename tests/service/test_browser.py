"""The pages in Chromium, at the widths of a desktop and of a phone."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from cgsweep.service.config import Config
from tests.service.harness import MORE, serving
from tests.specs import quick

pytestmark = pytest.mark.slow
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        # Chromium's own background requests resolve to nothing.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        yield playwright.chromium.launch(executable_path=chromium, args=[rules])


@pytest.fixture
def page(browser):
    """A tab whose script must not fail, and whose policy must not be broken."""
    page, problems = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    yield page
    page.close()
    expected = ("Failed to load resource", "Blocked script execution")
    assert [each for each in problems if not each.startswith(expected)] == []


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")


def assert_fits(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0, page.url


def test_a_sweep_goes_from_the_form_to_its_model(serve, page, workspace):
    http = serve(tokens=("secret",))
    page.goto(http.server.url)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("token is wrong")
    sign_in(page, "secret")

    page.get_by_role("link", name="New sweep").click()
    page.get_by_label("Method", exact=True).select_option("crm")
    page.get_by_text("More options").click()
    name = "a-long-name-" + "x" * 60
    typed = {"Data set": "gaussians", "Name": name, "Trials": "1000", "Other options": MORE}
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    press(page, "Dry run")
    expect(page.locator("#preview")).to_contain_text("1,000 trials")
    assert_fits(page)
    press(page, "Launch this")

    # The page is not loaded again, so these arrive as updates, which leave the visitor's state.
    page.get_by_text("Options of this sweep").click()
    expect(page.locator("#leaderboard")).to_contain_text("trial-")
    expect(page.locator("#log")).to_contain_text("complete")
    expect(page.locator("#curves circle").first).to_be_visible()
    expect(page.get_by_text("method: crm")).to_be_visible()
    assert page.evaluate("document.activeElement.textContent") == "Options of this sweep"
    press(page, "Cancel")
    expect(page.locator("h1 .state")).to_have_text("cancelled")

    begun = sum(trial.phase == "search" for trial in workspace.trials(name))
    page.get_by_label("Extend to").fill(str(begun + 1))
    press(page, "Extend")
    expect(page.locator("h1 .state")).to_have_text("finished")
    expect(page.locator("#result")).to_contain_text(workspace.best(name).trial_name)
    assert_fits(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the model").click()
    assert download.value.suggested_filename == f"{name}.zip"
    page.get_by_role("link", name="See the worst cells").click()
    expect(page.locator("#errors")).to_be_in_viewport()

    for path in ("/", "/docs", f"/page/sweeps/{name}/predict", "/page/sweeps/none"):
        page.goto(http.server.url + path)
        assert_fits(page)


def test_the_list_says_why_it_is_out_of_date(held, serve, page):
    http = serve(tokens=("old",))
    page.goto(http.server.url)
    sign_in(page, "old")
    http.post("/sweeps", json=quick(name="a"))
    expect(page.locator("#sweep-a .state")).to_have_text("queued")
    http.server.stop()
    expect(page.get_by_role("status")).to_contain_text("does not answer")
    with serving(Config(tokens=("new",)), int(http.server.url.rpartition(":")[2])):
        expect(page.get_by_role("alert")).to_contain_text("no longer valid")
        sign_in(page, "new")
        expect(page.locator("#sweep-a")).to_be_visible()


def test_a_script_in_a_report_does_not_run(held, http, page, monkeypatch):
    http.post("/sweeps", json=quick(name="a"))
    report = "<p>safe</p><script>document.querySelector('p').textContent = 'ran'</script>"
    monkeypatch.setattr(http.server.context.workspace, "report", lambda *_, **__: report)
    page.goto(f"{http.server.url}/sweeps/a/report")
    assert page.inner_text("p") == "safe"


@pytest.mark.parametrize("route", ["sweeps/a/cancel", "page/sweeps/a"])
def test_another_origin_cannot_cancel_a_sweep_for_who_is_signed_in(held, serve, page, route):
    http = serve(tokens=("secret",))
    http.post("/sweeps", json=quick(name="a"))
    page.goto(http.server.url)
    sign_in(page, "secret")
    # Another port of the same host, so the browser does send the cookie.
    other = f"{serve().server.url}/form"
    form = f'<form method=post action="{http.server.url}/{route}"><button name=action value=cancel>'
    page.route(other, lambda asked: asked.fulfill(content_type="text/html", body=form))
    page.goto(other)
    with page.expect_response(f"**/{route}") as answer:
        page.click("button")
    assert answer.value.status == 403
    assert http.get("/sweeps/a").json()["state"] == "queued"
