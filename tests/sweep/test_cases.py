"""Faults that users of similar tools have reported, each through a whole sweep."""

import json
import math
import signal
from pathlib import Path

import numpy as np
import pytest

from cgsweep import Workspace
from cgsweep.cache.cache import Cache
from cgsweep.stages.train import Probe
from cgsweep.training.heads import Head
from cgsweep.training.labels import Examples, Labels
from cgsweep.training.validation import Validator
from tests import soak
from tests.specs import quick
from tests.sweep.outcomes import phase
from tests.sweep.test_faults import _die_in_step

ONE_TRIAL = {"trials": 1, "seeds": 0, "screen": False, "blend": False, "space": {}}


def script_validation(monkeypatch, score_of):
    """Give every validation metric the value that `score_of` returns for the head."""
    validate = Validator.__call__

    def scripted(self, head, *given, **named):
        return dict.fromkeys(validate(self, head, *given, **named), score_of(head))

    monkeypatch.setattr(Validator, "__call__", scripted)


def test_two_settings_and_three_seeds_are_reported_as_such(workspace):
    spec = quick(sampler="grid", space={"lp_lr": [0.01, 0.1]}, trials=20, seeds=3)
    id = workspace.launch(spec).id
    assert len({trial.params["lp_lr"] for trial in workspace.trials(id)}) == 2
    assert (len(phase(workspace, id)), len(phase(workspace, id, "confirm"))) == (2, 3)
    report = workspace.report(id)
    assert "mean ± sd of the winning setting over n fresh seeds" in report
    header, _, row = [line.split("|") for line in report.splitlines() if line[:1] == "|"][:3]
    assert dict(zip(map(str.strip, header), map(str.strip, row), strict=True))["n"] == "3"


def test_the_epoch_that_validates_best_is_the_one_tested_and_exported(
    workspace, tuning, monkeypatch
):
    def best_of(epochs, checkpoint):
        # At a constant rate, a shorter run is a prefix of a longer one.
        fixed = {"epochs": epochs, "checkpoint": checkpoint, "schedule": "constant", "lr": 3e-3}
        spec = tuning("ft", set=fixed, select="val/accuracy", **ONE_TRIAL)
        best = workspace.best(workspace.launch(spec).id)
        weights = (Path(best.model_path) / "encoder.safetensors").read_bytes()
        return best, weights, best.model.metrics["test/accuracy"]

    shorter, *second = best_of(2, "last")
    peak = Head.load(Path(shorter.model_path)).class_weight
    script_validation(monkeypatch, lambda head: 0.9 if head.class_weight.equal(peak) else 0.5)
    best, *kept = best_of(3, "best")
    assert kept == second and best.objective.value == 0.9


def test_training_shares_and_test_shares_have_different_names():
    def rows(sizes):
        domains = np.repeat([0, 1], sizes)
        zeros = np.zeros(len(domains), int)
        return Examples(np.arange(len(domains)), zeros, domains, zeros.astype(bool))

    train, test = rows([90, 10]), rows([50, 50])
    predicted = np.repeat([0, 1, 0, 1], [45, 5, 25, 25])
    scores = test.score("test", predicted, Labels(2, (2,), train, train))
    names = ("train_weighted_accuracy", "accuracy", "worst_group_accuracy")
    assert [scores[f"test/{name}"] for name in names] == pytest.approx([0.86, 0.70, 0.50])


def test_a_score_of_nan_never_wins(workspace, cli, monkeypatch, unpacked):
    scores, build, current = {0.1: math.nan, 0.2: 0.6, 0.3: 0.7}, Probe.build, []

    def remembering(self, context, folder):
        current.append(scores[self.schedule.lr])
        return build(self, context, folder)

    monkeypatch.setattr(Probe, "build", remembering)
    script_validation(monkeypatch, lambda head: current[-1])
    spec = quick("lp", sampler="grid", space={"lp_lr": list(scores)}, seeds=0)
    id = workspace.launch(spec).id
    best, trials = (
        json.loads(cli(command, id, "--json").out, parse_constant=pytest.fail)
        for command in ("best", "trials")
    )
    assert (best["params"]["lp_lr"], best["objective"]["value"]) == (0.3, 0.7)
    assert [t["params"]["lp_lr"] for t in trials if t["state"] == "failed"] == [0.1]

    hopeless = workspace.launch(spec | {"space": {"lp_lr": 0.1}, "trials": 1})
    assert hopeless.state == "failed" and not list(workspace.home.glob(f"models/{hopeless.id}*"))


@pytest.mark.slow
def test_30_trials_never_hold_more_than_3_finished_fine_tunes(workspace, tuning, monkeypatch):
    held, publish = [], Cache.publish

    def counting(self, key, stage, *rest):
        if stage == "Finetune":
            held.append(len(list(self.root.glob("entries/*/encoder.safetensors"))) - 2)
        return publish(self, key, stage, *rest)

    # The 2 above are the pretrained copy and the fine-tune that is being published.
    monkeypatch.setattr(Cache, "publish", counting)
    options = ONE_TRIAL | {"trials": 30, "keep": 3, "sampler": "random", "pruner": "none"}
    workspace.launch(tuning("ft", set={"steps": 1}, **options))
    assert (len(held), max(held)) == (30, 3)
    assert not Cache(workspace.settings.cache).unfinished()


@pytest.mark.slow
def test_a_kill_in_epoch_2_of_4_leaves_one_run_with_an_unbroken_curve(
    workspace, home, tuning, tmp_path
):
    from mlflow import MlflowClient

    spec = tuning("ft", name="s", set={"steps": 12, "validate_every": 3}, **ONE_TRIAL)
    assert soak.run(home, spec, 4, target=_die_in_step) == -signal.SIGKILL
    assert workspace.resume("s").state == "finished"
    workspace.sync("s")

    client = MlflowClient(workspace.tracking_uri)
    experiment = client.get_experiment_by_name("cgsweep").experiment_id
    (run,) = client.search_runs([experiment], "tags.`cgsweep.trial` = '0'")
    history = client.get_metric_history(run.info.run_id, "val/accuracy")
    assert sorted(point.step for point in history) == [0, 3, 6, 9, 12]
    unbroken = Workspace(tmp_path / "unbroken")
    unbroken.launch(spec)
    assert workspace.trials("s")[0].metrics == unbroken.trials("s")[0].metrics
