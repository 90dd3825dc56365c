"""A queued sweep is a row. One waiter for each environment starts the drivers in turn."""

from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from cgsweep import ConflictError, UnavailableError
from cgsweep.service.relauncher import relaunch_dead_drivers
from cgsweep.store import tables
from cgsweep.store.names import NewSweep
from cgsweep.store.queue import Queue
from cgsweep.sweep import launcher
from cgsweep.sweep.launching.waiter import Waiter
from cgsweep.system.processes import Process
from tests.store.samples import leased
from tests.waiting import until


@pytest.fixture
def spawned(monkeypatch):
    """Lists what would be started: `waiter`, or a driver's sweep. This process stands for all."""
    names = []

    def spawn(settings, log, *command):
        names.append(log.stem)
        return Process.of()

    monkeypatch.setattr(launcher, "_spawn_detached", spawn)
    return names


def detach(store, name, embedded=True):
    lease = leased(store, name, embedded)
    launcher.run_driver(store, lease.token, [name], True)
    return lease


def children():
    return {each for each in psutil.Process().children() if "cgsweep." in str(each.cmdline())}


def test_queued_sweeps_share_one_process_and_start_in_order(store, spawned):
    leases = {name: detach(store, name) for name in "cbeda"}
    assert spawned == ["c", "waiter"]
    assert [sweep.driver_pid is None for sweep in store.sweeps(["c", "b"])] == [True, False]
    Queue(store.database).ask_to_stop(["e"], "cancelled")
    # The waiter's process differs from the drivers', as real ones do.
    store.database.execute(
        tables.drivers.update().where(tables.drivers.c.waiter.is_not(None)).values(host="there")
    )
    waiter = Waiter(store)
    waiter._process = replace(Process.of(), host="there")
    for running in "cbda":
        assert waiter.start_next() == (running != "a")
        assert spawned[-1] == running or running == "c"
        assert leases[running].next_sweep() == running
        leases[running].queue.release(leases[running].token)
        if running != "a":
            assert waiter.start_next()
    assert spawned == ["c", "waiter", "b", "d", "a"]
    assert store.database.fetch(tables.drivers.select()) == []


def test_a_cluster_runs_a_few_drivers_and_keeps_its_queue_while_it_is_down(
    store, spawned, monkeypatch
):
    jobs, down = [], False

    def submit(settings, token, sweep_id):
        if down:
            raise UnavailableError("The Ray cluster takes no job.")
        jobs.append(sweep_id)

    monkeypatch.setattr("cgsweep.sweep.execution.ray_jobs.submit_driver", submit)
    monkeypatch.setattr("cgsweep.sweep.launching.waiter.RETRY_SECONDS", 0)
    store.settings = replace(store.settings, ray_address="http://127.0.0.1:1", cluster_drivers=2)
    first, *_ = [detach(store, name, embedded=False) for name in "abcd"]
    waiter = Waiter(store)
    waiter.start_next()
    assert (jobs, spawned) == (["a", "b"], ["waiter"])
    first.queue.release(first.token)
    down = True
    waiter.start_next()
    assert store.sweep("c").state == "queued" and "takes no job" in store.sweep("c").activity.what
    down = False
    waiter.start_next(), waiter.start_next()
    assert jobs == ["a", "b", "c"]


def test_the_service_takes_over_a_dead_waiters_queue_in_its_order(store, spawned):
    for name in "cba":
        detach(store, name)
    limits = SimpleNamespace(max_relaunches=0)  # The sweeps that waited are not to blame.
    relaunches = SimpleNamespace(inc=lambda: None)
    service = SimpleNamespace(
        store=store,
        config=SimpleNamespace(limits=limits),
        metrics=SimpleNamespace(relaunches=relaunches),
    )
    parked = tables.drivers.c.waiter.is_not(None)
    store.database.execute(tables.drivers.update().where(parked).values(born=-10))
    assert store.sweep("a").state == "interrupted"
    detach(store, "later")
    Queue(store.database).take_abandoned()
    relaunch_dead_drivers(service)
    assert {sweep.state for sweep in store.sweeps()} == {"queued"}
    rows = store.database.fetch(tables.sweeps.select().order_by(tables.sweeps.c.queued_at))
    assert [row.id for row in rows] == ["c", "b", "a", "later"]


def test_a_finished_sweep_stays_finished_if_no_driver_can_start(store, monkeypatch):
    def refuse(*_, **__):
        raise UnavailableError("The Ray cluster takes no job.")

    lease = leased(store)
    store.database.execute(tables.sweeps.update().values(state="finished", driver=None))
    finished = store.sweep("s")
    monkeypatch.setattr(launcher, "start_driver", refuse)
    with pytest.raises(UnavailableError):
        launcher.run_driver(store, lease.queue.resubmit(["s"], 30, True), ["s"], True)
    assert store.sweep("s") == finished


def test_a_running_sweep_keeps_its_turn_when_an_orphan_returns_ahead_of_it(store):
    orphan, running = leased(store, "orphan"), leased(store, "running")
    store.database.execute(tables.drivers.delete().where(tables.drivers.c.token == orphan.token))
    queue = running.queue
    assert queue.next_turn(running.token) == ("running", True)
    returned = queue.resubmit(["orphan"], None, True)
    assert queue.next_turn(returned) == ("orphan", False)
    assert queue.next_turn(running.token) == ("running", True)


def launch_unchecked(store, **changes):
    request = {"base": "", "data_root": "", "plugins": {}} | changes
    again = NewSweep("s", store.sweep("s").spec, None, request)
    return Queue(store.database).submit([again], None, True)


def test_an_unchecked_launch_joins_an_active_sweep_only_from_the_same_place(store):
    leased(store)
    assert launch_unchecked(store) is None
    for changes in ({"base": "/b"}, {"data_root": "/d"}, {"plugins": {"/p.py": "x = 1"}}):
        with pytest.raises(ConflictError, match="is taken"):
            launch_unchecked(store, **changes)


def test_a_refused_launch_leaves_a_stopped_sweep_of_its_name_resumable(store):
    lease = leased(store)
    lease.queue.release(lease.token)
    lease.queue.refuse(launch_unchecked(store, base="/b"), "Other data.", "conflict")
    assert (store.sweep("s").state, store.sweep("s").refusal) == ("interrupted", "conflict")
    assert store.requests(lease.queue.resubmit(["s"], None, True)) == []


@pytest.mark.parametrize("either_database", ["sqlite"], indirect=True)
def test_each_driver_gets_its_own_launchers_environment_after_a_kill(store, monkeypatch, tmp_path):
    """With real processes. Each driver is killed long before it could start Ray."""
    before, running = children(), leased(store, "running")
    monkeypatch.setenv("CGSWEEP_TOKEN", "the-services-token")
    for name, user in {"a": "ann", "b": "bob", "c": "ann", "d": "ann"}.items():
        (tmp_path / user).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / user)
        monkeypatch.setenv("HF_TOKEN", user)
        detach(store, name)
    waiters = children() - before
    try:
        assert len(waiters) == 2
        running.queue.release(running.token)
        for name, user in {"a": "ann", "b": "bob", "c": "ann", "d": "ann"}.items():
            driver = psutil.Process(until(lambda: store.sweep(name).driver_pid, every=0.02))  # noqa: B023
            try:
                assert (driver.environ()["HF_TOKEN"], driver.cwd()) == (user, str(tmp_path / user))
                assert "the-services-token" not in str(driver.environ())
                assert sum(each.driver_pid is not None for each in store.sweeps()) == 1
            finally:
                driver.kill()
        assert not psutil.wait_procs(waiters, timeout=60)[1]
    finally:
        for each in children() - before:
            each.kill()
