from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from cgsweep import InputError, Workspace, load_model
from cgsweep.core.records import Trial
from cgsweep.core.spec import SweepSpec
from cgsweep.methods._catalog import _USUAL
from cgsweep.methods._spaces import default_space
from cgsweep.methods.auto import Auto
from cgsweep.models.description import Description
from cgsweep.store.writer import SweepWriter
from cgsweep.sweep.search.auto import AutoSampler, is_finetune
from cgsweep.sweep.search.policy import AddTrial, RunPack, RunTrial, SearchPolicy
from tests import tiny
from tests.selection.grids import vector_table
from tests.sweep.outcomes import findings


def search(score):
    """Run the policy on made-up scores, and return the trials."""
    spec = SweepSpec(method="auto", dataset="any")
    sampler = AutoSampler(default_space("auto", Auto, _USUAL), 20, 0, "m", {"vit": False})
    policy = SearchPolicy(spec, sampler, packed=lambda params: not params["train_encoder"])
    trials, common = [], {"state": "running", "seed": 0, "started_at": datetime.now(UTC)}
    while True:
        match policy.next_action(trials):
            case AddTrial(phase, params):
                trials.append(Trial(number=len(trials), phase=phase, params=params, **common))
            case RunPack() | RunTrial() as action:
                for each in action.trials if isinstance(action, RunPack) else [action.trial]:
                    ended = each.but(state="complete", metrics={"m": score(each.params)})
                    trials[each.number] = ended
            case _:
                return trials


@pytest.mark.parametrize(("gain", "finetunes"), [(-0.1, 2), (0.005, 2), (0.05, 9)])
def test_heads_come_first_and_fine_tunes_go_on_only_if_they_pay(gain, finetunes):
    trials = search(lambda p: 0.7 + 0.1 * (p["method"] == "lc") + gain * p["train_encoder"])
    tuned = [trial for trial in trials if is_finetune(trial)]
    assert len(trials) == 20 == len({repr(trial.params) for trial in trials})
    assert (len(tuned), tuned[0].number) == (finetunes, 11)
    assert {trial.params["method"] for trial in tuned} == {"lc"}


def test_it_beats_the_probe_and_test_labels_change_no_choice(workspace, tmp_path):
    def launch(method, **options):
        spec = vector_table(tmp_path / "data", **options) | {
            "method": method,
            "trials": 8,
            "folds": 3,
        }
        return workspace.best(workspace.launch(spec).id)

    best, plain, relabelled = launch("auto"), launch("lp"), launch("auto", relabel_test=True)
    truths = [each.model.metrics["test/all_cells_accuracy"] for each in (best, plain, relabelled)]
    assert truths[0] > truths[1] + 0.05 and truths[2] < 0.4
    assert best.method == best.params["method"] and best.reason.startswith(best.method)
    assert (best.params, best.estimate) == (relabelled.params, relabelled.estimate)
    assert Description.read(Path(best.model_path)).method == best.method


def test_the_best_heads_that_differ_are_averaged(workspace, tmp_path):
    spec = vector_table(tmp_path) | {"method": "crm", "set": {"normalize_features": False}}
    spec |= {"space": {"lp_l2": [0.01, 0.011, 0.03, 1000]}, "sampler": "grid", "folds": 3}
    best = workspace.best(workspace.launch(spec).id)
    penalties = sorted(workspace.trials(best.id)[n].params["lp_l2"] for n in best.model.trials)
    assert best.model.kind == "soup" and penalties in ([0.01, 0.03], [0.011, 0.03])
    assert workspace.best(workspace.launch(spec | {"blend": False}).id).model.kind == "trial"


@pytest.mark.parametrize("write", ["begin_trial", "end_trial"])
def test_interrupted_within_a_pack_it_ends_as_if_unbroken(workspace, tmp_path, monkeypatch, write):
    spec = vector_table(tmp_path) | {"method": "auto", "trials": 7, "name": "s", "folds": 2}
    unbroken, original = Workspace(tmp_path / "other"), getattr(SweepWriter, write)
    unbroken.launch(spec)

    def interrupt(writer, trial, *rest):
        if trial.number == 5:
            monkeypatch.setattr(SweepWriter, write, original)
            raise KeyboardInterrupt
        original(writer, trial, *rest)

    monkeypatch.setattr(SweepWriter, write, interrupt)
    with pytest.raises(KeyboardInterrupt):
        workspace.launch(spec)
    assert workspace.resume("s").state == "finished"
    assert findings(workspace, "s") == findings(unbroken, "s")


def test_it_chooses_among_backbones_and_tries_a_fine_tune(workspace, tmp_path):
    cnn = tiny.timm_cnn(tmp_path / "cnn")
    spec = {"dataset": tiny.image_folder(tmp_path / "images"), "backbone": [cnn, f"{cnn}@layer1"]}
    spec |= {"trials": 9, "seeds": 0, "folds": 3, "set": {"steps": 2}, "executor": "inline"}
    with pytest.raises(InputError, match="Only auto"):
        workspace.launch(spec | {"method": "crm"})
    sweep = workspace.launch(spec | {"method": "auto"})
    trials, best = workspace.trials(sweep.id), workspace.best(sweep.id)
    assert {trial.state for trial in trials if not is_finetune(trial)} == {"complete"}
    assert {trial.state for trial in trials if is_finetune(trial)} == {"complete", "pruned"}
    assert len({trial.params["backbone"] for trial in trials[:2]}) == 2
    assert [trial.number for trial in trials if is_finetune(trial)][:2] == [6, 7]
    assert Description.read(Path(best.model_path)).backbone == best.params["backbone"]


def test_the_refit_model_learns_the_test_rows_and_claims_no_score(mlflow_on, workspace, tmp_path):
    import mlflow

    spec = vector_table(tmp_path) | {"method": "lp", "trials": 3, "refit": True, "name": "s"}
    best = workspace.best(workspace.launch(spec).id)
    rows, refit = workspace.rows("s", "ood_test"), load_model(best.refit_path)
    hits = [answer.label for answer in refit.predict(list(rows.iloc[:, 0]))] == rows["label"]
    assert np.mean(hits) > best.model.metrics["ood_test/accuracy"] + 0.1
    description = Description.read(Path(best.refit_path))
    assert description.model.metrics == {} and description.estimate is None

    client = mlflow.MlflowClient(workspace.tracking_uri, workspace.tracking_uri)
    versions = [client.get_model_version_by_alias("s", alias) for alias in ("best", "refit")]
    assert best.refit_uri == "models:/s@refit" and versions[0].version != versions[1].version
    assert ["has no scores" in each.description for each in versions] == [False, True]
