import pytest

from cgsweep.stages.screen import Screen
from tests.sweep.outcomes import findings, phase

HEAD = ("logit_scale", "lp_iterations", "stage1", "lambda_domain", "lambda_ortho")


def head(trial):
    return {name: trial.params[name] for name in HEAD if name in trial.params}


def screened_and_tuned(workspace, spec):
    sweep = workspace.launch(spec)
    return sweep, phase(workspace, sweep.id, "screen"), phase(workspace, sweep.id)


def test_the_best_heads_are_tuned_and_a_share_explores(workspace, tuning):
    sweep, screens, tuned = screened_and_tuned(workspace, tuning(trials=5, seeds=0))
    ranked = sorted(screens, key=lambda trial: -trial.metrics[sweep.objective])

    assert (len(screens), len(tuned), sweep.trials_done) == (32, 5, 5)
    assert all(trial.params == head(trial) for trial in screens)
    assert [head(trial) for trial in tuned[1:4]] == [head(ranked[0])] * 3
    assert tuned[1].probe_score == ranked[0].metrics[sweep.objective]
    assert head(tuned[4]) not in map(head, screens)
    assert tuned[0].number == 0
    assert 1 in [trial.params["epochs"] for trial in tuned[1:3]], "The cheapest move comes first."


@pytest.mark.parametrize(
    "changes", [{"screen": False}, {"frozen": True}, {"sampler": "random"}, {"method": "ft"}]
)
def test_nothing_is_screened_where_it_is_off_or_has_no_meaning(workspace, tuning, changes):
    _, screens, tuned = screened_and_tuned(workspace, tuning(trials=4, seeds=0, **changes))
    assert (len(screens), len(tuned)) == (0, 4)


def test_a_small_space_of_heads_is_screened_once(workspace, tuning):
    spec = tuning("crm", trials=6, space={"logit_scale": [5, 10, 20]}, set={"lp_iterations": 5})
    sweep, screens, tuned = screened_and_tuned(workspace, spec)
    assert (sweep.state, len(screens), len(tuned)) == ("finished", 3, 6)


def test_a_repeated_sweep_screens_nothing_again(workspace, tuning, monkeypatch):
    first = workspace.launch(tuning(trials=4, seeds=0))
    monkeypatch.setattr(Screen, "build", lambda *_: pytest.fail("screened again"))
    again = workspace.launch(tuning(trials=4, seeds=0))
    assert findings(workspace, again.id) == findings(workspace, first.id)
    assert all(trial.cached for trial in phase(workspace, again.id, "screen"))
