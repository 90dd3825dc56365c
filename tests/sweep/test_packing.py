"""Which frozen sweeps train in packs, and which of them need no Ray."""

from dataclasses import replace

import pytest

from cgsweep import Workspace
from cgsweep.core.spec import SweepSpec
from cgsweep.stages import screen
from cgsweep.store.queue import Queue
from cgsweep.store.store import Store
from cgsweep.sweep import driver, packing
from cgsweep.sweep.execution.lease import Lease
from cgsweep.sweep.execution.resources import Node
from cgsweep.sweep.launcher import prepare_sweep
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.run import SweepRun
from cgsweep.training.loss import ClassLoss
from tests.specs import quick
from tests.sweep.outcomes import findings, phase


def heads(method="lp", **changes):
    return quick(method, **{"name": "s", "seeds": 0, "set": {"lp_iterations": 5}} | changes)


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(packing, "this_machine", lambda: [Node("here", 4, 0)])


@pytest.fixture
def pack_sizes(monkeypatch):
    sizes, train = [], screen.train_pack

    def counting(heads, *rest):
        sizes.append(len(heads))
        return train(heads, *rest)

    monkeypatch.setattr(screen, "train_pack", counting)
    return sizes


def queued(workspace, spec, **plan):
    """Queue a sweep with changes to its plan, and return what its driver would be given."""
    store = Store(workspace.settings)
    queue = Queue(store.database)
    new = prepare_sweep(SweepSpec.parse(spec), Loader(store.settings), queue)
    token = queue.submit([replace(new, plan=new.plan.but(**plan))], None, False)
    return store, Lease(queue, token)


def loaded(workspace, spec, on_cluster=False, **plan):
    store, lease = queued(workspace, spec, **plan)
    if on_cluster:
        store.settings = replace(store.settings, ray_address="127.0.0.1:6379")
    run = SweepRun(store, lease, lease.next_sweep(), None)
    run.load(Loader(store.settings))
    run.add_trial("search", run.plan.space.first | spec["set"], 0)
    return run


def test_a_frozen_sweep_trains_in_packs_of_ten_and_one_of_fresh_seeds(workspace, pack_sizes):
    assert workspace.launch(heads(trials=13, seeds=2)).trials_done == 13
    assert pack_sizes == [10, 3, 2]
    assert all(trial.seconds > 0 and not trial.cached for trial in workspace.trials("s"))


@pytest.mark.parametrize(
    ("changes", "context", "packed"),
    [
        ({"method": "cfa", "executor": "ray"}, {}, True),
        ({}, {"data_revision": 1}, False),
        ({"method": "group-dro"}, {}, False),
        ({"space": {"lp_batch_size": {"low": 8, "high": 200}}}, {}, False),
        ({"executor": "ray", "cpus_per_trial": 0.25}, {}, False),
        ({"executor": "ray"}, {"on_cluster": True}, False),
        ({"executor": "ray", "max_concurrent": 2}, {"on_cluster": True}, True),
    ],
)
def test_heads_are_packed_only_where_that_is_faster(
    workspace, monkeypatch, changes, context, packed
):
    monkeypatch.setattr(Loader, "same_dataset", _as_launched)
    run = loaded(workspace, heads(**changes), **context)
    assert packing.pack_rule(run)(run.trials[0].params) == packed


def _as_launched(loader, spec, plan):
    return loader.dataset(spec, loader.data_root(spec), loader.base)


def test_a_sweep_stopped_within_a_pack_ends_as_an_unbroken_one(workspace, tmp_path, monkeypatch):
    spec, end = heads(trials=12), SweepRun.end_trial

    def stop_in_the_fourth(run, trial):
        if trial.number == 3:
            raise KeyboardInterrupt
        return end(run, trial)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SweepRun, "end_trial", stop_in_the_fourth)
        workspace.launch(spec)
    done = workspace.trials("s")[:3]
    workspace.resume("s")
    unbroken = Workspace(tmp_path / "unbroken")
    unbroken.launch(spec)
    assert workspace.trials("s")[:3] == done
    assert findings(workspace, "s") == findings(unbroken, "s")


def test_an_error_in_a_pack_fails_only_the_trial_that_causes_it(workspace, monkeypatch, pack_sizes):
    call = ClassLoss.__call__

    def faulty(loss, head, z, batch):
        if (logits := head.class_logits(z)).abs().max() > 1e4:
            raise ValueError(f"Logits of the shape {logits.shape} are too large.")
        return call(loss, head, z, batch)

    monkeypatch.setattr(ClassLoss, "__call__", faulty)
    workspace.launch(heads(space={"lp_lr": [0.01, 0.1, 1e6]}, sampler="grid"))
    states = {trial.params["lp_lr"]: trial.state for trial in phase(workspace, "s")}
    assert pack_sizes == [3]
    assert states == {0.01: "complete", 0.1: "complete", 1e6: "failed"}


def test_packs_on_cached_features_start_no_ray(workspace, monkeypatch):
    workspace.launch(heads(name="first", trials=1))
    monkeypatch.setattr(driver, "embedded_ray", lambda token: pytest.fail("Ray was started."))
    driver.Driver(*queued(workspace, heads(executor="ray"))).run()
    assert (workspace.status("s").state, workspace.status("s").trials_done) == ("finished", 3)


@pytest.mark.parametrize("reason", ["not cached", "large", "requested", "not packed", "plug-in"])
def test_other_sweeps_get_workers(workspace, monkeypatch, reason):
    if reason != "not cached":
        workspace.launch(heads(name="first", trials=1))
    changes = {"requested": {"max_concurrent": 1}, "not packed": {"method": "group-dro"}}
    run = loaded(workspace, heads(executor="ray", **changes.get(reason, {})))
    if reason == "large":
        monkeypatch.setattr(packing, "MAX_DRIVER_VALUES", 100)
    if reason == "plug-in":
        monkeypatch.setattr(run.planner.method, "__module__", "mylab")
    assert packing.resources_in_driver(run) is None
