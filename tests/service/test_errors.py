import pytest

from cgsweep import InputError, RemoteWorkspace
from cgsweep.service.wording import without_flags
from cgsweep.store.store import not_checked
from tests.service.harness import BROWSER, refusal
from tests.specs import quick


def test_every_mistake_is_named_at_once(http):
    body = {"metod": "crm", "trails": 3, "seeds": -1, "sampler": "best", "select": "test/accuracy"}
    message = refusal(http.post("/sweeps", json=body), 422)
    for words in ("'method'?", "'trials'?", "'seeds'", "'sampler'", "test split", "'dataset' is"):
        assert words in message
    assert "'method' is missing" not in message
    message = refusal(http.get("/sweeps?limit=0&offset=-1"), 422)
    assert "'limit'" in message and "'offset'" in message
    many = dict.fromkeys(map(str, range(5000)), 1)
    assert len(refusal(http.post("/sweeps", json=many), 422)) < 2000


@pytest.mark.parametrize(
    ("route", "body"),
    [
        *(("/sweeps", quick(**{name: True})) for name in ("trials", "seed", "budget", "folds")),
        ("/sweeps/done/resume", {"trials": True}),
        ("/comparisons", {"methods": ["lp", "crm"], "dataset": "gaussians", "repeats": True}),
    ],
)
def test_true_is_not_a_number(finished, held, http, route, body):
    assert "should be a number" in refusal(http.post(route, json=body), 422)


def test_errors_name_options_and_routes_except_to_the_command_line(finished, held, http):
    for answer, words in [
        (http.post("/sweeps", json=quick(image_size=32)), "Leave out `image_size`."),
        (http.post("/sweeps/done/resume", json={"trials": 2}), "`trials` is the new total"),
        (http.post("/sweeps", json=quick(name="done")), "or resume done or delete done."),
        (http.get("/sweeps/zzz"), "`GET /sweeps` shows"),
    ]:
        message = answer.json()["error"]["message"]
        assert words in message and "--" not in message and "`cgsweep" not in message
    assert "'--trials'" in refusal(http.post("/sweeps", json=quick(name="--trials")), 422)
    released = {"User-Agent": "python-requests/2.32", "Accept": "*/*"}
    assert "`cgsweep list`" in refusal(http.get("/sweeps/zzz", headers=released), 404)
    with pytest.raises(InputError, match="--image-size"):
        RemoteWorkspace(http.server.url).launch(quick(image_size=32))


def test_a_browser_gets_an_error_as_a_page(finished, http):
    for route, status, words in [
        ("/sweeps/dome/report", 404, "Did you mean"),
        ("/<b>", 404, "&lt;b&gt;"),
        ("/?page=0", 422, "cannot be"),
    ]:
        answer = http.get(route, headers=BROWSER)
        assert (answer.status_code, answer.text[:15]) == (status, "<!doctype html>")
        assert words in answer.text


def test_head_is_get_without_the_body(finished, held, http):
    http.post("/sweeps", json=quick(name="waiting"))
    for route in ("/", "/healthz", "/sweeps/done/model", "/sweeps/waiting/events", "/sweeps"):
        answer = http.head(route)
        assert (answer.status_code, answer.content) == (200, b"")
    assert answer.headers["X-Total-Count"] == "4"
    assert (http.head("/sweeps/none").status_code, http.head("/sync").status_code) == (404, 405)
    assert http.server.context.open_streams == 0


def test_an_unchecked_sweep_is_not_sent_to_the_route_of_comparisons():
    assert without_flags(str(not_checked("s"))).endswith("The status of s shows how far it is.")
