import psutil
import pytest
from sqlalchemy import update

from cgsweep import RemoteWorkspace, UnavailableError
from cgsweep.service.config import Limits
from cgsweep.service.relauncher import Relauncher
from cgsweep.service.served import ServedWorkspace
from cgsweep.store import tables
from cgsweep.store.store import DRIVER_GONE, will_go_on
from tests.service.harness import client_of, service_process, until
from tests.specs import quick


@pytest.fixture
def served(held):
    return ServedWorkspace(Limits(max_relaunches=2))


def change(served, table, **values):
    with served.store.database.write() as connection:
        connection.execute(update(table).values(values))


def die_and_look(served):
    change(served, tables.drivers, expires_at=0)
    Relauncher(served, lambda: None).look()
    return [sweep.state for sweep in reversed(served.sweeps())]


def test_a_driver_is_replaced_a_bounded_number_of_times(served, held):
    served.launch(quick(name="a"), detach=True)
    Relauncher(served, lambda: None).look()
    assert len(held.launched) == 1
    for _ in range(2):
        assert [die_and_look(served)[0] for _ in range(4)] == ["queued"] * 2 + ["interrupted"] * 2
        status = served.status("a")
        assert "again 2 times and has given up" in status.error and not will_go_on(status)
        served.resume("a", detach=True)
    assert len(held.launched) == 7


def test_a_sweep_that_gets_further_is_relaunched_again(served):
    served.launch(quick(name="a", trials=9), detach=True)
    for done in range(5):
        change(served, tables.sweeps, trials_done=done)
        assert die_and_look(served) == ["queued"]


def test_one_sweep_that_kills_its_driver_does_not_end_a_comparison(served, held):
    options = {name: value for name, value in quick(name="c").items() if name != "method"}
    served.compare(["crm", "lp", "erm"], options, detach=True)
    served.cancel("c-erm")
    assert die_and_look(served) == die_and_look(served) == ["queued", "queued", "cancelled"]
    assert held.launched[-1][1] != ["c-lp"]
    assert die_and_look(served) == ["interrupted", "queued", "cancelled"]
    assert len(held.launched) == 4


def test_a_driver_that_cannot_be_started_leaves_the_reason(served, monkeypatch):
    def refuse(*_):
        raise UnavailableError("Ray does not answer.")

    served.launch(quick(name="a"), detach=True)
    monkeypatch.setattr("cgsweep.sweep.launcher.run_driver", refuse)
    assert die_and_look(served) == ["interrupted"]
    assert served.status("a").error.endswith("cannot start another. Ray does not answer.")


def test_a_sweep_that_was_stopped_stays_stopped(served):
    for name in "ab":
        served.launch(quick(name=name), detach=True)
    served.interrupt("a")
    change(served, tables.drivers, expires_at=0)
    assert served.status("b").error == DRIVER_GONE and will_go_on(served.status("b"))
    served.cancel("b")
    assert die_and_look(served) == ["interrupted", "cancelled"]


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
    until(lambda: workspace.status("a").error == DRIVER_GONE)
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
