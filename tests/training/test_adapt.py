"""`adapt`: training the top blocks from cached activations, and LoRA."""

import csv
import json
import re
from dataclasses import replace
from itertools import product

import pytest
import torch
from safetensors.torch import load_file, save_file

from cgsweep import InputError
from cgsweep.backbones.architecture import Architecture
from cgsweep.backbones.encoder import WEIGHTS, Encoder
from cgsweep.cache.cache import Cache
from cgsweep.extend import BuildContext, Callback
from cgsweep.training.last_blocks import Cut
from cgsweep.training.padding import encode_by_length
from cgsweep.training.reading import Reader
from tests import tiny
from tests.stages.fixtures import HOLDOUT
from tests.stages.tasks import load, log_probabilities, plan, same, scores, task_of, weights
from tests.test_contract import TUNED, check_export
from tests.training.test_finetune import finish, interrupt
from tests.training.test_hooks import Average

# Adam divides by the gradient's size, and a larger eps keeps it from amplifying rounding errors.
SHORT = {"steps": 4, "batch_size": 16, "lr": 3e-3, "eps": 1e-3, "lp_iterations": 4}
# The names of the top two blocks, and of what follows them.
TOP_TWO = {
    "cnn": r"layer[34]\.",
    "clip": r"resblocks\.[12]\.|ln_post|visual\.proj",
    "dinov2": r"layer\.[12]\.|model\.layernorm",
    "bert": r"layer\.[12]\.|pooler",
}


class OnlyMatching(Callback):
    pattern: str

    def trains(self, name):
        return name.startswith("head") or bool(re.search(self.pattern, name))


@pytest.fixture(scope="module")
def setups(scratch):
    """Data and backbones of three blocks or more. The pairs have from 7 to 29 tokens."""
    with (scratch / "pairs.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["first", "second", "label", "domain"])
        for domain, name, n in product(tiny.DOMAINS, tiny.CLASSES, range(12)):
            writer.writerow([f"{domain} {'a big ' * n}one", f"the {name}", name, domain])
    vit = {"image_size": tiny.SIZE, "patch_size": 8, "layers": 3, "width": 32, "head_width": 16}
    images = {"dataset": tiny.image_folder(scratch / "adapted"), "data": {}}
    pairs = {"dataset": scratch / "pairs.csv", "data": {"text": "first,second"}}
    plain = tiny.hf_bert(scratch / "bert3-plain", layers=3)
    config = scratch / "bert3-plain" / "config.json"
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config.write_text(json.dumps(json.loads(config.read_text()) | rates))
    cnn, file = tiny.timm_cnn(scratch / "cnn4"), scratch / "cnn4" / "model.safetensors"
    # timm starts a residual branch at a gain of 0, which no gradient would pass.
    tensors = {name: each.clone() for name, each in load_file(file).items()}
    for name in filter(re.compile(r"bn\d\.weight").search, tensors):
        tensors[name].fill_(1)
    save_file(tensors, file)
    return {
        "cnn": images | {"backbone": cnn},
        "clip": images | {"backbone": tiny.open_clip_model(scratch / "clip3", vision=vit)},
        "dinov2": images | {"backbone": tiny.hf_image_model(scratch / "dinov2-3", layers=3)},
        "bert": pairs | {"backbone": plain},
        "dropout": pairs | {"backbone": tiny.hf_bert(scratch / "bert3", layers=3)},
    }


@pytest.fixture(scope="module")
def tasks(setups, scratch):
    return {
        name: task_of(load(each["dataset"], scratch, HOLDOUT, **each["data"]), each["backbone"])
        for name, each in setups.items()
    }


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return BuildContext(Cache(tmp_path_factory.mktemp("shared")))


def moved(context, stage):
    """The change in each of the encoder's tensors that differs from the pretrained one."""
    before = stage.features.pretrained.load(context).state_dict()
    after = stage.encoder(context).state_dict()
    assert before.keys() == after.keys()
    return {
        name: after[name] - before[name] for name in after if not after[name].equal(before[name])
    }


def forbid_inputs(monkeypatch):
    """Only the single row that traces the encoder may be read."""
    collate = Reader._collate

    def one_row(reader, rows):
        assert len(rows) == 1
        return collate(reader, rows)

    monkeypatch.setattr(Reader, "_collate", one_row)


@pytest.mark.parametrize("family", TOP_TWO)
def test_cached_top_blocks_train_as_they_do_in_the_whole_network(
    shared, tasks, family, monkeypatch
):
    monkeypatch.setattr("cgsweep.backbones.hf_models.TEXT_DROPOUT", 0.0)
    whole = plan("ft", tasks[family], **SHORT).but(
        callbacks=[OnlyMatching(pattern=TOP_TWO[family])]
    )
    cached = plan("ft", tasks[family], adapt="last:2", **SHORT)
    expected, answers = moved(shared, whole), log_probabilities(shared, whole)
    shared.get(cached.activations)
    forbid_inputs(monkeypatch)
    found = moved(shared, cached)
    assert max(change.abs().max() for change in expected.values()) > 1e-3
    assert all(re.search(TOP_TWO[family], name) for name in found)
    for name in expected.keys() | found.keys():
        assert torch.as_tensor(found.get(name, 0) - expected.get(name, 0)).abs().max() < 1e-5, name
    torch.testing.assert_close(log_probabilities(shared, cached), answers, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("family", "method", "params"), [("dropout", "mixup", {}), ("cnn", "ft", {"batchnorm": "live"})]
)
def test_activations_that_do_not_fit_change_nothing(
    shared, context, tasks, monkeypatch, family, method, params
):
    stage = plan(method, tasks[family], adapt="last:2", **SHORT, **params)
    monkeypatch.setattr("cgsweep.stages.activations.MAX_ACTIVATION_BYTES", 1000)
    uncached = weights(context, stage)
    assert not context.get(stage.activations).result["stored"]
    monkeypatch.setattr("cgsweep.stages.activations.MAX_ACTIVATION_BYTES", 10**9)
    shared.get(stage.activations)
    forbid_inputs(monkeypatch)
    torch.testing.assert_close(weights(shared, stage), uncached, atol=1e-5, rtol=0)
    statistics = [name for name in moved(shared, stage) if name.endswith("running_mean")]
    assert bool(statistics) == (family == "cnn")
    assert all(re.search(TOP_TWO["cnn"], name) for name in statistics)


def test_a_cut_that_more_than_the_activations_cross_is_noticed():
    from transformers import T5Config, T5EncoderModel

    from cgsweep.backbones.hf_models import PooledModel

    config = T5Config(vocab_size=9, d_model=8, d_ff=8, d_kv=4, num_layers=2, num_heads=2)
    network = PooledModel(tiny._seeded(0, lambda: T5EncoderModel(config)), "mean")
    encoder = Encoder(Architecture(family="hf", modality="text"), network)
    batch = torch.tensor([[[1, 2, 3, 4], [1] * 4, [0] * 4], [[5, 6, 0, 0], [1, 1, 0, 0], [0] * 4]])
    # The first block computes the position bias of all blocks.
    assert [Cut(encoder, count, batch[:1]).is_complete(batch) for count in (1, 2)] == [False, True]


def test_texts_are_encoded_in_groups_of_like_length():
    lengths, shapes = torch.tensor([100, 5, 98, 4, 6]), []
    mask = (torch.arange(100) < lengths[:, None]).long()

    def count(group):
        shapes.append(tuple(group.shape))
        return group.sum(1)

    assert encode_by_length(count, mask, mask, token_axis=1).equal(lengths)
    assert shapes == [(3, 6), (2, 100)]


def test_all_settings_seeds_and_labels_share_the_activations(tasks):
    task = tasks["cnn"]
    fold = replace(task, labels=replace(task.labels, train=task.labels.validation))
    stages = [
        plan("ft", task, adapt="last:2"),
        plan("cfa", fold, seed=1, adapt="last:2", lr=0.1, batchnorm="live"),
        plan("ft", task, adapt="last:1"),
    ]
    first, second, other = (stage.activations.key for stage in stages)
    assert first == second != other


@pytest.mark.parametrize("family", TOP_TWO)
def test_merged_lora_equals_the_adapted_model(shared, tasks, family):
    stage = plan("ft", tasks[family], adapt="lora", lora_rank=2, **SHORT)
    encoder = stage.start.encoder(shared)
    batch, names = stage.reader(shared, encoder).read(range(8)), set(encoder.state_dict())
    pretrained = encoder(batch)
    with stage.trainable(shared, stage.start.head(shared), encoder), torch.no_grad():
        torch.testing.assert_close(encoder(batch), pretrained)
        generator = torch.Generator().manual_seed(0)
        for parameter in filter(lambda each: each.requires_grad, encoder.parameters()):
            parameter.add_(0.05 * torch.randn(parameter.shape, generator=generator))
        adapted = encoder(batch)
    assert set(encoder.state_dict()) == names
    assert (adapted - pretrained).norm() > 0.05 * pretrained.norm()
    assert (encoder(batch) - adapted).norm() < 1e-5 * adapted.norm()

    changes = moved(shared, stage)
    assert len(changes) == tasks[family].backbone.lora_layers
    for change in changes.values():
        assert torch.linalg.matrix_rank(change.flatten(1), atol=1e-6) <= 2


@pytest.mark.parametrize("adapt", ["last:1", "lora"])
@pytest.mark.parametrize("method", TUNED)
def test_every_method_adapts_and_blends(shared, tasks, method, adapt):
    own = {"train_encoder": True} if method == "auto" else {}
    task, params = tasks["cnn"], SHORT | own | {"steps": 1, "wise_alpha": 0.5, "adapt": adapt}
    stage = plan(method, task, **params)
    changed = moved(shared, stage)
    pattern = r"layer4\." if adapt == "last:1" else r"layer\d\..*(conv\d|downsample\.\d)\.weight"
    assert changed and all(re.search(pattern, name) for name in changed)
    predicted, _ = stage.predict(shared, task.labels.validation.rows)
    assert scores(shared, stage) == task.labels.score(predicted)


@pytest.mark.parametrize(
    ("family", "method", "params"),
    [
        ("cnn", "crm", {"adapt": "last:2", "batchnorm": "live", "checkpoint": "best"}),
        ("dropout", "mixup", {"adapt": "last:1", "micro_batch": 6}),
        ("clip", "ft", {"adapt": "lora", "augmentation": "crop", "checkpoint": "best"}),
        ("dropout", "cfa", {"adapt": "lora"}),
    ],
)
def test_a_resume_is_exact(shared, tmp_path, tasks, family, method, params):
    stage = plan(method, tasks[family], **SHORT, validate_every=2, **params)
    stage, cache = stage.but(callbacks=[*stage.callbacks, Average()]), Cache(tmp_path / "broken")
    interrupt(cache, stage, after=3)
    torch.manual_seed(99)
    resumed, trained, _ = finish(cache, stage)
    assert trained == [3, 4]
    assert resumed.get(stage).result == shared.get(stage).result
    assert same(weights(resumed, stage), weights(shared, stage))


@pytest.mark.parametrize(("family", "adapt"), [("dropout", "last:1"), ("clip", "lora")])
def test_an_export_has_plain_weights_and_gives_the_validation_scores(
    workspace, shared, setups, tasks, tmp_path, family, adapt
):
    spec = setups[family] | {"method": "ft", "holdout": HOLDOUT, "executor": "inline"}
    spec |= {"trials": 1, "seeds": 0, "blend": False, "set": SHORT | {"adapt": adapt}}
    assert workspace.preview(spec).estimate.trial_seconds > 0
    sweep = workspace.launch(spec).id
    # Any two perfect models would score alike.
    assert workspace.best(sweep).model.metrics["val/accuracy"] < 1
    check_export(workspace, sweep, tmp_path / "model")
    exported = load_file(tmp_path / "model" / WEIGHTS)
    pretrained = tasks[family].features.pretrained.load(shared).state_dict()
    assert exported.keys() == pretrained.keys() and not same(exported, pretrained)


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        ("ft", {"set": {"adapt": "last:5"}}, "only 4 blocks. Use adapt=last:4, or adapt=full"),
        ("auto", {"set": {"adapt": "last:5"}}, "only 4 blocks"),
        ("cfa", {"space": {"adapt": {"choices": ["full", "last:9", "lora"]}}}, "only 4 blocks"),
        *(
            ("ft", {"set": {"adapt": value}}, "should be full, lora or last:N")
            for value in ("last:0", "last", "last:-1", "last:1.5", "LoRA", 2)
        ),
    ],
)
def test_a_bad_value_is_refused_before_any_trial(workspace, setups, method, given, message):
    with pytest.raises(InputError, match=message):
        workspace.launch(setups["cnn"] | {"method": method, "executor": "inline"} | given)
    assert not workspace.sweeps()
