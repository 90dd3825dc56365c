import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from cgsweep import InputError
from cgsweep.cache.cache import Cache
from cgsweep.stages.average import HeadAverage
from cgsweep.stages.calibrate import Temperature, calibrated
from cgsweep.stages.screen import Screen
from cgsweep.stages.stage import BuildContext
from tests.stages.tasks import load, log_probabilities, plan, space_of, task_of

RAW = {"normalize_features": False}


@pytest.fixture
def task(vector_task):
    return vector_task


def features(context, task, rows):
    return torch.cat(list(task.features.stream(context)(rows.rows))).double().numpy()


@pytest.mark.parametrize("penalty", [1e-3, 1.0])
def test_the_solved_probe_is_scikit_learns(context, task, penalty):
    train, validation = (
        features(context, task, x) for x in (task.labels.train, task.labels.validation)
    )
    peer = LogisticRegression(C=1 / (penalty * len(train)), tol=1e-8, max_iter=5000)
    peer.fit(train / train.std(0), task.labels.train.labels)
    found = log_probabilities(context, plan("erm", task, lp_l2=penalty, **RAW)).exp()
    assert found.numpy() == pytest.approx(peer.predict_proba(validation / train.std(0)), abs=0.03)


@pytest.mark.parametrize("method", ["crm", "lc"])
def test_a_pack_of_penalties_gives_what_each_gives_alone(context, task, tmp_path, method):
    probes = [plan(method, task, lp_l2=penalty) for penalty in (0.01, 0.1, 1)]
    context.get(Screen(probes=probes))
    alone = BuildContext(Cache(tmp_path / "alone"))
    for probe in probes:
        packed, single = (log_probabilities(each, probe).exp() for each in (context, alone))
        assert packed.numpy() == pytest.approx(single.numpy(), abs=0.01)


@pytest.mark.parametrize(
    ("method", "params"), [("crm", {"lp_l2": 1e-4}), ("additive-gaussian", {"shrinkage": 0.01})]
)
def test_both_additive_heads_find_the_bayes_posterior(context, tmp_path, method, params):
    """Unit Gaussians at the corners of a square, one of which has no training rows."""
    rng = np.random.default_rng(0)
    domains, labels = np.divmod(np.arange(16_000) % 4, 2)
    vectors = 2.0 * np.stack([labels, domains], axis=1) + 1 + rng.normal(size=(16_000, 2))
    np.save(tmp_path / "x.npy", vectors)
    lines = (f"{label},{domain}\n" for label, domain in zip(labels, domains, strict=True))
    (tmp_path / "x.csv").write_text("label,domain\n" + "".join(lines))
    data = load(tmp_path / "x.csv", tmp_path, ("1:1",), embedding_file=str(tmp_path / "x.npy"))
    model = plan(method, task_of(data), **params, **RAW)
    bayes = 1 / (1 + np.exp(-2 * (vectors[model.labels.validation.rows, 0] - 2)))
    assert np.abs(log_probabilities(context, model)[:, 1].exp().numpy() - bayes).mean() < 0.02

    assert context.get(Temperature(models=[model])).result["temperature"] == pytest.approx(
        1, abs=0.1
    )
    timid = calibrated(model, 4.0)
    found = context.get(Temperature(models=[timid])).result["temperature"]
    assert found == pytest.approx(0.25, rel=0.1)


def test_a_parameter_of_the_trained_probe_brings_it_back(task):
    assert "lp_l2" in space_of("crm", task)[0].searched
    space, notes = space_of("crm", task, set={"sampling": "group"})
    assert "lp_l2" not in space.dimensions and "lp_iterations" in space.searched and not notes
    with pytest.raises(InputError, match="lp_l2 needs a plain cross-entropy"):
        plan("group-dro", task, lp_l2=0.1)


def test_an_average_of_a_head_with_itself_is_that_head_at_its_temperature(context, task):
    linear, energy = plan("lp", task, lp_l2=3), plan("crm", task, lp_l2=0.1)
    temperature = Temperature(models=[linear])
    common = {"features": task.features, "labels": task.labels}
    twice = HeadAverage(members=[linear] * 2, temperatures=[temperature] * 2, **common)
    expected = calibrated(linear, context.get(temperature).result["temperature"])
    assert expected is not linear
    torch.testing.assert_close(*(log_probabilities(context, x) for x in (twice, expected)))

    # A linear head adds to the class's logit in every domain.
    mixed = HeadAverage(members=[linear, energy], temperatures=[temperature] * 2, **common)
    halved = HeadAverage(members=[energy], temperatures=[temperature], **common).head(context)
    for each in (halved.class_weight, halved.attribute_weight, halved.group_offset):
        each.detach().div_(2)
    z = torch.cat(list(task.features.stream(context)(task.labels.validation.rows)))
    total = halved.log_probabilities(z) + log_probabilities(context, expected) / 2
    torch.testing.assert_close(
        log_probabilities(context, mixed), total.log_softmax(1).detach(), atol=1e-3, rtol=0
    )
