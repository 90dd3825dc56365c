import pytest

from cgsweep.stages.screen import Screen
from cgsweep.sweep.search import screening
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


@pytest.mark.parametrize(("clear_gain", "epochs"), [(-1, 2), (1, 1)])
def test_the_cheapest_move_comes_first_unless_a_head_is_clearly_better(
    workspace, tuning, monkeypatch, clear_gain, epochs
):
    monkeypatch.setattr(screening, "CLEAR_GAIN", clear_gain)
    first, second, *_ = screened_and_tuned(workspace, tuning(trials=4, seeds=0))[2]
    assert (first.params["epochs"], second.params["epochs"]) == (2, epochs)
    assert second.params["lr"] == first.params["lr"]


def test_with_no_move_left_the_next_best_heads_are_tuned(workspace, tuning, monkeypatch):
    monkeypatch.setattr(screening, "moves", lambda *_: ())
    sweep, screens, tuned = screened_and_tuned(workspace, tuning(trials=4, seeds=0))
    best, second, *_ = sorted(screens, key=lambda trial: -trial.metrics[sweep.objective])
    assert [head(trial) for trial in tuned[1:]] == [head(best), head(second), head(best)]
    assert [trial.params["lr"] == tuned[0].params["lr"] for trial in tuned[1:]] == [1, 1, 0]


def test_the_search_goes_on_plainly_when_the_probe_predicts_nothing(workspace, tuning, monkeypatch):
    monkeypatch.setattr(screening, "FEWEST_HEADS", 3)
    monkeypatch.setattr(screening, "rank_correlation", lambda pairs: -0.5)
    sweep, screens, tuned = screened_and_tuned(workspace, tuning("lp-ft", trials=10, seeds=0))
    assert len(screens) == 32
    assert not any(head(trial) in map(head, screens) for trial in tuned[4:])
    assert "-0.50, so the search went on without it" in " ".join(sweep.notes)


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


def test_rank_correlation_has_its_known_values():
    assert screening.rank_correlation([(1, 2), (2, 30), (3, 31)]) == pytest.approx(1)
    assert screening.rank_correlation([(1, 1), (2, 3), (3, 2), (4, 4)]) == pytest.approx(0.8)
    assert screening.rank_correlation([(1, 5), (2, 5)]) == 0


def test_a_repeated_sweep_screens_nothing_again(workspace, tuning, monkeypatch):
    first = workspace.launch(tuning(trials=4, seeds=0))
    monkeypatch.setattr(Screen, "build", lambda *_: pytest.fail("screened again"))
    again = workspace.launch(tuning(trials=4, seeds=0))
    assert findings(workspace, again.id) == findings(workspace, first.id)
    assert all(trial.cached for trial in phase(workspace, again.id, "screen"))
