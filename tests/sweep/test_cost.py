"""What people are shown of a sweep's trials: their names, and what they cost."""

import time

import pytest

from cgsweep.stages.train import Finetune
from tests.specs import quick
from tests.sweep.outcomes import phase


def test_trials_are_named_from_1_in_each_phase(cli, workspace, tuning):
    sweep = workspace.launch(tuning(trials=5, pruner="none"))
    trials, best = workspace.trials(sweep.id), workspace.best(sweep.id)
    assert [trial.name for trial in trials[-3:]] == ["trial-4", "trial-5", "repeat-1"]
    assert trials[0].name == "head-1" and phase(workspace, sweep.id)[0].number > 2
    assert workspace.trials(sweep.id, len(trials) - 2) == trials[-2:]
    assert best.trial_name == trials[best.trial].name
    assert f"Best: {best.trial_name} " in cli("best", sweep.id).out
    assert "trial-2" in cli("trials", sweep.id).out


def test_a_sweep_that_reuses_its_siblings_work_shows_the_same_cold_cost(workspace):
    options = quick()
    del options["method"]
    # Frozen, these two train the same heads.
    first, second = workspace.compare(["ft", "erm"], options).sweeps
    paid, free = workspace.best(first).cost, workspace.best(second).cost
    assert paid.seconds == paid.cold_seconds > 0
    assert all(trial.cached for trial in workspace.trials(second))
    assert free.seconds == 0 < free.cold_seconds <= paid.seconds + 0.01
    assert "Cold" in workspace.report(first, second)


def test_the_cold_cost_counts_every_stretch_of_paused_and_pruned_trials(
    workspace, tuning, monkeypatch
):
    build, clock, stretches = Finetune.build, time.monotonic, []

    def lasts_1000_seconds(*arguments):
        stretches.append(1)
        return build(*arguments)

    monkeypatch.setattr(Finetune, "build", lasts_1000_seconds)
    ticking = type("Clock", (), {"monotonic": lambda: clock() + 1000 * len(stretches)})
    monkeypatch.setattr("cgsweep.stages.stage.time", ticking)
    spec = tuning(trials=6, screen=False, seeds=0, blend=False)
    first, again = workspace.launch(spec), workspace.launch(spec)
    assert "pruned" in {trial.state for trial in workspace.trials(first.id)}
    assert len(stretches) > 6
    cost = workspace.best(again.id).cost
    assert cost.seconds == 0
    assert cost.cold_seconds == pytest.approx(1000 * len(stretches), abs=500)
