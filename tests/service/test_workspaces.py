"""One suite for the local workspace and for the client of a service."""

import inspect
import subprocess
import sys
import threading
from types import UnionType
from typing import get_args, get_origin

import numpy as np
import pytest
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import cgsweep
from cgsweep import (
    BaseWorkspace,
    ConflictError,
    InputError,
    NotFoundError,
    RemoteWorkspace,
    SweepSpec,
    UnavailableError,
    Workspace,
)
from cgsweep.client.transport import Transport
from cgsweep.core.records import Best, Comparison, Preview, Sweep, Trial
from cgsweep.core.settings import Settings
from cgsweep.experiments.reproduce import Outline
from cgsweep.service.config import Config
from cgsweep.store.database import Database
from cgsweep.store.writer import SweepLog
from tests.service.harness import serving
from tests.specs import quick
from tests.waiting import until

OPTIONS = {name: value for name, value in quick().items() if name != "method"}
ENDLESS = quick(name="long", trials=1000)


@pytest.fixture
def remote(finished, serve, monkeypatch):
    url = serve(tokens=("secret",)).server.url
    monkeypatch.setenv("CGSWEEP_SERVER", url)
    monkeypatch.setenv("CGSWEEP_TOKEN", "secret")
    return cgsweep.connect()


@pytest.fixture(params=["local", "remote"])
def either(request, finished, drivers):
    if request.param == "remote":
        assert type(request.getfixturevalue("remote")) is RemoteWorkspace
    assert isinstance(cgsweep.connect(), Workspace)
    return cgsweep.connect()


def test_a_sweep_runs_is_extended_and_is_deleted(either):
    seen = []
    sweep = either.launch(SweepSpec.parse(quick(name="new")), watch=seen.append)
    assert (sweep.id, sweep.state, sweep.trials_done) == ("new", "finished", 3)
    assert seen[-1] == sweep == either.launch(quick(name="new")) == either.sweeps()[0]
    assert [trial.phase for trial in either.trials("new")] == ["search"] * 3 + ["confirm"] * 2
    assert [trial.number for trial in either.trials("new", 3)] == [3, 4]
    assert either.best("new").objective.value == sweep.best_value
    assert either.resume("new", 4).trials_done == 4
    either.delete("new")
    assert "new" not in [each.id for each in either.sweeps()]


def test_a_comparison_runs_and_is_deleted(either):
    comparison = either.compare(["lp", "crm"], OPTIONS | {"name": "two", "trials": 1, "seeds": 0})
    assert (comparison.state, comparison.sweeps) == ("finished", ("two-lp", "two-crm"))
    assert either.status("two") == comparison == either.comparisons()[0]
    assert either.logs("two") == either.logs("two-lp") + either.logs("two-crm") != ""
    with pytest.raises(ConflictError, match="part of the comparison two"):
        either.delete("two-lp")
    either.delete("two")
    assert [each.id for each in either.comparisons()] == ["pair"]


def test_a_running_sweep_is_cancelled(either):
    either.launch(ENDLESS, detach=True)
    until(lambda: either.status("long").trials_done)
    with pytest.raises(ConflictError, match="cancel"):
        either.delete("long")
    assert either.cancel("long").state == either.wait("long").state == "cancelled"


def test_a_preview_starts_nothing(either):
    assert either.preview(quick()).first_trial["lp_iterations"] == 20
    previews = either.preview_comparison(["lp", "crm"], OPTIONS)
    assert [each.spec.method for each in previews] == ["lp", "crm"]
    outline = either.preview_reproduction("cfa-table1", {"datasets": ["fmow"], "methods": ["cfa"]})
    assert {each.dataset for each in outline.columns + outline.missing} == {"fmow"}
    assert len(either.sweeps()) == 3


def test_the_model_is_loaded_and_exported(either, tmp_path):
    folder = either.export("done", tmp_path / "out")
    inputs = list(np.random.default_rng(0).normal(size=(6, 12)).astype("float32"))
    assert either.model("done").predict(inputs) == cgsweep.load_model(folder).predict(inputs)
    with pytest.raises(InputError, match="not an empty folder"):
        either.export("done", folder)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda w: w.status("dome"), NotFoundError, "Did you mean 'done'"),
        (lambda w: w.status(".."), NotFoundError, "no sweep '..'"),
        (lambda w: w.status("done/best"), NotFoundError, "no sweep 'done/best'"),
        (lambda w: w.trials("pair"), NotFoundError, "pair is a comparison"),
        (lambda w: w.launch(quick(name="done")), ConflictError, "differs in trials"),
        (lambda w: w.launch(quick("cfaa")), InputError, "Did you mean 'cfa'"),
        (lambda w: w.launch(quick(trails=3)), InputError, "Did you mean 'trials'"),
        (lambda w: w.compare(["lp", "lp"], OPTIONS), InputError, "once"),
        (lambda w: w.reproduce("no-such-table"), InputError, "no-such-table"),
        (lambda w: w.resume("done", 2), ConflictError, "new total"),
        (lambda w: w.resume("done", 0), InputError, "trials"),
        (lambda w: w.report("done", format="pdf"), InputError, "'pdf'"),
    ],
)
def test_both_workspaces_raise_the_same_errors(either, call, kind, words):
    with pytest.raises(kind, match=words) as raised:
        call(either)
    assert type(raised.value) is kind


def test_both_read_the_same_values(remote, workspace):
    for read in (
        lambda w: (w.home, w.tracking_uri, w.sweeps(), w.comparisons(), w.status("pair")),
        lambda w: (w.trials("done"), w.best("done"), w.logs("done"), w.frame("done").to_csv()),
        lambda w: [(t.params, t.value, t.intermediate_values) for t in w.study("done").trials],
        lambda w: w.report("done", "pair", format="csv"),
    ):
        assert read(remote) == read(workspace)


def test_the_client_reads_every_page(remote, workspace):
    SweepLog(Database(Settings.from_environment()), "done").info("\n".join(map(str, range(2500))))
    assert remote.logs("done").endswith("2499\n")
    assert remote.logs("done") == workspace.logs("done")


@pytest.mark.parametrize("kind", [Workspace, RemoteWorkspace])
def test_both_workspaces_have_the_signatures_of_their_base(kind):
    for name, declared in inspect.getmembers(BaseWorkspace, inspect.isfunction):
        if not name.startswith("_"):
            assert inspect.signature(getattr(kind, name)) == inspect.signature(declared), name


def with_new_fields(value, kind):
    """Add an unknown field to every record in a JSON value, as a newer service might."""
    options = get_args(kind)
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        known = {name: field.annotation for name, field in kind.model_fields.items()}
        changed = {name: with_new_fields(each, known.get(name)) for name, each in value.items()}
        return changed | {"added_later": 1}
    if get_origin(kind) is dict:
        return {name: with_new_fields(each, options[1]) for name, each in value.items()}
    if get_origin(kind) in (list, tuple):
        return [with_new_fields(each, options[0]) for each in value]
    if get_origin(kind) is UnionType and value is not None:
        return with_new_fields(value, options[0])
    return value


def test_the_client_ignores_unknown_fields_at_every_depth(remote, monkeypatch):
    spec = quick(space={"logit_scale": {"low": 1, "high": 9}})
    preview = remote.preview(spec).model_dump(mode="json")
    outline = remote.preview_reproduction("cfa-table1").model_dump(mode="json")
    for kind, sent, read in [
        (Preview, preview, lambda: remote.preview(spec)),
        (Outline, outline, lambda: remote.preview_reproduction("cfa-table1")),
        (Sweep, remote.status("done").model_dump(mode="json"), lambda: remote.status("done")),
        (Best, remote.best("done").model_dump(mode="json"), lambda: remote._best("done")),
        (list[Trial], to_jsonable_python(remote.trials("done")), lambda: remote.trials("done")),
        (list[Comparison], to_jsonable_python(remote.comparisons()), remote.comparisons),
    ]:
        newer = with_new_fields(sent, kind)
        assert newer != sent
        for method in ("get", "get_all", "post"):
            monkeypatch.setattr(Transport, method, lambda *_, newer=newer: newer)
        assert to_jsonable_python(read()) == sent

    # A spec's space is plain JSON, so an unknown key in one of its ranges is kept.
    preview["spec"]["space"]["logit_scale"]["added_later"] = 1
    monkeypatch.setattr(Transport, "post", lambda *_: preview)
    assert remote.preview(spec).spec.space == preview["spec"]["space"]


@pytest.mark.parametrize(
    "changes", [{"added_later": 1}, {"space": {"lr": {"low": 1, "high": 2, "added_later": 1}}}]
)
def test_what_users_send_may_have_no_unknown_field(either, changes):
    with pytest.raises(InputError, match=r"Unknown .* 'added_later'"):
        either.launch(quick(**changes))
    with pytest.raises(InputError, match=r"Unknown .* 'added_later'"):
        either.compare(["lp", "crm"], OPTIONS | changes)


def test_rows_explains_that_it_needs_the_services_files(remote):
    with pytest.raises(InputError, match="without CGSWEEP_SERVER"):
        remote.rows("done")


def test_ctrl_c_interrupts_a_remote_sweep(remote):
    def press(status):
        if status.trials_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        remote.launch(ENDLESS, watch=press)
    assert remote.status("long").state == "interrupted"


def test_waiting_continues_after_a_restart(held, monkeypatch):
    with serving() as server:
        remote = RemoteWorkspace(server.url)
        remote.launch(quick(name="a"), detach=True)
    with pytest.raises(UnavailableError, match="does not answer"):
        remote.status("a")
    asked, ended, status = threading.Semaphore(0), [], remote.status
    monkeypatch.setattr(remote, "status", lambda id: asked.release() or status(id))
    waiting = threading.Thread(target=lambda: ended.append(remote.wait("a")))
    waiting.start()
    assert asked.acquire(timeout=60) and asked.acquire(timeout=60)
    with serving(Config(), int(server.url.rpartition(":")[2])):
        Workspace().cancel("a")
        waiting.join()
    assert ended[0].state == "cancelled"


@pytest.mark.parametrize("url", ["", "lab:8000", "ftp://lab", "http://u:hunter2@lab", "http://a:x"])
def test_a_bad_address_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="CGSWEEP_SERVER must be") as raised:
        RemoteWorkspace(url)
    assert "hunter2" not in str(raised.value)


def test_commands_use_the_service(remote, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("CGSWEEP_HOME", str(tmp_path / "laptop"))
    sweep_file = tmp_path / "sweep.yaml"
    sweep_file.write_text(SweepSpec.parse(quick(name="cli")).model_dump_json())
    ran = cli("launch", "-f", sweep_file)
    assert (ran.code, "Best: trial" in ran.out) == (0, True), ran.err
    assert cli("status", "cli", "--json").json["state"] == "finished"
    assert cli("status", "nothing").code == 2
    assert not (tmp_path / "laptop").exists()
    monkeypatch.setenv("CGSWEEP_TOKEN", "wrong")
    refused = cli("list")
    assert (refused.code, "The token is wrong" in refused.err) == (2, True)


def test_remote_queries_load_no_heavy_library(remote):
    script = """
import sys
from cgsweep.cli.main import run
for arguments in (["--help"], ["list"], ["status", "pair"], ["trials", "done"]):
    try:
        run(arguments)
    except SystemExit as left:
        assert not left.code
print({"torch", "ray", "mlflow", "fastapi", "cgsweep.client"} & sys.modules.keys())
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines()[-1] == "{'cgsweep.client'}"
