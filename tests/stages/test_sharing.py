"""What stages share through the cache, and what they survive."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from cgsweep.data.dataset import Split
from cgsweep.stages.evaluate import Predictions, Scores
from tests import tiny
from tests.stages.fixtures import HOLDOUT
from tests.stages.tasks import load, plan, same, task_of, weights

QUICK = {"steps": 2, "lp_iterations": 5}


def test_features_are_shared_by_methods_seeds_and_holdouts(cnn_task, scratch):
    other = task_of(load(scratch / "images", scratch, ("art:cat",)), cnn_task.backbone.name)
    stages = [plan("lp", cnn_task), plan("lp", cnn_task, seed=1), plan("lp", other)]
    assert len({stage.key for stage in stages}) == 3
    assert len({stage.features.key for stage in [*stages, plan("crm", other)]}) == 1


def test_keys_follow_content_and_not_paths(cnn_task, tmp_path):
    def key(name, weights_seed=0):
        images = load(tmp_path / "images", tmp_path, HOLDOUT)
        return plan("cfa", task_of(images, tiny.timm_cnn(tmp_path / name, weights_seed))).key

    folder = tiny.image_folder(tmp_path / "images")
    assert key("same") == plan("cfa", cnn_task).key != key("other", weights_seed=1)
    tiny.image_folder(tmp_path / "more", count=11)
    shutil.copy(tmp_path / "more/art/cat/10.png", folder / "art/cat/0.png")
    assert key("same") != plan("cfa", cnn_task).key


def test_no_key_depends_on_test_labels(tmp_path):
    dataset = load("gaussians", tmp_path, d=3, rows_per_group=5, test_rows_per_group=4)

    def key(*relabelled):
        changed = np.isin(dataset.splits, relabelled)
        labels = np.where(changed, (dataset.labels + 1) % 3, dataset.labels)
        task = task_of(replace(dataset, labels=labels))
        return Predictions(model=plan("crm", task), rows=task.test_rows).key

    assert key() == key(Split.ID_TEST, Split.OOD_TEST) != key(Split.OOD_VAL)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("zero-shot", {}),
        ("lp", {"lp_iterations": 5}),
        ("ft", QUICK),
        ("ft", QUICK | {"wise_alpha": 0.5}),
        ("cfa", QUICK | {"domain_labels": "zero_shot", "wise_alpha": 0.5}),
    ],
)
def test_the_lineage_is_exactly_what_gets_built(context, clip_task, method, params):
    stage = plan(method, clip_task, **params)
    context.get(stage)
    assert {each.key for each in stage.lineage()} == {e.key for e in context.cache.entries()}


def test_once_shared_stages_are_built_the_users_files_are_not_needed(context, tmp_path):
    images = load(tiny.image_folder(tmp_path / "mine/images"), tmp_path, HOLDOUT)
    stage = plan("cfa", task_of(images, tiny.open_clip_model(tmp_path / "mine/clip")), **QUICK)
    for each in stage.lineage():
        if each.shared:
            context.get(each)
    shutil.rmtree(tmp_path / "mine")
    assert context.get(stage).result["curve"][-1]["step"] == 2


def test_truncated_entries_are_rebuilt_to_the_same_model(context, cnn_task):
    stage = plan("cfa", cnn_task, domain_labels=0.5, **QUICK)
    expected = {name: value.clone() for name, value in weights(context, stage).items()}
    for entry in list(context.cache.entries()):
        largest = max(entry.folder.glob("*.[ns]*"), key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:-1])
    assert list(context.cache.entries()) == []
    assert same(weights(context, stage), expected)


def test_scores_outlive_the_weights(context, cnn_task):
    model = plan("ft", cnn_task, **QUICK)
    result = context.get(Scores(model=model)).result
    assert context.cache.remove(model.key)
    assert context.get(Scores(model=model)).result == result
    assert context.cache.find(model.key) is None
