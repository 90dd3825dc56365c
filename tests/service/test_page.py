"""The pages and their forms, without a browser."""

import html
import re
import time
from urllib.parse import urljoin

from cgsweep.service.config import MAX_BODY_BYTES, Limits
from cgsweep.service.guards.visitors import session
from cgsweep.service.pages.charts import score_history
from cgsweep.store.tables import sweeps, trials
from tests.service.harness import BROWSER, MORE, change, client_of, post_form, refusal
from tests.specs import quick

MARKUP = "<img src=x onerror=alert(1)>"
FORM = {"method": "crm", "dataset": "gaussians", "trials": "3", "seeds": "2", "more": MORE}
FORM_PATHS = ("/page/new", "/page/sweeps/done", "/page/sweeps/done/predict")


def problem(answer, status):
    assert answer.status_code == status, answer.text
    return html.unescape(re.search(r'role="alert">(.*?)</p>', answer.text, re.DOTALL)[1])


def target(answer):
    assert answer.status_code == 303, answer.text
    return urljoin(str(answer.url), answer.headers["Location"])


def test_a_sweeps_page_has_its_result_in_percent(finished, http, workspace):
    best, page = workspace.best("done"), http.get("/page/sweeps/done").text
    assert f"Winner: {best.trial_name}" in page
    assert workspace.errors("done").summary[0] in html.unescape(page)
    for score in (best.test["ood_test/accuracy"].mean, best.estimate.value, best.objective.value):
        assert f"{100 * score:.1f}%" in page
    searched = [trial for trial in workspace.trials("done") if trial.competes]
    searched.sort(key=lambda trial: -trial.metrics[best.objective.name])
    assert re.findall(r'"row">(trial-\d)', page) == [trial.name for trial in searched]
    assert f"<b>{100 * best.objective.value:.1f}%</b>" in http.get("/").text


def test_a_chart_puts_each_score_on_its_axis(finished, workspace):
    scored = [
        trial.but(metrics={"score": score})
        for trial, score in zip(workspace.trials("done"), (0.6, 0.8, 0.7), strict=False)
    ]
    chart = score_history(scored, "score", scored[1])
    assert (chart.y_ticks[0], chart.y_ticks[-1]) == ((100, "60%"), (0, "80%"))
    record, *dots = chart.series
    assert [dot.points for dot in dots] == [[(25, 100)], [(75, 50)], [(50, 0)]]
    assert [y for _, y in record.points] == [100, 100, 0, 0, 0, 0]
    for same in (0, 1):
        assert score_history([x.but(metrics={"score": same}) for x in scored], "score", None)


def test_the_pages_show_text_as_text(finished, http):
    change(http, sweeps, state="failed", error=MARKUP, notes=[f"`{MARKUP}`"])
    change(http, trials, trials.c.number == 1, params={"logit_scale": MARKUP})
    pages = [http.get(path) for path in ("/", "/page/sweeps/done", "/page/comparisons/pair")]
    pages.append(post_form(http, "/page/new", dataset=f'">{MARKUP}', more=f"</textarea>{MARKUP}"))
    for page in pages:
        assert "&lt;img src=x" in page.text and MARKUP not in page.text
        assert "unsafe" not in page.headers["Content-Security-Policy"]


def test_a_browser_gets_a_log_as_text(finished, http, workspace):
    answer = http.get("/sweeps/done/logs", headers=BROWSER)
    assert answer.headers["Content-Type"].startswith("text/plain")
    assert answer.text == workspace.logs("done")


def test_the_list_has_pages(finished, http, monkeypatch):
    monkeypatch.setattr("cgsweep.service.pages.sweeps._ROWS", 2)
    first, second = http.get("/").text, http.get("/?page=2").text
    assert re.findall(r'id="sweep-(.*?)"', first + second) == ["pair-lp", "pair-crm", "done"]
    assert 'href="?page=2"' in first and "3 to 3 of 3" in second


def test_an_extended_and_cancelled_sweep_keeps_its_report_and_model(finished, held, http):
    target(post_form(http, "/page/sweeps/done", action="resume", trials="9"))
    assert http.get("/sweeps/done").json()["trials_total"] == 9
    target(post_form(http, "/page/sweeps/done", action="cancel"))
    assert http.get("/sweeps/done").json()["state"] == "cancelled"
    for path in ("/", "/page/sweeps/done"):
        page = http.get(path).text
        assert 'sweeps/done/report?format=html"' in page and 'sweeps/done/model"' in page
    for route in ("report?format=json", "model"):
        assert http.get(f"/sweeps/done/{route}").status_code == 200
    refused = post_form(http, "/page/sweeps/done", action="resume", trials="2")
    assert refused.status_code == 409 and "<code>trials</code> is the new total" in refused.text
    target(post_form(http, "/page/sweeps/done", action="delete"))
    refusal(http.get("/sweeps/done"), 404)


def test_mlflow_is_linked_only_while_it_listens(finished, mlflow_on, http, monkeypatch):
    monkeypatch.setattr("cgsweep.service.routes.queries._find_run", lambda *_: ("1", "a"))
    assert "done/mlflow" not in http.get("/page/sweeps/done").text
    assert "cgsweep ui" in refusal(http.get("/sweeps/done/mlflow"), 409)
    http.mlflow_ui.listen()
    assert "done/mlflow" in http.get("/page/sweeps/done").text
    assert (
        f":{http.mlflow_ui.getsockname()[1]}/"
        in http.get("/sweeps/done/mlflow").headers["Location"]
    )


def test_work_whose_data_is_checked_later_has_a_page(drivers, http, monkeypatch):
    monkeypatch.setattr("cgsweep.sweep.launching.heavy_work.SMALL_BYTES", 0)
    monkeypatch.setattr("cgsweep.sweep.launching.heavy_work.SMALL_FILES", 0)
    refused = target(post_form(http, "/page/new", **FORM, holdout="no:such", action="launch"))
    drivers.join()
    page = http.get(refused).text
    assert "<code>holdout</code>" in page and "Change the options and launch again" in page

    drivers.held = True
    each = FORM | {"compare": "lp", "holdout": "each", "name": "later", "action": "launch"}
    assert "appear once" in http.get(target(post_form(http, "/page/new", **each))).text
    assert 'id="comparison-later"' in http.get("/").text


def test_the_form_launches_what_the_api_would_once(held, http):
    previewed = post_form(http, "/page/new", **FORM, action="preview")
    assert "Search space" in previewed.text and not held.launched
    sent = [post_form(http, "/page/new", **FORM, key="k", action="launch") for _ in range(2)]
    (sweep,) = http.get("/sweeps").json()
    assert {target(each) for each in sent} == {f"{http.server.url}/page/sweeps/{sweep['id']}"}
    assert "Waiting for its turn" in http.get(target(sent[0])).text
    posted = http.post("/sweeps", json=quick()).json()
    assert sweep["spec"] | {"name": None} == posted["spec"] | {"name": None}

    both = FORM | {"compare": ["crm", "lp"], "name": "two"}
    assert "lp on gaussians" in post_form(http, "/page/new", **both, action="preview").text
    page = http.get(target(post_form(http, "/page/new", **both, action="launch"))).text
    assert re.findall(r'id="sweep-(.*?)"', page) == ["two-crm", "two-lp"]


def test_a_sweeps_options_fill_the_form_again(held, http):
    spec = quick(frozen=True, thumbnails=False, budget="2h", prompts=["é {}"], holdout=["none"])
    spec = http.post("/sweeps", json=spec | {"name": "a"}).json()["spec"]
    page = http.get("/page/new?like=a").text
    found = re.findall(r'name="(\w+)"[^>]*? (?:value="([^"]*)"|checked)', page)
    found += re.findall(r'<textarea[^>]*? name="(\w+)"[^>]*>(.*?)</textarea>', page, re.DOTALL)
    fields = {name: html.unescape(value) for name, value in found if name != "compare"}
    fields |= {"method": re.search(r'"([\w-]+)" selected', page)[1], "name": "b"}
    target(post_form(http, "/page/new", **fields | {"frozen": "on", "private": "on"}))
    assert fields.keys() >= {"frozen", "private"}
    assert http.get("/sweeps/b").json()["spec"] == spec | {"name": "b"}


def test_the_form_has_the_guards_of_the_api(held, serve, tmp_path):
    http = serve(limits=Limits(max_trials=5))
    for changes, words in [
        ({"dataset": str(tmp_path)}, "outside the service's data root"),
        ({"more": "plugin: method.py"}, "never accepts"),
        ({"trials": "6"}, "at most 5"),
        ({"trials": "0", "seeds": "many"}, "'seeds'"),
        ({"name": "a\0"}, "NUL"),
        ({"more": "seeds: 1"}, "cannot set 'seeds'"),
        ({"more": "- a"}, "must hold lines"),
        ({"more": "set: {a: !!binary aGk=}"}, "may hold only"),
    ]:
        for action in ("preview", "launch"):
            answer = post_form(http, "/page/new", **FORM | changes, action=action)
            assert words in problem(answer, 422)
    assert 'value="gaussians"' in answer.text
    problem(post_form(http, "/page/new", more="x" * MAX_BODY_BYTES), 413)
    assert not held.launched


def test_a_form_must_come_from_the_services_own_page(finished, held, http):
    for path in (*FORM_PATHS, "/page/sign-in", "/page/sign-out"):
        for headers in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
            refusal(http.post(path, data={"action": "delete"}, headers=headers), 403)
    assert http.get("/sweeps/done").status_code == 200


def test_signing_in_gives_a_cookie_with_the_tokens_rights(finished, held, serve):
    url = serve(tokens=("write",), read_tokens=("read",)).server.url
    with client_of(url) as browser:
        asked = browser.get("/page/sweeps/done?trials=all", headers=BROWSER)
        assert (asked.status_code, "Basic" in asked.headers["WWW-Authenticate"]) == (401, False)
        assert 'value="/page/sweeps/done?trials=all"' in asked.text
        assert "token is wrong" in problem(post_form(browser, "/page/sign-in", token="writ"), 401)
        for path in FORM_PATHS:
            assert post_form(browser, path, action="delete").status_code == 401

        for then in ("//other.example/", "https://other.example", "/\\other.example", "\r\nA: b"):
            signed = post_form(browser, "/page/sign-in", token="read", then=then)
            assert target(signed).startswith(f"{url}/")
        assert "HttpOnly" in signed.headers["Set-Cookie"]
        assert 'name="action"' not in browser.get("/page/sweeps/done").raise_for_status().text
        for path in FORM_PATHS:
            assert "read-only" in problem(post_form(browser, path, action="delete"), 403)
        assert "read-only" in refusal(browser.get("/page/sweeps/done/predict"), 403)

        signed = post_form(browser, "/page/sign-in", token=" write\n")
        assert "write" not in signed.headers["Set-Cookie"]
        refusal(browser.delete("/sweeps/done"), 401)
        target(post_form(browser, "/page/sweeps/done", action="delete"))
        (name,) = browser.cookies
        target(post_form(browser, "/page/sign-out"))
        refusal(browser.get("/sweeps"), 401)

        now = int(time.time())
        postponed = session("write", now - 1).replace(str(now - 1), str(now + 600))
        for cookie in (session("write", now - 1), postponed, session("old", now + 600), "1.x"):
            answer = browser.get("/", headers=BROWSER | {"Cookie": f"{name}={cookie}"})
            assert "Sign in again" in problem(answer, 401)


def test_the_reference_has_every_route_and_no_dead_link(http):
    page = http.get("/docs").text
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            assert f"{method.upper()}</span> <code>{path}</code>" in page
    anchors = set(re.findall(r'href="#(.*?)"', page))
    assert "Sweep" in anchors and anchors <= set(re.findall(r'id="(.*?)"', page))
    assert "://" not in page and "&lt;code" not in page
