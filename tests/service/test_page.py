import re
import shutil

import pytest
from sqlalchemy import update

from cgsweep.store import tables
from tests.specs import quick
from tests.waiting import until

MARKUP = "<img src=x onerror=alert(1)>"


def change(http, sweep_id, **values):
    with http.server.context.workspace.store.database.write() as connection:
        connection.execute(
            update(tables.sweeps).where(tables.sweeps.c.id == sweep_id).values(values)
        )


def test_the_page_shows_text_as_text(finished, http):
    change(http, "done", state="failed", error=MARKUP)
    html = http.get("/").text
    assert "&lt;img src=x" in html and MARKUP not in html


def test_a_browser_gets_a_log_as_text(finished, http, workspace):
    answer = http.get("/sweeps/done/logs", headers={"Accept": "text/html,*/*"})
    assert answer.headers["Content-Type"].startswith("text/plain")
    assert answer.text == workspace.logs("done")


def test_the_page_has_pages(finished, http, monkeypatch):
    monkeypatch.setattr("cgsweep.service.routes.about._ROWS", 2)
    first, second = http.get("/").text, http.get("/?page=2").text
    assert re.findall(r'id="sweep-(.*?)"', first + second) == ["pair-lp", "pair-crm", "done"]
    assert 'href="?page=2"' in first and "3 to 3 of 3" in second


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        # Chromium's own background requests resolve to nothing.
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        yield playwright.chromium.launch(executable_path=chromium, args=[rules])


@pytest.mark.slow
def test_the_page_follows_a_sweep_and_leads_to_its_report(finished, serve, browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=120_000)
    http, problems = serve(tokens=("write",), read_tokens=("read",)), []
    page = browser.new_page(http_credentials={"username": "anyone", "password": "read"})
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.goto(http.server.url)
    page.locator("#comparison-pair").get_by_role("link", name="Report").focus()

    http.post("/sweeps", json=quick(name="live", trials=1000))
    row = page.locator("#sweep-live")
    expect(row.locator(".state")).to_have_text("running")
    done = row.locator("progress").get_attribute("value")
    until(lambda: row.locator("progress").get_attribute("value") != done)
    http.post("/sweeps/live/cancel")
    expect(row.locator(".state")).to_have_text("cancelled")
    assert page.evaluate("document.activeElement.closest('tr').id") == "comparison-pair"

    page.keyboard.press("Enter")
    page.wait_for_url("**/comparisons/pair/report?format=html")
    expect(page.locator("body")).to_contain_text("crm")
    assert problems == []

    page.go_back()
    with page.expect_download() as download:
        page.locator("#sweep-done").get_by_role("link", name="Model").click()
    assert download.value.suggested_filename == "done.zip"
    http.server.stop()
    expect(page.locator("#stale")).to_be_visible()


@pytest.mark.slow
def test_a_script_in_a_report_does_not_run(finished, http, browser, monkeypatch):
    report = "<p>safe</p><script>document.querySelector('p').textContent = 'ran'</script>"
    monkeypatch.setattr(http.server.context.workspace, "report", lambda *_, format: report)
    page = browser.new_page()
    page.goto(f"{http.server.url}/sweeps/done/report")
    assert page.inner_text("p") == "safe"


@pytest.mark.slow
def test_a_page_of_another_origin_cannot_cancel_a_sweep(held, http, browser):
    http.post("/sweeps", json=quick(name="a"))
    page, other = browser.new_page(), http.server.url.replace("127.0.0.1", "localhost")
    form = f'<form method="post" action="{http.server.url}/sweeps/a/cancel"><button>Go</button>'
    page.route(f"{other}/form", lambda route: route.fulfill(content_type="text/html", body=form))
    page.goto(f"{other}/form")
    with page.expect_response("**/cancel") as answer:
        page.click("button")
    assert answer.value.status == 403
    assert http.get("/sweeps/a").json()["state"] == "queued"
