import csv
import json
import random
import statistics

import numpy as np
import pytest

from cgsweep import ConflictError, InputError, Workspace
from cgsweep.core.settings import Settings
from cgsweep.stages.train import Finetune, Probe
from cgsweep.store.store import Store
from cgsweep.training.loss import ClassLoss
from tests.specs import quick
from tests.sweep.outcomes import findings, phase


def test_the_winner_is_the_best_on_validation_and_is_repeated_on_fresh_seeds(workspace):
    sweep = workspace.launch(quick(trials=5, seeds=3, seed=7))
    search, confirm = phase(workspace, sweep.id), phase(workspace, sweep.id, "confirm")
    best = workspace.best(sweep.id)

    assert (sweep.state, sweep.trials_done, sweep.driver_pid) == ("finished", 5, None)
    assert best.objective.value == max(trial.metrics[sweep.objective] for trial in search)
    assert [(t.seed, t.params) for t in confirm] == [(seed, best.params) for seed in (8, 9, 10)]
    assert best.test["ood_test/accuracy"].n == 3
    assert not any("test" in name for trial in search + confirm for name in trial.metrics)


def test_a_grid_of_two_settings_ends_after_two_trials(workspace):
    spec = quick(sampler="grid", space={"lp_lr": [0.1, 0.2]}, trials=9, seeds=3)
    sweep = workspace.launch(spec)
    assert sorted(trial.params["lp_lr"] for trial in phase(workspace, sweep.id)) == [0.1, 0.2]
    assert "only 2 settings" in " ".join(sweep.notes)


@pytest.mark.parametrize("sampler", ["tpe", "random"])
def test_no_setting_is_tried_twice(workspace, sampler):
    spec = quick(sampler=sampler, space={"lp_lr": [0.1, 0.2, 0.3, 0.4]}, trials=6, seeds=0)
    found = [trial.params["lp_lr"] for trial in phase(workspace, workspace.launch(spec).id)]
    assert sorted(found) == [0.1, 0.2, 0.3, 0.4]


def test_extending_keeps_the_trials_and_the_earlier_selection(workspace):
    sweep = workspace.launch(quick(trials=3))
    before = workspace.trials(sweep.id)
    with pytest.raises(ConflictError, match="new total"):
        workspace.resume(sweep.id, 2)

    assert workspace.resume(sweep.id, 5).trials_done == 5
    assert workspace.trials(sweep.id)[: len(before)] == before
    assert len(phase(workspace, sweep.id)) == 5
    assert workspace.best(sweep.id).test_looks == 2


def test_a_name_again_is_the_same_sweep_or_a_conflict(workspace):
    first = workspace.launch(quick(name="one"))
    assert workspace.launch(quick(name="one")) == first
    with pytest.raises(ConflictError, match="differs in trials"):
        workspace.launch(quick(name="one", trials=4))
    assert workspace.sweeps() == [first]


def test_a_spent_budget_starts_no_more_trials(workspace):
    sweep = workspace.launch(quick(trials=50, budget=1e-4))
    assert (sweep.state, sweep.trials_done) == ("finished", 1)
    assert "budget" in " ".join(sweep.notes)


def test_a_repeated_sweep_trains_nothing_and_decides_the_same(workspace, tuning, monkeypatch):
    spec = tuning(trials=10, screen=False, space={"lp_iterations": {"low": 3, "high": 100}})
    first = workspace.launch(spec)
    assert "pruned" in {trial.state for trial in workspace.trials(first.id)}
    for stage in (Probe, Finetune):
        monkeypatch.setattr(stage, "build", lambda *_: pytest.fail("trained again"))
    again = workspace.launch(spec)
    assert findings(workspace, again.id) == findings(workspace, first.id)
    assert "The cache saved" in " ".join(again.notes)
    assert "The cache saved" not in " ".join(first.notes)


@pytest.mark.parametrize(
    ("method", "finetunes", "features"), [("ft", 2, 0), ("dfr", 2, 2), ("jtt", 4, 0)]
)
def test_only_the_best_fine_tunes_keep_their_weights(
    workspace, tuning, cli, method, finetunes, features
):
    sweep = workspace.launch(tuning(method, trials=5, keep=2, seeds=1, pruner="none"))
    held = {each["stage"]: each["entries"] for each in cli("cache", "list", "--json").json}
    assert (sweep.trials_done, held["Finetune"]) == (5, finetunes)
    assert held.get("FinetunedFeatures", 0) == features


@pytest.mark.parametrize(("method", "steps"), [("jtt", 12), ("dfr", 5)])
def test_a_trials_curve_is_that_of_its_last_training(workspace, tuning, method, steps):
    fixed = {"steps": 12, "lp_iterations": 5}
    sweep = workspace.launch(tuning(method, trials=1, seeds=0, set=fixed))
    (curve,) = Store(Settings.from_environment()).curves(sweep.id, training=True).values()
    assert all(point.fraction == point.step / steps for point, _ in curve)
    assert (curve[0][0].step, curve[-1][0].scores) == (0, workspace.trials(sweep.id)[0].metrics)


def test_a_diverged_trial_fails_alone(workspace, cli):
    spec = quick("lp", sampler="grid", space={"lp_lr": [1e38, 0.01, 0.1]}, seeds=0)
    sweep = workspace.launch(spec)
    trials = {t["params"]["lp_lr"]: t for t in cli("trials", sweep.id, "--json").json}
    assert (trials[1e38]["state"], trials[1e38]["metrics"]) == ("failed", {})
    assert "diverged" in trials[1e38]["error"]
    scores = [trials[lr]["metrics"][sweep.objective] for lr in (0.01, 0.1)]
    assert workspace.best(sweep.id).objective.value == max(scores)


@pytest.mark.parametrize(
    ("method", "trials", "ran", "words"),
    [
        ("lp", 2, 2, "No trial gave"),
        ("lp", 20, 10, "failed alike"),  # One pack.
        ("group-dro", 20, 4, "failed alike"),
    ],
)
def test_a_sweep_whose_trials_all_diverge_fails_early(
    workspace, home, mlflow_on, method, trials, ran, words
):
    space = {"lp_lr": {"low": 1e38, "high": 2e38}}
    sweep = workspace.launch(quick(method, space=space, trials=trials))
    assert (sweep.state, sweep.trials_done) == ("failed", ran)
    assert words in sweep.error and "diverged" in sweep.error
    assert not (home / "models").exists()
    with pytest.raises(ConflictError, match="no best model"):
        workspace.best(sweep.id)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: __import__("time").sleep(60), "no progress for 0.2 s"),
        (lambda: np.empty(2**50), "ran out of memory"),
    ],
    ids=["hang", "memory"],
)
def test_a_trial_that_hangs_or_runs_out_of_memory_fails_alone(
    workspace, monkeypatch, unpacked, fault, reason
):
    faults, loss = [fault], ClassLoss.__call__

    def once(*arguments):
        if faults:
            faults.pop()()
        return loss(*arguments)

    monkeypatch.setattr(ClassLoss, "__call__", once)
    timeout = 0.2 if "progress" in reason else 60
    sweep = workspace.launch(quick("lp", trial_timeout=timeout, seeds=0))
    first, *others = workspace.trials(sweep.id)
    assert reason in first.error
    assert (sweep.state, [trial.state for trial in others]) == ("finished", ["complete"] * 2)


def test_settings_of_equal_quality_claim_no_gain_on_fresh_seeds(workspace, monkeypatch, unpacked):
    """Here a score is pure noise around 0.5, drawn from the setting and the seed."""
    build = Probe.build

    def noisy(self, context, folder):
        result = build(self, context, folder)
        score = random.Random(self.key).gauss(0.5, 0.05)
        return result | {"metrics": dict.fromkeys(result["metrics"], score)}

    monkeypatch.setattr(Probe, "build", noisy)
    sweep = workspace.launch(quick("lp", trials=20, seeds=16, set={"lp_iterations": 1}))
    best = workspace.best(sweep.id)
    fresh = [t.metrics[sweep.objective] for t in phase(workspace, sweep.id, "confirm")]
    assert best.objective.value > 0.55
    assert best.validation[sweep.objective].mean == pytest.approx(statistics.mean(fresh))
    assert best.validation[sweep.objective].mean == pytest.approx(0.5, abs=0.04)


def test_a_winner_that_is_poor_on_seen_cells_is_pointed_out(workspace, monkeypatch, unpacked):
    build = Probe.build

    def guessing(self, context, folder):
        result, guesses = build(self, context, folder), self.schedule.lr < 0.1
        scores = {"ood_val/accuracy": 0.25 * guesses, "id_val/accuracy": 0.25 if guesses else 0.9}
        return result | {"metrics": result["metrics"] | scores}

    monkeypatch.setattr(Probe, "build", guessing)
    spec = quick("lp", space={"lp_lr": [0.01, 0.5]}, seeds=0, select="ood_val/accuracy")
    assert "won by guessing" in " ".join(workspace.launch(spec).notes)
    assert "guessing" not in " ".join(workspace.launch(spec | {"select": "id_val/accuracy"}).notes)


def test_other_test_labels_change_the_test_scores_and_nothing_else(tuning, tmp_path):
    from pathlib import Path

    from tests.tiny import CLASSES

    def run(name, shift):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["path", "label", "domain", "split"])
            for path in sorted(Path(tuning()["dataset"]).glob("*/*/*.png")):
                domain, label, number = path.parts[-3], path.parts[-2], int(path.stem)
                unseen = f"{domain}:{label}" in tuning()["holdout"]
                split = "test" if number > 7 else "val" if number > 5 or unseen else "train"
                moved = CLASSES[(CLASSES.index(label) + shift * (split == "test")) % 4]
                table.writerow([path, moved, domain, split])
        workspace = Workspace(tmp_path / name)
        # A head that has learnt nothing would score the same under any labels.
        learning = {"lp_lr": 0.3, "logit_scale": 100}
        workspace.launch(tuning(name="s", dataset=file.name, holdout=[], trials=4, set=learning))
        exported = workspace.export("s", tmp_path / f"{name}-model")
        weights = [path.read_bytes() for path in sorted(exported.glob("*.safetensors"))]
        return *findings(workspace, "s"), weights

    (trials, best, weights), (other_trials, other, other_weights) = run("a", 0), run("b", 1)
    assert (trials, weights) == (other_trials, other_weights)
    assert (best["trial"], best["blends"]) == (other["trial"], other["blends"])
    assert best["test"]["test/accuracy"]["mean"] != other["test"]["test/accuracy"]["mean"]


def test_every_test_evaluation_comes_after_its_selection(workspace):
    sweep = workspace.launch(quick(seeds=2))
    store = Store(Settings.from_environment())
    (selection,), looks = store.selections(sweep.id), store.test_evaluations(sweep.id)
    assert len(looks) == 3
    assert all(look.at >= selection.created_at for look in looks)
    with pytest.raises(InputError, match="never selects"):
        workspace.launch(quick(select="ood_test/accuracy"))


def test_json_has_the_promised_fields(cli, tmp_path):
    (tmp_path / "sweep.yaml").write_text(json.dumps(quick(name="s")))
    sweep = cli("launch", "-f", tmp_path / "sweep.yaml", "--json").json
    assert {"id", "method", "dataset", "state", "driver_pid", "error"} <= sweep.keys()
    assert cli("list", "--json").json == [sweep] == [cli("status", "s", "--json").json]
    fields = {"number", "phase", "state", "seed", "params", "metrics", "seconds", "error"}
    assert fields <= cli("trials", "s", "--json").json[0].keys()
    best = cli("best", "s", "--json").json
    assert best["test"]["ood_test/accuracy"].keys() == {"mean", "sd", "n"}
    assert (best["model_uri"], best["model"]["kind"]) == ("models:/s@best", "trial")
    assert "Selected trial-" in cli("logs", "s").out
