"""A real search of fine-tunes: its frozen heads, its pauses and its early end."""

import pytest

from cgsweep import SweepSpec
from cgsweep.stages.screen import Screen
from cgsweep.store.store import Store
from cgsweep.sweep.loader import Loader
from cgsweep.sweep.preflight import preflight
from cgsweep.sweep.run import SweepRun
from cgsweep.training.trainer import Trainer
from tests.sweep.outcomes import findings, phase

# At such a rate a fine-tune is its probe, so it cannot beat the best of the heads.
USELESS = {"lp_iterations": {"low": 3, "high": 12}, "lr": {"low": 1e-12, "high": 1e-11}}
HALVED = {"trials": 6, "seeds": 0, "screen": False, "blend": False}
STEPS = {"steps": 8, "lp_iterations": 5}


@pytest.fixture
def steps(monkeypatch):
    """The number of fine-tuning steps so far."""
    taken, train = [], Trainer._train_step

    def counted(trainer, step, *batch):
        taken.extend([step] * trainer._model.has_encoder)
        train(trainer, step, *batch)

    monkeypatch.setattr(Trainer, "_train_step", counted)
    return taken


@pytest.mark.parametrize("method", ["cfa", "crm"])
def test_a_sweep_that_gains_nothing_stops_with_the_frozen_sweeps_model(workspace, tuning, method):
    spec = tuning(method, space=USELESS if method == "cfa" else {"lr": USELESS["lr"]})
    spec |= {"set": {"batchnorm": "fixed"}}
    del spec["trials"]
    sweep, frozen = workspace.launch(spec), workspace.launch(spec | {"frozen": True})
    best, head = workspace.best(sweep.id), workspace.best(frozen.id)

    assert (sweep.state, sweep.trials_done, sweep.trials_total) == ("finished", 4, 20)
    assert "stopped after 4 fine-tunes" in " ".join(sweep.notes)
    assert [t.metrics for t in phase(workspace, sweep.id, "screen")[:20]] == [
        t.metrics for t in phase(workspace, frozen.id)
    ]
    assert sweep.best_value == best.objective.value >= head.objective.value
    assert best.params["train_encoder"] is False and "frozen head" in " ".join(sweep.notes)
    assert "frozen head" in workspace.report(sweep.id, format="html")

    alone = workspace.launch(spec | {"set": best.params, "trials": 1, "blend": False})
    assert workspace.best(alone.id).test == best.test


def test_giving_the_trials_runs_them_all_after_an_early_stop(workspace, tuning):
    spec = tuning(space=USELESS, set={"batchnorm": "fixed"}, seeds=0, name="short", trials=6)
    assert workspace.launch(spec | {"stop_early": True}).trials_done == 4
    assert workspace.resume("short").trials_done == 4
    assert workspace.resume("short", 6).trials_done == 6


@pytest.mark.parametrize(
    ("options", "stops"),
    [({}, True), ({"trials": 20}, False), ({"trials": 8, "stop-early": True}, True)],
)
def test_a_spec_stops_early_unless_its_trials_are_given(options, stops):
    spec = SweepSpec.parse({"method": "cfa", "dataset": "digits"} | options)
    assert spec.may_stop_early == spec.but(seed=1).may_stop_early == stops
    assert SweepSpec.parse(spec.given()) == spec
    assert spec.but(trials=30).may_stop_early == ("stop-early" in options)


def test_nothing_is_screened_where_it_is_off_or_has_no_meaning(workspace, tuning):
    def screens(**changes):
        spec = SweepSpec.parse(tuning(trials=4) | changes)
        return preflight(spec, Loader(workspace.settings)).plan.head_space is not None

    assert screens()
    assert not (screens(screen=False) or screens(sampler="random") or screens(trials=3))
    assert not (screens(frozen=True) or screens(method="ft"))


def test_a_small_space_of_heads_is_screened_once(workspace, tuning, monkeypatch):
    spec = tuning("crm", trials=4, space={"logit_scale": [5, 10, 20]}, set={"lp_iterations": 5})
    first = workspace.launch(spec)
    assert (first.trials_done, len(phase(workspace, first.id, "screen"))) == (4, 3)
    monkeypatch.setattr(Screen, "build", lambda *_: pytest.fail("screened again"))
    again = workspace.launch(spec)
    assert findings(workspace, again.id) == findings(workspace, first.id)
    assert all(trial.cached for trial in workspace.trials(again.id))


def test_a_paused_trial_goes_on_from_its_checkpoint_to_the_same_end(workspace, tuning, steps, cli):
    sweep = workspace.launch(tuning(**HALVED, set=STEPS))
    tuned = phase(workspace, sweep.id)
    assert {trial.state for trial in tuned} == {"complete", "pruned"}
    assert len(steps) == sum(8 * trial.progress for trial in tuned) < 8 * 6
    assert not list(workspace.home.rglob("state.safetensors"))

    winner = workspace.trials(sweep.id)[workspace.best(sweep.id).trial]
    cli("cache", "prune", "--all")
    unbroken = workspace.launch(tuning(**HALVED | {"trials": 1}, set=winner.params))
    curves = Store(workspace.settings).curves
    paused, whole = curves(sweep.id, training=True), curves(unbroken.id, training=True)
    assert not workspace.trials(unbroken.id)[0].cached
    assert [point for point, _ in paused[winner.number]] == [point for point, _ in whole[0]]


@pytest.mark.parametrize("update", [2, 3, 6])
def test_a_sweep_that_is_stopped_with_paused_trials_repeats_no_step(
    workspace, tuning, steps, cli, monkeypatch, update
):
    """The second update promotes a trial, and the third pauses one."""
    spec = tuning(**HALVED, set=STEPS)
    unbroken = workspace.launch(spec)
    expected, count = findings(workspace, unbroken.id), len(steps)
    cli("cache", "prune", "--all")
    steps.clear()
    updates, record = [], SweepRun.update_trial

    def stopping(run, trial):
        updates.append(trial)
        if len(updates) == update:
            raise KeyboardInterrupt
        record(run, trial)

    monkeypatch.setattr(SweepRun, "update_trial", stopping)
    with pytest.raises(KeyboardInterrupt):
        workspace.launch(spec | {"name": "stopped"})
    assert ("paused" in cli("trials", "stopped").out) == (update != 3)
    assert workspace.resume("stopped").state == "finished"
    assert (findings(workspace, "stopped"), len(steps)) == (expected, count)
