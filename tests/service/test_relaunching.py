import psutil
import pytest
from sqlalchemy import update

from cgsweep import RemoteWorkspace, UnavailableError
from cgsweep.service.config import Config, Limits
from cgsweep.service.context import ServiceContext
from cgsweep.service.relauncher import relaunch_dead_drivers
from cgsweep.store import tables
from cgsweep.store.rows import DRIVER_DIED
from tests.service.harness import client_of, service_process
from tests.specs import quick
from tests.waiting import until


@pytest.fixture
def service(held):
    return ServiceContext(Config(limits=Limits(max_relaunches=2)))


def change(service, table, **values):
    with service.store.database.write() as connection:
        connection.execute(update(table).values(values))


def kill_and_relaunch(service):
    """Let every lease expire, run the relauncher, and return the states of the sweeps."""
    change(service, tables.drivers, expires_at=0)
    relaunch_dead_drivers(service)
    return [sweep.state for sweep in reversed(service.workspace.sweeps())]


def test_a_driver_is_replaced_a_bounded_number_of_times(service, held):
    service.workspace.launch(quick(name="a"), detach=True)
    relaunch_dead_drivers(service)
    assert len(held.launched) == 1
    for _ in range(2):
        states = [kill_and_relaunch(service)[0] for _ in range(4)]
        assert states == ["queued"] * 2 + ["interrupted"] * 2
        assert "limit of relaunches (2)" in service.workspace.status("a").error
        service.workspace.resume("a", detach=True)
    assert len(held.launched) == 7


def test_a_sweep_that_makes_progress_is_relaunched_again(service, held):
    service.workspace.launch(quick(name="a", trials=9), detach=True)
    for done in range(5):
        change(service, tables.sweeps, trials_done=done)
        assert kill_and_relaunch(service) == ["queued"]
    assert len(held.launched) == 6


def test_one_sweep_that_kills_its_driver_does_not_end_a_comparison(service, held):
    options = {name: value for name, value in quick(name="c").items() if name != "method"}
    service.workspace.compare(["crm", "lp", "erm"], options, detach=True)
    service.workspace.cancel("c-erm")
    for _ in range(2):
        assert kill_and_relaunch(service) == ["queued", "queued", "cancelled"]
        assert held.launched[-1][1] == ["c-crm", "c-lp"]
    assert kill_and_relaunch(service) == ["interrupted", "queued", "cancelled"]
    assert [ids for _, ids in held.launched[3:]] == [["c-lp"]]


def test_a_driver_that_cannot_be_started_leaves_the_reason(service, monkeypatch):
    def refuse(*_):
        raise UnavailableError("Ray does not answer.")

    service.workspace.launch(quick(name="a"), detach=True)
    monkeypatch.setattr("cgsweep.sweep.launcher.run_driver", refuse)
    assert kill_and_relaunch(service) == ["interrupted"]
    assert service.workspace.status("a").error.endswith("start another. Ray does not answer.")


def test_a_sweep_that_awaits_its_relaunch_is_queued_only_for_the_service(service, workspace):
    service.workspace.launch(quick(name="a"), detach=True)
    change(service, tables.sweeps, state="running")
    change(service, tables.drivers, expires_at=0)
    served, local = service.workspace.status("a"), workspace.status("a")
    assert (served.state, served.error, served.driver_pid) == ("queued", None, None)
    assert service.listing.sweep_counts() == {"queued": 1}
    assert (local.state, local.error) == ("interrupted", DRIVER_DIED)


def test_a_sweep_that_was_stopped_stays_stopped(service):
    for name in "ab":
        service.workspace.launch(quick(name=name), detach=True)
    service.workspace.interrupt("a")
    change(service, tables.drivers, expires_at=0)
    service.workspace.cancel("b")
    assert kill_and_relaunch(service) == ["interrupted", "cancelled"]


@pytest.mark.slow
def test_a_sweep_outlives_its_service_and_its_driver(tmp_path, workspace):
    log, token, spec = tmp_path / "service.log", "token-of-the-lab", quick(name="a", trials=40)
    with service_process(log, CGSWEEP_TOKEN=token) as first, client_of(first.url, token) as http:
        driver = psutil.Process(http.post("/sweeps", json=spec).json()["driver_pid"])
        http.post(f"/sweeps/{token}/cancel?token={token}")
        first.kill()
    try:
        assert token not in str(driver.environ())
        until(lambda: workspace.status("a").trials_done >= 2)
    finally:
        driver.kill()
    until(lambda: workspace.status("a").error == DRIVER_DIED)
    before = [trial for trial in workspace.trials("a") if trial.state == "complete"]

    with service_process(log, CGSWEEP_TOKEN=token) as second, client_of(second.url, token) as http:
        remote = RemoteWorkspace(second.url, token)
        assert remote.wait("a").state == "finished"
        trials = remote.trials("a")
        assert "cgsweep_relaunches_total 1.0" in http.get("/metrics").text
    assert second.returncode == 0
    assert sum(trial.phase == "search" for trial in trials) == 40 > len(before)
    assert trials[: len(before)] == before
    assert "/sweeps/***/cancel" in log.read_text() and token not in log.read_text()
    assert "Traceback" not in log.read_text()
