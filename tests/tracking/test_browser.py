"""The way from `cgsweep ui` to the best checkpoint, in Chromium."""

import re
import shutil
import socket
import subprocess
import sys
import zipfile

import pytest

from cgsweep import load_model
from tests.report.samples import AWKWARD_CLASSES, AWKWARD_DOMAINS, vector_table
from tests.specs import quick
from tests.waiting import until

CLASSES = (*AWKWARD_CLASSES, "www.x.org", "@me", ":smile:", "$5", "[a](b)")


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.mark.slow
def test_two_clicks_download_the_best_checkpoint(mlflow_on, workspace, browser, tmp_path):
    table = vector_table(tmp_path / "rows.csv", CLASSES, AWKWARD_DOMAINS, each=12)
    workspace.launch(quick(name="photos", dataset=table, data={}, holdout=0.2, seeds=0))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    url = f"http://127.0.0.1:{address[1]}/"

    def is_up():
        assert ui.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    def follow(name):  # A description's links would each open a tab.
        page.goto(url + page.get_by_role("link", name=name).first.get_attribute("href"))

    with subprocess.Popen([sys.executable, "-m", "cgsweep", "ui", f"--port={address[1]}"]) as ui:
        try:
            until(is_up)
            page = browser.new_page()
            page.set_default_timeout(120_000)
            page.goto(url)
            page.get_by_role("link", name="photos", exact=True).first.click()
            with page.expect_download() as download:
                page.get_by_role("link", name="Download the checkpoint").click()
            zipfile.ZipFile(download.value.path()).extractall(tmp_path)

            follow("Compare the trials")
            first = page.locator('[row-index="0"]').get_by_text(re.compile("of photos$"))
            assert first.inner_text() == f"{workspace.best('photos').trial_name} (winner) of photos"

            page = browser.new_page(viewport={"width": 390, "height": 800})
            page.set_default_timeout(120_000)
            page.goto(url)
            page.get_by_role("link", name="photos", exact=True).click()
            page.get_by_role("link", name="Download the checkpoint").wait_for()
            follow("Version 1")
            follow("Logged model")
            page.get_by_text("Model versions").wait_for()
            assert page.get_by_text("Not registered").count() == 0
            classes = page.get_by_text("Classes:")
            assert all(name in classes.inner_text() for name in CLASSES)
            assert classes.locator("*").count() == 0
        finally:
            ui.terminate()
    vectors = list(workspace.rows("photos")["vector"])
    assert load_model(tmp_path / "photos").predict(vectors) == workspace.model("photos").predict(
        vectors
    )
    with socket.socket() as probe:
        assert probe.connect_ex(address) != 0, "The server outlived `cgsweep ui`."
