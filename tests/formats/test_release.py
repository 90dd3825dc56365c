"""What a release stored still opens, and programs written for it still work."""

import io
import json
import runpy
import shutil
import zipfile
from dataclasses import fields
from importlib.metadata import entry_points
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import requests

from cgsweep import RemoteWorkspace
from cgsweep.data.source import Request
from tests.formats import interface
from tests.formats import lab as stored
from tests.formats.test_formats import known_part
from tests.report.samples import vector_table
from tests.specs import quick

# These serve only the packed probes. They take a type that is not public, and were not documented.
INTERNAL_MEMBERS = ("Loss.packed", "Loss.varying")
RELEASED_CLIENT = dict(requests.utils.default_headers())


@pytest.fixture
def promised(release):
    return json.loads((release / "interface.json").read_text())


@pytest.fixture
def released_splits(monkeypatch):
    """Have new launches split and select as the release did, and so ask for its cache entries."""
    for module in ("sweep.loader", "sweep.preflight"):
        monkeypatch.setattr(f"cgsweep.{module}.DATA_REVISION", 1)
    defaults = Request.__init__.__defaults__
    names = [field.name for field in fields(Request)][-len(defaults) :]
    released = tuple(1 if k == "revision" else v for k, v in zip(names, defaults, strict=True))
    monkeypatch.setattr(Request.__init__, "__defaults__", released)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_workspace_answers_as_recorded(lab, expected):
    assert known_part(stored.records(lab), expected["records"]) == expected["records"]
    for id, probabilities in expected["probabilities"].items():
        assert_close(lab.model(id).probabilities(stored.SAMPLES), probabilities)
    assert "cfa" in lab.report("finished", format="html")


def test_a_stored_comparison_keeps_its_interval(lab):
    """The figures are those that the release reported."""
    (column,) = json.loads(lab.report("pair", format="json"))["columns"]
    (pair,) = column["pairs"]
    assert (pair["low"], pair["high"]) == pytest.approx((0.0219380075, 0.2530619925))
    assert pair["interval"] == {"low": pair["low"], "high": pair["high"]}


def test_the_interrupted_sweep_goes_on_from_its_checkpoint(request, lab, expected):
    *ended, stopped = lab.trials("interrupted")
    entries = stored.cache_entries(lab.home)
    with stored.fine_tune_steps() as steps:
        assert lab.resume("interrupted").state == "finished"

    trials = lab.trials("interrupted")
    assert trials[: len(ended)] == ended
    assert [trial.phase for trial in trials].count("search") == 4
    # The stopped trial runs its last 6 steps. At most one other trial trains after it.
    assert next(iter(steps.values())) == 6 and len(steps) <= 2
    resumed = trials[stopped.number]
    assert (resumed.state, resumed.params) == ("complete", stopped.params)
    assert resumed.model_key == expected["resumed"]["key"]
    assert_close(stored.cached_head(lab.home, resumed.model_key), expected["resumed"]["head"])

    now = stored.cache_entries(lab.home)
    assert {key: now.get(key) for key in entries} == entries, "A stored entry was built again."
    added = {now[key]["stage"] for key in now.keys() - entries.keys()}
    assert not added & {"Pretrained", "Decoded", "Features", "Screen"}

    # Only the first trial is the same setting whatever the search.
    request.getfixturevalue("released_splits")
    lab.launch(stored.INTERRUPTED | {"name": "again"})
    first = next(trial for trial in lab.trials("again") if trial.phase == "search")
    assert (first.model_key, first.cached) == (ended[0].model_key, True)


def test_the_same_spec_is_served_from_the_stored_cache(released_splits, lab, expected):
    with stored.fine_tune_steps() as steps:
        lab.launch(stored.FINISHED | {"name": "again"})
    assert not steps and all(trial.cached for trial in lab.trials("again"))
    entries = stored.cache_entries(lab.home)
    assert {key: entry["stage"] for key, entry in entries.items()} == expected["stages"]
    before, after = lab.best("finished"), lab.best("again")
    old, new = (each.model_dump(include={"test", "model", "blends"}) for each in (before, after))
    assert known_part(new, old) == old


def test_feature_parts_keep_their_keys(lab, expected):
    method = entry_points(group="cgsweep.methods")["even"].load()
    assert stored.feature_part_keys(lab, method) == expected["feature_parts"]


def test_the_comparison_and_the_plugins_sweep_can_be_extended(lab):
    shutil.rmtree("data/cnn")  # The cache has the pretrained weights.
    before = lab.trials("plugged-in")
    assert lab.resume("pair", 3).state == lab.resume("plugged-in", 3).state == "finished"
    *kept, added = lab.trials("plugged-in")
    assert kept == before and added.state == "complete"
    assert len(lab.model("plugged-in").predict(stored.SAMPLES)) == len(stored.SAMPLES)


def test_the_registered_model_loads_from_the_moved_workspace(
    lab, mlflow_kept, expected, monkeypatch
):
    if not mlflow_kept:
        pytest.skip(f"The store needs MLflow {expected['mlflow']} or later.")
    import mlflow.pyfunc
    import pandas as pd

    best = lab.best("finished")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", lab.tracking_uri)
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    model = mlflow.pyfunc.load_model(best.model_uri)
    answers = model.predict(pd.DataFrame({"image": [Path(p).read_bytes() for p in stored.SAMPLES]}))
    assert_close(list(answers["probabilities"]), expected["probabilities"]["finished"])
    with pytest.raises(mlflow.MlflowException) as refusal:
        model.predict(pd.DataFrame({"image": [b"not an image"]}))
    assert refusal.value.error_code == "INVALID_PARAMETER_VALUE"

    client = mlflow.MlflowClient(lab.tracking_uri, lab.tracking_uri)
    experiment = client.get_experiment_by_name("cgsweep").experiment_id
    runs = {run.info.run_id for run in client.search_runs([experiment])}
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    lab.sync("finished")
    assert {run.info.run_id for run in client.search_runs([experiment])} == runs
    assert len(client.search_model_versions("name = 'finished'")) == 1


def test_the_plugin_computes_the_same(released_splits, lab, expected, cli):
    for kind, recorded in expected["plugin_data"].items():
        assert stored.plugin_data(kind, lambda *words: cli(*words).json) == recorded, kind
    for run, recorded in expected["plugin_runs"].items():
        found = stored.plugin_probabilities(lab, run)
        np.testing.assert_allclose(found, recorded, atol=1e-3, err_msg=run)


def test_the_script_runs(release, lab, mlflow_kept, http, tmp_path):
    runpy.run_path(str(release / "script.py"))["main"](http.server.url, tmp_path)


def accepts_old_calls(new: list | None, old: list | None) -> bool:
    """Return whether each parameter kept its place and default, and each added one is optional."""
    if old is None or new is None:
        return old is None
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if name not in by_name:
            return False
        new_place, new_kind, new_default = by_name.pop(name)
        if kind != "KEYWORD_ONLY" and (new_place, new_kind) != (place, kind):
            return False
        if default not in (new_default, interface.REQUIRED):
            return False
    added = by_name.values()
    return all(default != interface.REQUIRED or "VAR" in kind for _, kind, default in added)


def test_python_names_and_signatures_are_kept(promised):
    today = interface.python_api()
    broken = {
        name: today.get(name, "missing")
        for name, old in promised["python"].items()
        if not name.endswith(INTERNAL_MEMBERS)
        and (name not in today or not accepts_old_calls(today[name], old))
    }
    assert broken == {}


def incompatibilities(new: dict[str, list[str]], old: dict[str, list[str]]) -> list[str]:
    """Return what is gone from each command or route, and what it newly requires."""
    found = [f"{name} is gone" for name in old.keys() - new.keys()]
    required = f" ({interface.REQUIRED})"
    for name in old.keys() & new.keys():
        # A flag that can now be repeated is still accepted once.
        forms = {*new[name], *(part.removesuffix(" ...") for part in new[name])}
        accepted = {*forms, *(part + required for part in forms)}
        accepted |= {part.removesuffix(" ...") for part in accepted}  # It may now be repeated.
        found += [f"{name} lost {part}" for part in set(old[name]) - accepted]
        added = set(new[name]) - set(old[name])
        found += [f"{name} gained {part}" for part in added if part.endswith(required)]
    return sorted(found)


def test_commands_flags_and_json_fields_are_kept(lab, promised, cli):
    assert incompatibilities(interface.commands(), promised["commands"]) == []
    old = promised["command_fields"]
    new = {command: interface.json_fields(cli(*command.split()).json) for command in old}
    assert incompatibilities(new, old) == []


def test_routes_parameters_and_response_fields_are_kept(promised, http):
    today = interface.routes(http.get("/openapi.json").json())
    assert incompatibilities(today, promised["routes"]) == []


def test_the_released_client_accepts_todays_responses(lab, promised, http):
    """That client refuses a field, a state or an objective that it does not know."""

    def get(route):
        return http.get(route, headers=RELEASED_CLIENT).raise_for_status().json()

    def post(route, body=None):
        return http.post(route, json=body, headers=RELEASED_CLIENT).raise_for_status().json()

    spec = quick(name="new", trials=1, seeds=1, select="val/all_cells_accuracy")
    options = {name: value for name, value in spec.items() if name != "method"}
    launched = post("/sweeps", spec)
    lab.wait("new")
    ids = ("finished", "new")
    points = [point for id in ids for point in get(f"/sweeps/{id}/curves")]
    for point in points:  # The client takes these two off before it parses the rest.
        del point["trial"], point["at"]
    actions = [post(f"/sweeps/new/{action}") for action in ("cancel", "interrupt", "resume")]
    responses = {
        "Sweep": [launched, *get("/sweeps"), get("/sweeps/new"), *actions],
        "Comparison": [*get("/comparisons"), get("/comparisons/pair")],
        "Trial": [trial for id in ids for trial in get(f"/sweeps/{id}/trials")],
        "Best": [*(get(f"/sweeps/{id}/best") for id in ids), *get("/comparisons/pair/best")],
        "Plan": [get(f"/sweeps/{id}/plan") for id in ids],
        "Point": points,
        "Preview": [
            post("/previews/sweep", spec | {"name": "other"}),
            *post("/previews/comparison", options | {"name": "other", "methods": ["crm", "lp"]}),
        ],
        "Outline": [post("/previews/comparison", {"table": "cfa-lambda"})],
    }
    for record, schema in promised["client_schemas"].items():
        assert responses[record], record
        validator = jsonschema.Draft202012Validator(schema)
        for response in responses[record]:
            validator.validate(response)
            assert response.keys() == schema["properties"].keys()
    assert (launched["spec"]["select"], launched["objective"]) == (None, spec["select"])
    known = post("/previews/sweep", quick(select="val/macro_f1"))["spec"]
    assert known["select"] == "val/macro_f1"
    assert (
        known.keys()
        == promised["client_schemas"]["Sweep"]["$defs"]["SweepSpec"]["properties"].keys()
    )
    missing = http.get("/sweeps/absent", headers=RELEASED_CLIENT)
    assert missing.json()["error"]["code"] == "not_found" and "Cgsweep-Version" in missing.headers


def test_the_released_client_can_follow_a_sweep_on_folds_and_load_its_model(
    release, workspace, http, tmp_path
):
    def split(domain, label, number):
        return "test" if domain == label else ("train", "train", "val")[number % 3]

    table = vector_table(tmp_path / "holes.csv", "abc", "abcd", split=split)
    id = workspace.launch(quick(dataset=table, data={}, set={}, trials=2, seeds=1, folds=2)).id
    trials, best, model = (
        http.get(f"/sweeps/{id}/{route}", headers=RELEASED_CLIENT)
        for route in ("trials", "best", "model")
    )
    objective = workspace.best(id).objective
    assert objective.name not in workspace.trials(id)[-1].metrics
    assert trials.json()[-1]["metrics"][objective.name] == objective.value
    assert objective.name in best.json()["model"]["metrics"]
    archive = zipfile.ZipFile(io.BytesIO(model.content))
    for name in ("model.json", "head.json"):
        old = json.loads((release / "export" / name).read_text())
        new = json.loads(archive.read(name))
        assert new.keys() == old.keys() and new.get("format") == old.get("format")


def test_every_other_caller_gets_whole_records(workspace, http):
    sweep = workspace.launch(quick(trials=1, seeds=0, select="val/all_cells_accuracy"))
    for change in (
        {"User-Agent": "curl/8.5.0"},
        {"Accept": "application/json"},
        {"Cgsweep-Version": "1"},
    ):
        answer = http.get(f"/sweeps/{sweep.id}", headers=RELEASED_CLIENT | change)
        assert answer.json() == sweep.model_dump(mode="json")
    assert RemoteWorkspace(http.server.url).status(sweep.id) == sweep


@pytest.mark.parametrize("spec", [quick(refit=True), quick("auto", set={})], ids=["refit", "auto"])
def test_the_best_of_a_sweep_that_the_release_could_not_run_is_always_whole(workspace, http, spec):
    id = workspace.launch(spec | {"trials": 1, "seeds": 0}).id
    answer = http.get(f"/sweeps/{id}/best", headers=RELEASED_CLIENT)
    assert answer.json() == workspace.best(id).model_dump(mode="json")
