"""What a method can change about the trainer, and what the trainer records."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from cgsweep import InputError
from cgsweep.cache.cache import Cache
from cgsweep.extend import BuildContext, Callback, ClassLoss, Loss, RowWeights
from cgsweep.methods.ft import FineTune
from cgsweep.training.batches import Batch
from cgsweep.training.trainables import TrainableHead
from tests.stages.tasks import log_probabilities, plan, same, scores, weights
from tests.training.test_finetune import finish, interrupt

SHORT = {"steps": 8, "lp_iterations": 8, "batch_size": 16, "lp_batch_size": 16, "lr": 3e-3}
both_loops = pytest.mark.parametrize("frozen", [True, False], ids=["probe", "fine-tune"])


def train(task, frozen=False, loss=None, params=None, **options):
    method = FineTune(**SHORT | (params or {}))
    return method.train(replace(task, frozen=frozen), 0, loss or ClassLoss(), **options)


class Only(Callback):
    prefix: str

    def trains(self, name):
        return name.startswith(self.prefix)


class Average(Callback):
    """The mean of the weights after every step."""

    def after_step(self, parameters, state):
        for name, value in {**parameters, "count": torch.ones(())}.items():
            state[name] = state.get(name, 0) + value

    def final_weights(self, state):
        return {name: total / state["count"] for name, total in state.items() if name != "count"}


class Relabel(Callback):
    """Blanks the inputs, and tells the loss to aim at class 2."""

    def before_step(self, inputs, batch):
        return inputs * 0 + 1, batch.with_extras(target=torch.full_like(batch.labels, 2))


class TargetLoss(ClassLoss):
    def __call__(self, head, z, batch):
        torch.testing.assert_close(z, z[:1].expand_as(z))
        return torch.nn.functional.cross_entropy(head.class_logits(z), batch.extras["target"])


class Counting(Loss):
    """Its terms are known numbers: the step, and the share of the steps before it."""

    def __call__(self, head, z, batch):
        step = batch.data.memory["step"] = batch.data.memory.get("step", torch.zeros(())) + 1
        return {"step": step + 0 * head.class_logits(z).sum(), "done": batch.progress}


class ByClass(RowWeights):
    of_class: tuple[float, ...]

    def weights(self, context):
        return np.array(self.of_class)[self.labels.train.labels]


@pytest.mark.parametrize("method", ["ft", "group-dro"])
def test_a_callback_chooses_the_parameters_that_train(context, cnn_task, method):
    prefix = "encoder.network.layer4"
    stage = plan(method, cnn_task, micro_batch=6, **SHORT).but(callbacks=[Only(prefix=prefix)])
    before, after = weights(context, stage.start), weights(context, stage)
    moved = [name for name in before if not before[name].equal(after[name])]
    assert moved and all(name.startswith(prefix) for name in moved)


@both_loops
def test_freezing_all_that_a_stage_should_train_is_refused(context, cnn_task, frozen):
    only, example = (
        ("nothing", "head.class_weight") if frozen else ("head", "encoder.network.conv1")
    )
    with pytest.raises(InputError, match=f"freeze the whole .* from {example}"):
        context.get(train(cnn_task, frozen, callbacks=[Only(prefix=only)]))


def test_a_fine_tune_in_a_frozen_sweep_is_refused(cnn_task):
    with pytest.raises(InputError, match="trains heads only"):
        FineTune().finetune(replace(cnn_task, frozen=True), 0, ClassLoss(), train(cnn_task, True))


def test_a_loss_that_is_not_reduced_is_named(context, vector_task):
    class Unreduced(ClassLoss):
        def __call__(self, head, z, batch):
            return {"logit": head.class_logits(z)[:, 0]}

    with pytest.raises(InputError, match=r"'logit' with the shape \(\d+,\)"):
        context.get(train(vector_task, True, Unreduced()))


@both_loops
def test_a_callback_changes_the_inputs_and_passes_tensors_to_the_loss(context, cnn_task, frozen):
    params = {"micro_batch": 6, "lp_lr": 0.1, "lr": 0.01}
    stage = train(cnn_task, frozen, TargetLoss(), params, callbacks=[Relabel()])
    assert log_probabilities(context, stage).mean(0).argmax() == 2


@both_loops
def test_averaged_weights_are_validated_and_kept_and_do_not_steer_training(
    context, cnn_task, frozen
):
    # At a constant rate, a shorter run is a prefix of a longer one.
    def run(steps, **options):
        params = {"steps": steps, "lp_iterations": steps, "validate_every": 1}
        params |= {"schedule": "constant", "lp_schedule": "constant"}
        return train(cnn_task, frozen, params=params, **options)

    stage, each_step = run(3, callbacks=[Average()]), [weights(context, run(n)) for n in (1, 2, 3)]
    for name, value in weights(context, stage).items():
        torch.testing.assert_close(value.float(), sum(each[name] for each in each_step) / 3)
    predicted, _ = stage.predict(context, cnn_task.labels.validation.rows)
    assert scores(context, stage) == cnn_task.labels.score(predicted)


def test_a_callbacks_state_and_the_loss_curve_survive_a_resume(context, cnn_task, tmp_path):
    params = {"steps": 24, "validate_every": 4}
    stage = train(cnn_task, params=params, callbacks=[Average()])
    cache = Cache(tmp_path / "broken")
    interrupt(cache, stage, after=7)
    resumed, trained, _ = finish(cache, stage)
    assert trained[0] == 5
    assert same(weights(resumed, stage), weights(context, stage))
    assert resumed.get(stage).result == context.get(stage).result


def test_rows_are_drawn_as_often_as_their_weights_say(context, cnn_task):
    of_class = np.array([0, 1, 1, 5])
    stage = train(cnn_task, weights=ByClass(labels=cnn_task.labels, of_class=of_class.tolist()))
    data = stage.validator(context).data
    expected = of_class[data.labels] / of_class[data.labels].mean()
    for epoch in islice(data.order(len(data), "shuffle", 0), 5):
        counts = np.bincount(epoch, minlength=len(data))
        assert np.abs(counts - expected).max() < 1 and not counts[expected == 0].any()


@both_loops
def test_a_class_of_weight_0_is_never_learnt(context, cnn_task, frozen):
    def share_of_class_0(weight):
        given = ByClass(labels=cnn_task.labels, of_class=(weight, 1, 1, 1))
        params = {"lp_batch_size": 1024, "lp_lr": 0.1, "steps": 20}
        stage = train(cnn_task, frozen, params=params, weights=given)
        return log_probabilities(context, stage).exp()[:, 0].mean()

    assert share_of_class_0(0) < share_of_class_0(1) / 3


@pytest.mark.parametrize("of_class", [(0, 0, 0, 0), (1, 1, 1, -1)])
def test_unusable_row_weights_are_refused(context, cnn_task, of_class):
    with pytest.raises(InputError, match="weights must return"):
        context.get(ByClass(labels=cnn_task.labels, of_class=of_class))


def test_lbfgs_refuses_what_it_would_ignore(cnn_task):
    given = ByClass(labels=cnn_task.labels, of_class=(1, 1, 1, 1))
    for options in ({"weights": given}, {"callbacks": [Average()]}):
        with pytest.raises(InputError, match="lp_optimizer=adamw"):
            train(cnn_task, True, params={"lp_optimizer": "lbfgs"}, **options)


@both_loops
def test_the_curve_has_step_0_the_mean_of_each_term_and_the_rate(context, cnn_task, frozen):
    params = {"steps": 20, "lp_iterations": 20, "lr": 0.5, "lp_lr": 0.5, "validate_every": 20}
    params |= {"schedule": "linear", "lp_schedule": "linear"}
    stage = train(cnn_task, frozen, Counting(), params)
    curve = {point["step"]: point["metrics"] for point in context.get(stage).result["curve"]}
    assert curve[0] == scores(context, stage.start)
    assert curve[4] == pytest.approx(
        {"train/step": 3.5, "train/done": 0.125, "train/loss": 3.625, "train/lr": 0.5 * 17 / 20}
    )
    assert set(range(0, 21, 2)) <= curve.keys()
    assert not any(name.startswith("train/") for name in scores(context, stage))


def test_a_term_that_mlflow_could_not_name_is_refused(context, vector_task):
    class Odd(ClassLoss):
        def __call__(self, head, z, batch):
            return {"a+b": super().__call__(head, z, batch)}

    with pytest.raises(InputError, match=r"term named 'a\+b'"):
        context.get(train(vector_task, True, Odd()))


def test_a_probed_fine_tune_starts_at_its_probes_scores(context, cnn_task):
    stage = plan("cfa", cnn_task, lambda_finetune=1, **SHORT)
    first, *_, last = context.get(stage).result["curve"]
    assert (first["step"], first["metrics"]) == (0, scores(context, stage.start))
    assert {"train/class", "train/domain", "train/loss"} <= last["metrics"].keys()


def test_lbfgs_records_the_loss_that_it_reached(context, vector_task):
    stage = plan("lp", vector_task, lp_optimizer="lbfgs", lp_iterations=30)
    head, data = stage.head(context), stage.validator(context).data
    z = TrainableHead(head, stage.loss, stage.stream(context), stage.labels.train.rows).z
    first, last = context.get(stage).result["curve"]
    assert first["metrics"] == scores(context, stage.start)
    expected = stage.loss(head, z, Batch(data, slice(None))).item()
    assert last["metrics"]["train/loss"] == pytest.approx(expected, rel=0.01)


def test_stages_build_on_a_fine_tuned_encoder(context, cnn_task, tmp_path):
    method, tuned = FineTune(**SHORT | {"lr": 1e-9, "lp_lr": 1e-9}), train(cnn_task)
    probe = method.probe(cnn_task, 0, ClassLoss(), start=tuned)
    again = method.finetune(cnn_task, 0, ClassLoss(), probe)
    expected = log_probabilities(context, tuned)
    # At these rates neither stage changes the model, so both must answer as their start does.
    for stage in (probe, again):
        torch.testing.assert_close(log_probabilities(context, stage), expected, atol=1e-4, rtol=0)
    assert probe.encoder_folder(context) == context.get(tuned).folder

    fresh = BuildContext(Cache(tmp_path / "fresh"))
    fresh.get(again)
    assert {each.key for each in again.lineage()} == set(fresh.cache.keys())
