import random
from dataclasses import replace

import numpy as np
import pytest

from cgsweep.core.errors import InputError
from cgsweep.core.space import Fixed, Range
from cgsweep.methods._base import METHODS
from cgsweep.methods._spaces import spaces_folder
from tests.stages.tasks import first_trial, plan, space_of

TRAINED = sorted(set(METHODS.names()) - {"zero-shot"})
# The files of the other methods only add ranges to what one of these includes.
QUICK = ("cfa", "crm", "ft", "lc", "lp")


def test_each_method_has_a_file_and_each_file_a_method():
    assert sorted(path.stem for path in spaces_folder().glob("[!_]*.yaml")) == METHODS.names()


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(
    "method", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in TRAINED]
)
def test_every_space_resolves_and_its_first_trial_trains(context, request, method, recipe):
    for name, dataset in [
        ("cnn_task", "waterbirds"),
        ("clip_task", "fmow"),
        ("text_task", "civilcomments"),
        ("vector_task", "gaussians"),
    ]:
        for frozen in (True,) if name == "vector_task" else (True, False):
            task = replace(request.getfixturevalue(name), frozen=frozen)
            space, notes = space_of(method, task, dataset, recipe=recipe)
            assert notes == []
            fields = METHODS.load(method).model_fields
            assert ("lr" in space.searched) == (not frozen and "lr" in fields)
            params = first_trial(space)
            params |= {"lp_iterations": 2} if "lp_iterations" in fields else {}
            params |= {"steps": 2} if "lr" in params else {}
            assert task.objective in context.get(plan(method, task, **params)).result["metrics"]


def test_zero_shot_has_nothing_to_search(clip_task, cnn_task):
    assert space_of("zero-shot", clip_task)[0].dimensions == {}
    with pytest.raises(InputError, match="text tower"):
        space_of("zero-shot", cnn_task)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(
    ("dataset", "family", "expected"),
    [
        ("officehome", "clip", (1, 100, 3, 1e-5)),
        ("domainnet", "clip", (1, 1e4, 3, 1e-5)),
        ("iwildcam", "clip", (10, 10, 5, 1e-5)),
        ("fmow", "clip", (10, 100, 3, 1e-5)),
        ("officehome", "dinov2", (1, 100, 3, 5e-5)),
        ("domainnet", "dinov2", (1000, 10, 10, 5e-5)),
        ("iwildcam", "dinov2", (1, 100, 5, 1e-5)),
        ("fmow", "dinov2", (100, 1000, 4, 5e-5)),
    ],
)
def test_cfas_first_trial_is_table_2(clip_task, recipe, dataset, family, expected):
    task = replace(clip_task, backbone=clip_task.backbone.but(tags=("image", family)))
    first = first_trial(space_of("cfa", task, dataset, recipe=recipe)[0])
    names = ("lambda_domain", "lambda_ortho", "epochs", "lr")
    assert tuple(first[name] for name in names) == expected
    assert (first["stage1"], first["logit_scale"], first["lp_iterations"]) == ("joint", 100, 6000)


def test_the_papers_recipes_reach_the_stages(clip_task, cnn_task):
    def stage(method, task, dataset):
        return plan(method, task, **first_trial(space_of(method, task, dataset, recipe="paper")[0]))

    cfa = stage("cfa", clip_task, "fmow")
    wanted = {"batch_size": 512, "beta2": 0.98, "eps": 1e-6, "weight_decay": 0.2, "warmup": 0.1}
    assert cfa.schedule == cfa.schedule.but(**wanted, clip=1, decay="cosine", keep_best=None)
    assert (cfa.tuning.augmentation, cfa.tuning.train_head) == ("crop", False)
    assert (cfa.start.schedule.lr, cfa.start.schedule.batch_size) == (1e-3, 512)

    crm = stage("crm", cnn_task, "waterbirds")
    wanted = {"steps": 5001, "optimizer": "sgd", "decay": "constant", "validate_every": 50}
    assert crm.schedule == crm.schedule.but(**wanted, keep_best=cnn_task.objective)
    assert (crm.start.seed, crm.start.scale, crm.start.shape.unit_features) == (None, 1, False)


def test_parameters_that_change_nothing_are_left_out(cnn_task, clip_task):
    assert set(space_of("ft", clip_task)[0].searched) == {"logit_scale", "lr", "epochs"}
    assert "batchnorm" in space_of("ft", cnn_task)[0].searched
    space, notes = space_of("ft", replace(cnn_task, frozen=True), space={"lr": [0.1, 0.2]})
    assert space.searched == ["lp_l2"]
    assert notes == ["lr changes nothing in this sweep, which trains heads only."]


def test_lambda_domain_waits_on_joint_mode(vector_task):
    space, _ = space_of("cfa", vector_task, space={"lambda_domain": [1, 2]})
    assert space.dimensions["lambda_domain"].when == {"stage1": "joint"}
    space, _ = space_of("cfa", vector_task, set={"stage1": "two_step"})
    assert "lambda_domain" not in space.dimensions


def test_a_users_value_is_typed_and_replaces_the_first_trials(cnn_task):
    space, _ = space_of("ft", cnn_task, set={"lr": "1e-5"}, space={"epochs": {"low": 5, "high": 9}})
    assert space.dimensions["lr"] == Fixed(value=1e-5)
    assert space.dimensions["epochs"].integer
    assert not {"lr", "epochs"} & space.first.keys()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("cfa", {"set": {"lamda_ortho": 1}}, "Did you mean 'lambda_ortho'"),
        ("cfa", {"set": {"lr": -1}}, "'lr' cannot be -1"),
        ("cfa", {"set": {"epochs": True}}, "takes a number"),
        ("cfa", {"space": {"train_head": {"low": 0, "high": 1}}}, "give it choices"),
        ("cfa", {"space": {"domain_labels": [1, "zero_shot"]}}, "text tower"),
        ("crm", {"space": {"test_prior": ["uniform", "train"]}}, "must not pick it"),
    ],
)
def test_a_bad_space_is_refused(cnn_task, method, options, message):
    with pytest.raises(InputError, match=message):
        space_of(method, cnn_task, **options)


def test_a_choice_that_the_task_rules_out_is_refused_wherever_it_stands(cnn_task):
    shares = [n / 200 for n in range(1, 200)]
    choices = [*shares[:100], "zero_shot", *shares[100:]]
    with pytest.raises(InputError, match="text tower"):
        space_of("cfa", cnn_task, space={"domain_labels": choices})


@pytest.mark.parametrize(
    ("log", "expected"), [(False, [1 / 3] * 3), (True, np.log([3, 5 / 3, 7 / 5]) / np.log(7))]
)
def test_the_ends_of_an_integer_range_get_their_whole_share(log, expected):
    rng, integers = random.Random(0), Range(low=1, high=3, integer=True, log=log)
    counts = np.bincount([integers.draw(rng) for _ in range(6000)])
    assert counts / 6000 == pytest.approx([0, *expected], abs=0.02)
