import numpy as np
import pytest

from cgsweep import InputError
from cgsweep.data.dataset import TEST, VALIDATION, Attribute, Dataset, Grid, Split
from cgsweep.data.inputs import Vectors
from cgsweep.data.splits.hull import in_hull
from cgsweep.stages import screen
from cgsweep.stages.train import Finetune
from cgsweep.sweep.selection.folds import cell_folds, domain_folds, fold_labels
from tests import tiny
from tests.selection.grids import vector_table
from tests.sweep.outcomes import phase

ALL_CELLS = "val/all_cells_accuracy"


def grid_of(domains, classes):
    return Grid(tuple(map(str, range(classes))), (Attribute("d", tuple("abcdefgh"[:domains])),))


@pytest.mark.parametrize("seed", range(20))
def test_hidden_cells_stay_reachable_and_none_is_hidden_twice(seed):
    rng = np.random.default_rng(seed)
    grid = grid_of(*rng.integers(3, 8, size=2))
    counts = 10 * (rng.random(grid.shape) < 0.8)
    folds = [grid.mask(fold) for fold in cell_folds(grid, counts, 5)]
    assert folds and np.sum(folds, axis=0).max() == 1
    for hidden in folds:
        assert counts.ravel()[hidden].all()
        rest = np.flatnonzero(counts.ravel() * ~hidden)
        assert in_hull(grid.groups(np.flatnonzero(hidden)), grid.groups(rest), grid.sizes).all()


def test_a_domain_that_alone_has_a_class_is_never_left_out():
    counts = np.array([[5, 5, 5], [5, 5, 0], [5, 5, 0], [0, 0, 0]])
    folds = domain_folds(grid_of(4, 3), counts, 9)
    assert sorted(folds) == [(("b", "0"), ("b", "1")), (("c", "0"), ("c", "1"))]


def test_a_fold_trains_on_no_hidden_cell_validation_row_or_scored_group():
    rng, grid = np.random.default_rng(0), grid_of(3, 3)
    groups = np.arange(900) // 3
    labels, domains = rng.integers(3, size=900), rng.integers(3, size=300)[groups]
    splits = rng.choice([Split.TRAIN] * 6 + [Split.ID_VAL, Split.ID_TEST], 300)[groups]
    inputs = Vectors(rng.random((900, 2), np.float32))
    data = Dataset(
        "x", inputs, grid.classes, grid.attributes, labels, domains[:, None], splits, groups=groups
    )
    folds = cell_folds(grid, np.full((3, 3), 9), 5)
    for fold, found in zip(folds, fold_labels(data, folds), strict=True):
        hidden, train, scored = grid.mask(fold).reshape(3, 3), found.train, found.validation
        assert not hidden[train.domains, train.labels].any()
        assert (scored.ood == hidden[scored.domains, scored.labels]).all() and scored.ood.any()
        assert not set(train.groups) & set(scored.groups)
        assert set(data.rows(*VALIDATION)) < set(scored.rows)
        assert not set(data.rows(*TEST)) & {*train.rows, *scored.rows}
        assert found.unseen_share == pytest.approx(hidden.mean())


def test_a_grid_with_holes_is_validated_on_folds_in_packs(workspace, tmp_path, monkeypatch):
    packs, solve = [], screen.solve_ridge
    monkeypatch.setattr(screen, "solve_ridge", lambda *x: packs.append(len(x[0])) or solve(*x))
    spec = vector_table(tmp_path) | {"method": "crm", "set": {"normalize_features": False}}
    sweep = workspace.launch(spec | {"trials": 4, "seeds": 1})
    best, trials = workspace.best(sweep.id), phase(workspace, sweep.id)

    assert sweep.objective == ALL_CELLS and len(set(packs)) == 1 and packs[0] == 4
    assert f"{len(packs)} folds" in " ".join(sweep.notes)
    for scores in (trial.metrics for trial in trials):
        seen, unseen = (scores[f"{split}_val/balanced_accuracy"] for split in ("id", "ood"))
        # A fold has the task's five holes, and one to three of its own.
        assert 6 / 16 <= (scores[ALL_CELLS] - seen) / (unseen - seen) <= 0.6
    # The registered model was trained on every cell, so no validation row is unseen to it.
    assert "ood_val/accuracy" not in best.model.metrics
    assert best.estimate.low < best.model.metrics["test/all_cells_accuracy"] < best.estimate.high


def test_a_grid_too_small_for_folds_gets_a_named_fallback(workspace, tmp_path):
    spec = vector_table(tmp_path, {(1, 1)}, (2, 2)) | {"method": "auto", "trials": 6}
    sweep = workspace.launch(spec)
    assert sweep.objective == "val/balanced_accuracy"
    assert "falls back to seen-cell validation" in " ".join(sweep.notes)
    assert workspace.best(sweep.id).estimate is None
    assert "lp" not in {trial.params["method"] for trial in workspace.trials(sweep.id)}
    with pytest.raises(InputError, match="no training cell can be hidden"):
        workspace.launch(spec | {"folds": 3})


def test_folds_leave_out_domains_where_the_test_is_a_whole_domain(workspace, tmp_path):
    spec = vector_table(tmp_path, {(3, label) for label in range(4)}) | {"method": "lp"}
    assert workspace.preview(spec).plan.folds == ()
    plan = workspace.preview(spec | {"folds": 5}).plan
    assert sorted("".join({domain for domain, _ in fold}) for fold in plan.folds) == ["0", "1", "2"]
    assert plan.objective == ALL_CELLS


def test_a_fine_tune_takes_one_fold_and_the_dry_run_counts_folds(workspace, tmp_path, monkeypatch):
    images = tiny.image_folder(tmp_path / "images")
    for file in (*images.glob("art/bird/*"), *images.glob("photo/cat/*")):
        file.unlink()
    spec = {"method": "crm", "dataset": images, "backbone": tiny.timm_cnn(tmp_path / "cnn")}
    spec |= {"holdout": "none", "set": {"lp_iterations": 4, "steps": 2}, "executor": "inline"}
    monkeypatch.setattr("cgsweep.diagnostics.cost.work.RowWork._time", lambda *_: 1.0)
    costs = [workspace.preview(spec | {"folds": n}).estimate.trial_seconds for n in (None, 3)]
    assert costs[1] == pytest.approx(3 * costs[0], rel=0.1)

    built, build = [], Finetune.build
    monkeypatch.setattr(Finetune, "build", lambda *x: built.append(x[0].labels) or build(*x))
    workspace.launch(spec | {"trials": 2, "seeds": 0})
    assert [labels.seen_groups for labels in built] == [8] * 2 + [10]
    sweep = workspace.launch(spec | {"trials": 4, "seeds": 0})
    assert ALL_CELLS in phase(workspace, sweep.id, "screen")[0].metrics
