"""Launches on large data, whose checks are left to the driver. Here all data counts as large."""

import json
import shutil
from contextlib import contextmanager

import pytest

from cgsweep import ConflictError, InputError, RemoteWorkspace, Workspace
from cgsweep.core.records import Member
from cgsweep.core.spec import SweepSpec
from cgsweep.service.config import Limits
from cgsweep.store import tables
from cgsweep.store.names import NewComparison, NewSweep
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.sweep import environment, loader
from cgsweep.sweep.execution.resources import Node
from cgsweep.sweep.launching import heavy_work
from tests import tiny
from tests.data.samples import reviews, write_csv
from tests.service.harness import change, refusal
from tests.specs import quick
from tests.store.samples import PLAN

OPTIONS = {k: v for k, v in quick(trials=1, seeds=0).items() if k != "method"}
TWO_BY_TWO = OPTIONS | {"data": OPTIONS["data"] | {"d": 2, "dropped": 0}, "holdout": "each"}


@contextmanager
def all_data_is_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(heavy_work, "SMALL_BYTES", 0)
        patch.setattr(heavy_work, "SMALL_FILES", 0)
        yield


@pytest.fixture
def large():
    with all_data_is_large():
        yield


@pytest.fixture
def remote(http):
    return RemoteWorkspace(http.server.url)


@pytest.fixture
def reads(monkeypatch):
    """The data sets that have been read."""
    names, load = [], loader.load_dataset
    monkeypatch.setattr(loader, "load_dataset", lambda x: names.append(x.dataset) or load(x))
    return names


def write_table(path, flipped=False):
    rows = [
        {"label": row["label"], "domain": row["domain"], "f0": n % 7, "f1": n % 3, "f2": flipped}
        for n, row in enumerate(reviews())
    ]
    path.parent.mkdir(exist_ok=True)
    write_csv(path, [row | {"f2": int(row["f2"])} for row in rows])
    return quick("lp", name="s", dataset=path.name, data={}, trials=1, seeds=0)


def test_the_service_queues_a_sweep_without_reading_its_data(large, held, http, reads, cli):
    answer = http.post("/sweeps", json=quick(name="s"))
    assert (answer.status_code, reads) == (202, [])
    assert [answer.json()[x] for x in ("state", "planned", "objective")] == ["queued", False, ""]
    for route in ("plan", "best", "report", "model"):
        refusal(http.get(f"/sweeps/s/{route}"), 409)
    assert http.get("/sweeps/s/trials").json() == [] and http.get("/").status_code == 200
    for command in ("status s", "list", "trials s", "cache prune", "cancel s", "sync", "delete s"):
        assert cli(*command.split()).code == 0, command


def test_the_driver_makes_the_plan_that_the_launcher_would_have(large, remote, workspace, reads):
    workspace.launch(quick(name="direct"))
    assert remote.launch(quick(name="later")).state == "finished"
    assert reads == ["gaussians"] * 2  # Once each.
    assert remote.best("later").test == workspace.best("direct").test
    direct, later = map(workspace._store.plan, ("direct", "later"))
    assert later == direct.but(base=str(workspace.settings.data_root))
    assert "Checking the data" in remote.logs("later")


def test_a_waiting_launch_raises_the_same_error_and_leaves_the_name_free(
    large, remote, workspace, cli, monkeypatch, http, tmp_path
):
    bad = quick(name="s", holdout="a0:y9")
    with pytest.raises(InputError) as direct:
        workspace.launch(bad)
    for launch in (
        remote.launch,
        lambda _: remote.compare(["crm"], OPTIONS | {"holdout": "a0:y9"}),
    ):
        with pytest.raises(InputError) as later:
            launch(bad)
        assert (type(later.value), str(later.value)) == (InputError, str(direct.value))
    monkeypatch.setenv("CGSWEEP_SERVER", http.server.url)
    ran = cli(
        "launch", "crm", "--dataset", "gaussians", "--executor", "inline", "--holdout", "a0:z"
    )
    assert (ran.code, ran.out) == (2, "") and "'z'" in ran.err
    assert workspace.sweeps() == workspace.comparisons() == []


def test_a_detached_launch_that_is_refused_keeps_its_error_but_not_its_name(large, remote):
    remote.launch(quick(name="s", holdout="a0:y9"), detach=True)
    remote.compare(["lp", "crm"], OPTIONS | {"name": "c", "holdout": "a0:y9"}, detach=True)
    for refused in map(remote.wait, "sc"):
        assert (refused.state, refused.refusal) == ("failed", "invalid") and "y9" in refused.error
    assert remote.launch(quick(name="s", trials=1, seeds=0)).state == "finished"
    assert remote.compare(["erm"], OPTIONS | {"name": "c"}).state == "finished"
    assert [sweep.id for sweep in remote.sweeps()] == ["c-erm", "s"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"method": "cfaa"}, "Did you mean 'cfa'"),
        ({"set": {"lp_iteration": 1}}, "Did you mean 'lp_iterations'"),
        ({"dataset": "digit", "data": {}}, "Did you mean 'digits'"),
        ({"dataset": "fmow", "data": {}}, "The layout must be"),
        ({"data": {"dd": 1}}, "Unknown data option"),
        ({"backbone": "clpi"}, "Did you mean 'clip'"),
        ({"weights": "none.safetensors"}, "no file of weights"),
        ({"cpus_per_trial": 9999}, "asks for 9999 CPUs"),
        ({"holdout": "../cells.csv"}, "outside the service's data root"),
    ],
    ids=str,
)
def test_what_needs_no_data_is_refused_at_once(large, held, http, monkeypatch, changes, words):
    # As in a burst, when the service reads no data at all.
    monkeypatch.setattr("cgsweep.service.guards.limits.CHECK_SECONDS", 0)
    assert words in refusal(http.post("/sweeps", json=quick() | changes), 422)
    assert not held.launched


def test_the_driver_keeps_to_the_services_data_root(large, remote, workspace, tmp_path):
    images = tiny.image_folder(workspace.settings.data_root / "images", 3)
    image = next(images.rglob("*.png"))
    image.symlink_to(image.rename(tmp_path / "outside.png"))
    queued = remote.launch(quick("lp", dataset="images", data={}), detach=True)
    assert not queued.planned
    assert "outside the service's data root" in remote.wait(queued.id).error


def test_the_driver_reads_from_its_launchers_folder(large, held, workspace, tmp_path, monkeypatch):
    spec = write_table(tmp_path / "project" / "t.csv")
    monkeypatch.chdir(tmp_path / "project")
    assert not workspace.launch(spec, detach=True).planned
    workspace.cancel("s")
    monkeypatch.chdir(tmp_path)
    held.held = False
    assert workspace.resume("s").state == "finished"


@pytest.mark.parametrize("head_has_it", [True, False])
def test_weights_that_the_driver_may_lack_are_copied_by_the_launcher(
    large, held, tmp_path, monkeypatch, head_has_it
):
    def run_job(settings, module, question):
        hidden = [path if head_has_it else f"{path}-absent" for path in question["head_sees"]]
        return environment._answer({"head_sees": hidden})

    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:1")
    monkeypatch.setattr(environment, "run_job", run_job)
    monkeypatch.setattr(environment, "check_cluster", lambda *_: [Node("head", 4, 0)])
    spec = {"method": "lp", "dataset": str(tiny.image_folder(tmp_path / "images", 6))}
    spec |= {"backbone": tiny.timm_cnn(tmp_path / "net") + "@layer2"}
    assert Workspace().launch(spec, detach=True).planned != head_has_it
    own = {"weights": str(tmp_path / "net/model.safetensors"), "executor": "inline"}
    assert Workspace().launch(spec | own, detach=True).planned


def test_a_finished_sweep_is_not_returned_for_other_data(large, remote, workspace):
    table = workspace.settings.data_root / "t.csv"
    finished = remote.launch(write_table(table))
    assert remote.launch(write_table(table)).state == finished.state == "finished"
    finished = remote.status("s")
    with pytest.raises(ConflictError, match="taken by a sweep on other data"):
        remote.launch(write_table(table, flipped=True))
    assert remote.status("s").but(error=None, refusal=None) == finished


@pytest.mark.parametrize("holdout", ["zero-shot:0.2", "none"])
def test_no_model_labels_the_data_in_a_launcher(held, http, workspace, monkeypatch, holdout):
    images = tiny.image_folder(workspace.settings.data_root / "images", 3)
    if holdout == "none":  # With one domain's folder as the data set, domains are inferred.
        images = shutil.move(images / "art", images.with_name("classes"))
    monkeypatch.setattr("cgsweep.backbones.resolve.resolve", lambda *_: pytest.fail("loaded"))
    spec = {"method": "crm", "dataset": str(images), "holdout": holdout}
    assert http.post("/sweeps", json=spec).json()["planned"] is False
    assert not workspace.launch(spec, detach=True).planned
    monkeypatch.setattr(Workspace, "_wait_or_interrupt", lambda self, id, watch: self.status(id))
    assert not workspace.launch(spec).planned


def test_a_comparison_gets_its_sweeps_from_the_driver(held, http, remote, workspace, cli):
    direct = workspace.compare(["lp", "crm"], TWO_BY_TWO | {"name": "a"}, detach=True)
    workspace.cancel("a")
    with all_data_is_large():
        for _ in range(2):  # The same launch again is the same comparison.
            queued = remote.compare(["lp", "crm"], TWO_BY_TWO | {"name": "b"}, detach=True)
    assert (queued.state, queued.sweeps, queued.planned) == ("queued", (), False)
    assert remote.status("b") == queued and len(held.launched) == 2
    assert {sweep.id for sweep in remote.sweeps()} == set(direct.sweeps)
    assert http.get("/sweeps?comparison=b").json() == http.get("/comparisons/b/trials").json() == []
    for route in ("report", "model"):
        refusal(http.get(f"/comparisons/b/{route}"), 409)
    assert "depend on its data" in cli("status", "b").out and http.get("/").status_code == 200

    assert remote.cancel("b").state == "cancelled"
    held.held = False
    ended = remote.resume("b")
    assert (ended.state, len(ended.sweeps)) == ("finished", 8)
    assert ended.sweeps == tuple(f"b{id[1:]}" for id in direct.sweeps)


def test_the_services_limit_holds_for_sweeps_that_the_driver_finds(large, serve):
    remote = RemoteWorkspace(serve(limits=Limits(max_sweeps=7)).server.url)
    with pytest.raises(InputError, match="8 sweeps, and the limit is 7"):
        remote.compare(["lp", "crm"], TWO_BY_TWO)
    assert remote.comparisons() == []


def test_the_released_client_reads_what_has_no_plan(large, held, http):
    released = {"User-Agent": "python-requests/2.32", "Accept": "*/*"}
    sweep = http.post("/sweeps", json=quick(), headers=released).json()
    pair = http.post("/comparisons", json=TWO_BY_TWO | {"methods": ["lp"]}, headers=released).json()
    assert (sweep["objective"], pair["sweeps"]) == ("", [])
    assert not {"planned", "refusal"} & {*sweep, *pair} and "activity" not in pair


def test_a_finished_sweep_is_returned_in_a_burst_and_outlasts_a_recheck(finished, held, http):
    spec, done = quick(name="done", trials=5), http.get("/sweeps/done").json()
    with http.server.context.workspace._queue_slot():
        assert http.post("/sweeps", json=spec).json() == done
    with all_data_is_large():
        assert http.post("/sweeps", json=spec).json()["state"] == "queued"
    assert http.post("/sweeps/done/interrupt").json() == done
    assert http.post("/sweeps/done/resume", json={"trials": 6}).json()["state"] == "queued"
    assert http.post("/sweeps/done/interrupt").json()["state"] == "interrupted"


def test_a_report_leaves_out_a_member_that_has_no_plan(finished, http):
    member, scores = tables.sweeps.c.id == "pair-lp", tables.test_evaluations
    change(http, tables.sweeps, member, plan=None, objective="", state="cancelled")
    http.server.context.store.database.execute(scores.delete().where(scores.c.sweep == "pair-lp"))
    report = json.loads(Workspace().report("pair", format="json"))
    assert [len(column["rows"]) for column in report["columns"]] == [1]
    assert "leaves out pair-lp" in report["flags"][0]


@pytest.mark.parametrize("call", ["status", "cancel"])
def test_a_comparison_may_get_its_sweeps_between_two_reads(large, held, workspace, call):
    workspace.compare(["lp"], TWO_BY_TWO | {"name": "c"}, detach=True)
    owner, name = (Store, "sweeps") if call == "status" else (Queue, "ask_to_stop")
    member = NewSweep("c-lp", SweepSpec(method="lp", dataset="digits", name="c-lp"), PLAN)
    group = NewComparison("c", None, (Member(sweep="c-lp", row="lp"),))

    def accept_first(*arguments):
        patch.undo()
        workspace._queue.accept(held.launched[0][0], "c", [member], group)
        return getattr(owner, name)(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, accept_first)
        status = getattr(workspace, call)("c")
    assert status.sweeps == ("c-lp",)
    assert status.state == ("queued" if call == "status" else "cancelled")
