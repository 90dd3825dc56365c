import pytest
import requests

from cgsweep import RemoteWorkspace
from cgsweep.store.tables import sweeps, trials
from tests.service.harness import change


@pytest.fixture
def http(finished, held, http):
    """`done` is running again. Its trial 1 trains, and its trial 2 is paused."""
    http.post("/sweeps/done/resume", json={"trials": 6}).raise_for_status()
    change(http, sweeps, sweeps.c.id == "done", state="running")
    own = trials.c.sweep == "done"
    change(http, trials, own, trials.c.number == 1, state="running", metrics={})
    change(http, trials, own, trials.c.number == 2, state="running")
    return http


def states(http, query=""):
    return [trial["state"] for trial in http.get(f"/sweeps/done/trials?{query}").json()]


def test_the_unended_trials_of_a_running_sweep_are_running(http, cli):
    assert states(http)[:4] == ["complete", "running", "running", "complete"]
    assert 'cgsweep_trials{state="running"} 2.0' in http.get("/metrics").text
    assert cli("trials", "done", "--json").json == http.get("/sweeps/done/trials").json()


@pytest.mark.parametrize("state", ["cancelled", "interrupted", "failed"])
def test_no_trial_of_a_stopped_sweep_is_running(http, cli, workspace, state):
    change(http, sweeps, sweeps.c.id == "done", state=state, driver=None)
    assert states(http)[:4] == ["complete", "unfinished", "unfinished", "complete"]
    assert (states(http, "state=running"), len(states(http, "state=unfinished"))) == ([], 2)
    metrics = http.get("/metrics").text
    assert 'cgsweep_trials{state="running"} 0.0' in metrics
    assert 'cgsweep_trials{state="unfinished"} 2.0' in metrics
    assert cli("trials", "done", "--json").json == http.get("/sweeps/done/trials").json()

    released = http.get("/sweeps/done/trials", headers=dict(requests.utils.default_headers()))
    assert {trial["state"] for trial in released.json()} == {"complete", "running"}
    assert RemoteWorkspace(http.server.url).trials("done") == workspace.trials("done")
