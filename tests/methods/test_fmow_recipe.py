"""The default recipe on FMoW, against the CFA paper's."""

from dataclasses import replace

import numpy as np
import pytest

from cgsweep.methods._base import METHODS, FinetuneMethod
from cgsweep.methods._spaces import default_space
from cgsweep.stages.screen import mean_pack_size
from cgsweep.sweep.search.finetuning import Strategy
from tests.stages.tasks import first_trial, labels_of, plan, space_of

REGULARISED = {"warmup": 0.1, "weight_decay": 0.2, "clip": 1, "beta2": 0.98, "eps": 1e-6}
TUNED = [name for name in METHODS.names() if issubclass(METHODS.load(name), FinetuneMethod)]
REGIONS = np.repeat([0, 1, 2], [88, 10, 2])


@pytest.fixture(scope="module")
def task(clip_task):
    """The last of three regions is Other."""
    labels = labels_of(np.arange(100) % clip_task.labels.classes, REGIONS)
    return replace(clip_task, labels=replace(labels, unscored_domains=(2,)), frozen=False)


def first_model(method, task, **options):
    return plan(method, task, **first_trial(space_of(method, task, "fmow", **options)[0]))


@pytest.mark.parametrize("method", TUNED)
def test_every_method_gets_the_papers_regularisation(method):
    facts = {"recipe": "default", "dataset": "fmow", "backbone": "clip", "frozen": False}
    facts |= {"size": "large", "adapt": "full", "probe": "default"}
    space = default_space(method, METHODS.load(method), {k: {v} for k, v in facts.items()})
    wanted = REGULARISED | {"augmentation": "crop", "balance_unscored": False}
    assert {name: space.dimensions[name].value for name in wanted} == wanted


def test_it_reaches_the_fine_tune_and_spares_cached_activations(task):
    tuned = first_model("cfa", task)
    assert tuned.schedule == tuned.schedule.but(**REGULARISED)
    assert tuned.tuning.augmentation == "crop"
    assert first_model("ft", task, set={"adapt": "last:1"}).trains_on_activations


def test_the_first_fine_tunes_of_clip_stay_near_the_papers_rates(task):
    rates = [start["lr"] for start in Strategy().starts(space_of("cfa", task, "fmow")[0])]
    assert rates == pytest.approx([1e-5, 2.5e-5, 4e-6, 5e-5], rel=0.01)


@pytest.mark.parametrize(
    ("recipe", "shares"), [("default", [0.49, 0.49, 0.02]), ("paper", [1 / 3] * 3)]
)
def test_other_keeps_its_own_share_except_in_the_papers_recipe(context, task, recipe, shares):
    heads = first_model("cfa", task, recipe=recipe).start.validator(context).data
    assert np.bincount(REGIONS, heads.domain_weights) / 100 == pytest.approx(shares)
    drawn = first_model("reweight-e", task, recipe=recipe).validator(context).data
    assert np.bincount(REGIONS, drawn.sampling_weights("domain")) / 100 == pytest.approx(shares)
    by_group = drawn.sampling_weights("group")[REGIONS == 2].sum() / 100
    assert by_group == pytest.approx(0.02 if recipe == "default" else 2 / 10)


def test_a_stored_setting_keeps_its_key_and_its_own_pack(task, clip_task):
    frozen = replace(task, frozen=True)
    stored, new = plan("lp", frozen), plan("lp", frozen, balance_unscored=False)
    assert stored.balance_unscored and stored.key != new.key
    assert mean_pack_size([stored, new]) == 1
    assert plan("lp", clip_task, balance_unscored=False).key == plan("lp", clip_task).key
