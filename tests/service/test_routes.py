import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import delete

from cgsweep import RemoteWorkspace
from cgsweep.core.spec import SweepSpec
from cgsweep.service.config import MAX_BODY_BYTES, Limits
from cgsweep.store import tables
from tests.service.harness import refusal
from tests.specs import quick
from tests.waiting import until

JSON = {"Content-Type": "application/json"}
PAIR = {name: value for name, value in quick().items() if name != "method"} | {
    "methods": ["crm", "lp"]
}


def events_of(lines):
    name = None
    for line in lines:
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


def test_rest_returns_what_the_commands_print(finished, http, cli):
    for route, command in {
        "/sweeps": "list",
        "/sweeps/done": "status done",
        "/sweeps/done/trials": "trials done",
        "/sweeps/done/best": "best done",
        "/sweeps/done/logs": "logs done",
        "/comparisons/pair": "status pair",
        "/comparisons/pair/logs": "logs pair",
        "/methods": "methods",
        "/datasets": "data list",
    }.items():
        assert http.get(route).json() == cli(*command.split(), "--json").json != [], route


def test_a_posted_sweep_is_followed_by_its_events(http):
    answer = http.post("/sweeps", json=quick())
    assert answer.status_code == 202
    with http.stream("GET", f"{answer.headers['Location']}/events") as stream:
        assert stream.headers["Content-Type"].startswith("text/event-stream")
        events = list(events_of(stream.iter_lines()))
    assert [data["number"] for name, data in events if name == "trial"] == [0, 1, 2, 3, 4]
    assert events[-1] == ("end", http.get(answer.headers["Location"]).json())
    assert events[-1][1]["state"] == "finished"


def test_a_stream_reports_changes_and_ends_with_the_service(held, http, monkeypatch):
    for name in "ab":
        http.post("/sweeps", json=quick(name=name))
    with http.stream("GET", "/sweeps/a/events") as stream:
        events = events_of(stream.iter_lines())
        assert next(events)[1]["state"] == "queued"
        monkeypatch.setattr("cgsweep.service.routes.streams.MAX_STREAMS", 1)
        assert "limit" in refusal(http.get("/sweeps/b/events"), 429)
        http.post("/sweeps/a/cancel")
        assert [(name, data["state"]) for name, data in events] == [
            ("status", "cancelled"),
            ("end", "cancelled"),
        ]
    until(lambda: http.server.context.open_streams == 0)
    with http.stream("GET", "/sweeps/b/events") as stream:
        events = events_of(stream.iter_lines())
        next(events)
        http.server.stop()
        assert list(events) == []


def test_sweeps_are_filtered_sorted_and_paged(finished, held, http):
    http.post("/sweeps", json=quick("lp", name="waiting"))

    def ids(query):
        return [sweep["id"] for sweep in http.get(f"/sweeps?{query}").json()]

    assert ids("") == ["waiting", "pair-lp", "pair-crm", "done"]
    assert ids("state=queued") == ids("method=lp&state=queued&state=failed") == ["waiting"]
    assert ids("method=crm&dataset=gaussians&sort=id") == ["done", "pair-crm"]
    assert ids("comparison=pair") == ["pair-lp", "pair-crm"]
    assert ids("dataset=' OR 1=1 --") == []
    for sort in ("best_value", "-best_value"):
        *values, none = (s["best_value"] for s in http.get(f"/sweeps?sort={sort}").json())
        assert (values, none) == (sorted(values, reverse=sort[0] == "-"), None)
    first = http.get("/sweeps?limit=2&state=finished&sort=id")
    second = http.get(first.links["next"]["url"])
    assert [s["id"] for s in first.json() + second.json()] == ["done", "pair-crm", "pair-lp"]
    assert (second.headers["X-Total-Count"], second.links) == ("3", {})


def test_trials_are_filtered_sorted_and_paged(finished, http):
    objective = http.get("/sweeps/done").json()["objective"]
    everything = http.get("/sweeps/done/trials").json()
    ranked = sorted(everything[:5], key=lambda trial: -trial["metrics"][objective])
    assert ranked != everything[:5]
    for sort in ("-objective", f"-{objective}"):
        answer = http.get(f"/sweeps/done/trials?phase=search&sort={sort}&offset=1&limit=3")
        assert (answer.json(), answer.headers["X-Total-Count"]) == (ranked[1:4], "5")
    assert http.get("/sweeps/done/trials?state=failed").json() == []
    assert "'seconds'" in refusal(http.get("/sweeps/done/trials?sort=second"), 422)


def test_a_comparison_has_the_routes_of_a_sweep(finished, http):
    bests = http.get("/comparisons/pair/best").json()
    assert bests == [http.get(f"/sweeps/pair-{name}/best").json() for name in ("crm", "lp")]
    trials = http.get("/comparisons/pair/trials?phase=search").json()
    assert [trial["sweep"] for trial in trials] == ["pair-crm", "pair-lp"] * 3
    winner = max(bests, key=lambda best: best["objective"]["value"])["id"]
    assert f'"{winner}.zip"' in http.get("/comparisons/pair/model").headers["Content-Disposition"]
    assert list(events_of(http.get("/comparisons/pair/events").iter_lines()))[-1][0] == "end"
    assert [each["id"] for each in http.get("/comparisons?state=finished").json()] == ["pair"]
    assert http.get("/comparisons?state=running").json() == []
    refusal(http.delete("/sweeps/pair"), 404)
    refusal(http.delete("/comparisons/done"), 404)
    assert http.delete("/comparisons/pair").json() == {"deleted": "pair"}


def test_the_model_downloads_as_its_folder(finished, http, home):
    archive = zipfile.ZipFile(io.BytesIO(http.get("/sweeps/done/model").content))
    (folder,) = home.glob("models/done-*/*")
    assert {name: archive.read(name) for name in archive.namelist()} == {
        path.name: path.read_bytes() for path in folder.iterdir()
    }
    for path in folder.iterdir():
        path.unlink()
    assert "backup" in refusal(http.get("/sweeps/done/model"), 409)


def test_a_report_comes_in_the_format_asked_for_and_runs_no_script(finished, http):
    answer = http.get("/comparisons/pair/report", headers={"Accept": "application/json"})
    assert answer.json() == http.get("/comparisons/pair/report?format=json").json()
    assert http.get("/sweeps/done/report").headers["Content-Type"].startswith("text/markdown")
    policy = answer.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "script" not in policy


def test_an_unfinished_sweep_has_no_result(held, http):
    http.post("/sweeps", json=quick(name="a"))
    for route in ("best", "model", "mlflow"):
        refusal(http.get(f"/sweeps/a/{route}"), 409)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ('{"method": "crm"', 400, "not valid JSON"),
        ('{"seed": NaN}', 400, "not valid JSON"),
        ('{"name": "\\ud800"}', 400, "not valid JSON"),
        (b"\xff\xfe", 400, "not valid JSON"),
        ("[" * 100_000, 400, "not valid JSON"),
        ('{"set": ' + "[" * 50 + "]" * 50 + "}", 422, "nested"),
        ('{"seed": 1e999}', 422, "too large"),
        ("[]", 422, "JSON object"),
        ("", 422, "'method' is missing"),
        (" " * (MAX_BODY_BYTES + 1), 413, "262,144 bytes"),
        (json.dumps(quick(dataset="a\0")), 422, "NUL"),
        (json.dumps(quick(space={"lr": {"low": 2, "high": 1}})), 422, "lr: low (2) is above"),
        (json.dumps(quick("cfa", set={"lamda_ortho": 1})), 422, "'lambda_ortho'"),
        (json.dumps(quick(dataset="fmow", data={})), 422, "The layout must be"),
        (json.dumps(quick(trials=1001)), 422, "at most 1,000 trials"),
    ],
    ids=lambda value: ascii(value)[-25:],
)
def test_a_bad_body_is_refused_and_starts_nothing(held, http, body, status, words):
    assert words in refusal(http.post("/sweeps", content=body, headers=JSON), status)
    assert (http.get("/sweeps").json(), held.launched) == ([], [])


def test_every_other_error_has_the_same_format(http, monkeypatch, caplog):
    assert "Content-Type" in refusal(http.post("/sweeps", data={"method": "crm"}), 415)
    refusal(http.post("/sweeps", content=iter([b" " * MAX_BODY_BYTES] * 2), headers=JSON), 413)
    assert "GET /sweep" in refusal(http.get("/sweep"), 404)
    refusal(http.put("/sweeps"), 405)
    assert "'limit' cannot be '0'" in refusal(http.get("/sweeps?limit=0"), 422)
    assert "no parameter 'status'" in refusal(http.get("/sweeps?status=running"), 422)
    assert "methods" in refusal(http.post("/comparisons", json={"dataset": "digits"}), 422)
    monkeypatch.setattr(http.server.context.store, "comparisons", lambda: 1 / 0)
    crashed = http.get("/comparisons")
    assert "Zero" not in refusal(crashed, 500)
    assert crashed.headers["X-Content-Type-Options"] == "nosniff"
    assert "ZeroDivisionError" in caplog.text


def test_a_small_number_is_the_same_float_as_in_a_file(held, http):
    body = json.dumps(quick()).replace('"lp_iterations": 20', '"logit_scale": 1e1')
    assert http.post("/sweeps", content=body, headers=JSON).json()["spec"]["set"] == {
        "logit_scale": 10.0
    }


@pytest.mark.parametrize(("route", "body"), [("/sweeps", quick()), ("/comparisons", PAIR)])
def test_a_key_gives_one_sweep_across_restarts(held, serve, route, body):
    http, key = serve(), {"Idempotency-Key": "k 1"}
    refusal(http.post(route, json=body | {"dataset": "digit"}, headers=key), 422)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: http.post(route, json=body, headers=key), range(4)))
    (location,) = {answer.headers["Location"] for answer in answers}
    assert sum("Idempotent-Replayed" in answer.headers for answer in answers) == 3
    http.post(f"{location}/cancel")
    http.server.stop()

    http = serve()
    again = http.post(route, json=dict(reversed(body.items())), headers=key)
    assert (again.headers["Location"], again.json()["state"]) == (location, "cancelled")
    assert "another request" in refusal(http.post(route, json=body | {"seed": 1}, headers=key), 409)
    assert len(held.launched) == len(http.get(route).json()) == 1
    assert http.post(route, json=body).headers["Location"] != location


def test_a_key_that_was_never_stored_still_starts_no_second_sweep(held, http):
    key = {"Idempotency-Key": "k"}
    first = http.post("/sweeps", json=quick(), headers=key).json()
    with http.server.context.workspace.store.database.write() as connection:
        connection.execute(delete(tables.submissions))
    assert http.post("/sweeps", json=quick(), headers=key).json() == first


def test_a_key_expires_when_its_sweep_is_deleted(held, http):
    key = {"Idempotency-Key": "k"}
    http.post("/sweeps", json=quick(name="a"), headers=key)
    http.post("/sweeps/a/cancel")
    http.delete("/sweeps/a")
    http.post("/sweeps", json=quick("lp", name="a"))
    assert "is taken" in refusal(http.post("/sweeps", json=quick(name="a"), headers=key), 409)


def test_the_queue_and_the_budgets_are_limited(finished, held, serve):
    http = serve(limits=Limits(max_queue=2, max_trials=6, max_sweeps=2))
    assert "at most 6" in refusal(http.post("/comparisons", json=PAIR | {"trials": 7}), 422)
    assert "at most 6" in refusal(http.post("/sweeps/done/resume", json={"trials": 7}), 422)
    three = PAIR | {"methods": ["crm", "lp", "erm"]}
    assert "limit is 2" in refusal(http.post("/comparisons", json=three), 422)
    group = http.post("/comparisons", json=PAIR).headers["Location"]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: http.post("/sweeps", json=quick()), range(4)))
    assert sorted(answer.status_code for answer in answers) == [202, 429, 429, 429]
    assert "queue is full" in refusal(http.post("/sweeps/done/resume", json={"trials": 6}), 429)
    http.post(f"{group}/cancel")
    assert http.post("/sweeps/done/resume", json={"trials": 6}).status_code == 202


def test_metrics_count_by_route_and_state(finished, http):
    for route in ("/sweeps/done", "/sweeps/pair-lp", "/sweeps/nothing", "/nothing"):
        http.get(route)
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(http.get("/metrics").text)
        for sample in family.samples
    }
    assert values["cgsweep_requests_total", "GET", "/sweeps/{id}", "200"] == 2
    assert values["cgsweep_sweeps", "finished"] == 3
    assert values["cgsweep_trials", "complete"] == 17
    assert "nothing" not in str(values)


def test_the_openapi_examples_are_valid_specs(http):
    body = http.get("/openapi.json").json()["paths"]["/sweeps"]["post"]["requestBody"]
    examples = body["content"]["application/json"]["examples"]
    assert len([SweepSpec.parse(each["value"]) for each in examples.values()]) == 3
    assert http.post("/previews/sweep", json=examples["no downloads"]["value"]).status_code == 200


def test_a_damaged_database_is_unavailable(http, home):
    http.server.context.workspace.store.database.close()
    (home / "cgsweep.db").write_bytes(b"no database" * 500)
    assert str(home) not in refusal(http.get("/healthz"), 503)
    assert "backup" in refusal(http.get("/sweeps"), 503)


@pytest.mark.slow
def test_a_sweep_links_to_its_run_in_mlflow(finished, serve, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("CGSWEEP_MLFLOW_URL", "https://lab.example/mlflow/")
    http = serve()
    assert http.post("/sync?id=done").json() == ["done"]
    link = http.get("/sweeps/done/mlflow").headers["Location"]
    run = MlflowClient(http.get("/info").json()["tracking_uri"]).get_run(link.rpartition("/")[2])
    assert run.info.run_name == "done"
    assert link.startswith(f"https://lab.example/mlflow/#/experiments/{run.info.experiment_id}/")


def test_a_comparison_can_be_repeated_and_has_one_model(http):
    remote = RemoteWorkspace(http.server.url)
    body = PAIR | {"name": "twice", "repeats": 2, "trials": 1, "seeds": 0}
    assert len(http.post("/comparisons", json=body).json()["sweeps"]) == 4
    remote.wait("twice")
    best = remote.best("twice")
    assert f'"{best.id}.zip"' in http.get("/comparisons/twice/model").headers["Content-Disposition"]
    assert best.id.endswith("-draw-0") and remote.model("twice").classes
    refusal(http.get("/sweeps/twice/best"), 404)
    assert "'repeats'" in refusal(http.post("/sweeps", json=quick(repeats=2)), 422)
