"""A lease says whether a driver lives, and fences what it writes."""

import threading
import time

import pytest

from cgsweep.store import tables
from cgsweep.store.queue import Queue
from cgsweep.sweep.execution.lease import Lease
from cgsweep.sweep.run import SweepRun
from tests.store.samples import leased


@pytest.mark.parametrize("skewed", ["driver", "reader"])
def test_a_live_driver_looks_alive_whatever_the_machines_clocks_say(store, monkeypatch, skewed):
    lease, true_time = leased(store), time.time
    lease.next_sweep()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: true_time() - 3600 * (skewed == "driver"))
        lease.queue.renew(lease.token)
    monkeypatch.setattr(time, "time", lambda: true_time() + 3600 * (skewed == "reader"))
    assert store.sweep("s").state == "running"


def test_a_lease_expires_although_the_readers_clock_is_behind(store, monkeypatch):
    leased(store).next_sweep()
    store.database.execute(tables.drivers.update().values(expires_at=time.time() - 1))
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert store.sweep("s").state == "interrupted"


def test_a_driver_that_has_lost_its_lease_adds_nothing_to_the_log(store):
    lease = leased(store)
    run = SweepRun(store, lease, lease.next_sweep(), None)
    run.log.info("In time.")
    store.database.execute(tables.drivers.update().values(expires_at=0))
    assert lease.queue.resubmit(["s"], None, True)
    run.log.info("Too late.")
    assert "In time." in store.log(["s"]) and "Too late." not in store.log(["s"])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_heartbeat_outlives_any_error(monkeypatch, caplog):
    failures, renewed = [KeyError("a bug"), OSError("too many files")], threading.Event()

    def renew(*_):
        if failures:
            raise failures.pop()
        renewed.set()

    monkeypatch.setattr(Queue, "renew", renew)
    monkeypatch.setattr("cgsweep.sweep.execution.lease.POLL_SECONDS", 0.001)
    with Lease(Queue(None), "token").renewing():
        assert renewed.wait(10)
    assert [record.exc_info[0] for record in caplog.records] == [OSError]
