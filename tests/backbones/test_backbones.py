import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from cgsweep.backbones.architecture import Crop
from cgsweep.backbones.encoder import Encoder
from cgsweep.backbones.resolve import PAPERS, full_name, refetch, resolve
from cgsweep.core.errors import InputError
from tests import tiny
from tests.stages.tasks import log_probabilities, plan

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))


@torch.no_grad()
def features(encoder, *items):
    return encoder(encoder.collate(items))


def reloaded(encoder, folder):
    folder.mkdir()
    encoder.save(folder)
    return Encoder.load(folder)


def pixels(mean, std):
    scaled = (np.asarray(IMAGE) / 255 - mean) / std
    return torch.from_numpy(scaled).permute(2, 0, 1)[None].float()


@pytest.mark.parametrize(
    ("create", "suffix", "size", "example", "width", "tags"),
    [
        (tiny.timm_cnn, "", None, IMAGE, 32, {"image", "batchnorm"}),
        (tiny.timm_cnn, "@layer2", 24, IMAGE, 16, {"image", "batchnorm"}),
        (tiny.open_clip_model, "", None, IMAGE, 32, {"image", "clip"}),
        (tiny.open_clip_model, "", 32, IMAGE, 32, {"image", "clip"}),
        (tiny.hf_image_model, "", None, IMAGE, 32, {"image", "dinov2"}),
        (tiny.hf_image_model, "@mean", 32, IMAGE, 32, {"image", "dinov2"}),
        (tiny.hf_bert, "", None, "a small cat", 32, {"text"}),
        (tiny.hf_bert, "@mean", None, ("a cat", "the dog"), 32, {"text"}),
    ],
)
def test_a_saved_encoder_gives_the_same_output_without_its_source(
    tmp_path, create, suffix, size, example, width, tags
):
    name = create(tmp_path / "source") + suffix
    assert full_name(f"./source{suffix}", tmp_path) == name
    backbone, encoder = resolve(name, size, example)
    assert (backbone.width, set(backbone.tags)) == (width, tags)
    refetch(backbone)  # Raises unless it finds the same digest.
    shutil.rmtree(tmp_path / "source")
    found = features(reloaded(encoder, tmp_path / "saved"), example)
    torch.testing.assert_close(found, features(encoder, example), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "tower",
    [
        {"layers": [1, 1, 1, 1], "width": 8, "head_width": 64},
        {"timm_model_name": "test_resnet", "timm_pool": "avg", "timm_proj": "linear"},
    ],
    ids=["resnet", "timm"],
)
def test_clips_other_image_towers_are_rebuilt_exactly(tmp_path, tower):
    name = tiny.open_clip_model(tmp_path / "clip", vision={"image_size": 32} | tower)
    _, encoder = resolve(name, None, IMAGE)
    assert features(reloaded(encoder, tmp_path / "saved"), IMAGE).equal(features(encoder, IMAGE))


def test_quick_gelu_survives_saving(tmp_path):
    import open_clip

    backbone, encoder = resolve(tiny.open_clip_model(tmp_path / "clip"), None, IMAGE)
    found = features(reloaded(encoder, tmp_path / "saved"), IMAGE)
    config = json.loads((tmp_path / "clip/open_clip_config.json").read_text())["model_cfg"]
    inputs = pixels(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    errors = {}
    for quick in (True, False):
        reference = open_clip.CLIP(**config | {"quick_gelu": quick}).eval()
        reference.load_state_dict(load_file(tmp_path / "clip/open_clip_model.safetensors"))
        errors[quick] = (reference.encode_image(inputs) - found).abs().max()
    assert errors[True] < 1e-5 < 1e-3 < errors[False]
    assert backbone.has_text_tower


@pytest.mark.parametrize(
    ("name", "quick"),
    [
        (PAPERS["clip"].partition(":")[2], True),
        ("ViT-B-16/openai", True),
        ("ViT-B-32/openai", True),
        ("ViT-B-16/laion2b_s34b_b88k", False),
    ],
)
def test_weights_trained_with_quick_gelu_get_it_under_any_name(name, quick):
    from cgsweep.backbones.open_clip_models import _look_up

    assert _look_up(name)[2]["quick_gelu"] is quick


def test_zero_shot_agrees_with_open_clip(context, clip_task):
    import open_clip

    source = clip_task.backbone.name.replace("open_clip:", "local-dir:")
    model, _, transform = open_clip.create_model_and_transforms(source)
    tokenizer = open_clip.get_tokenizer(source)
    images = [transform(clip_task.inputs.read(row)) for row in clip_task.labels.validation.rows]
    with torch.no_grad():
        z = model.eval().encode_image(torch.stack(images), normalize=True)
        texts = [model.encode_text(tokenizer(list(each))) for each in clip_task.class_prompts]
    rows = normalize(normalize(torch.stack(texts), dim=2).mean(1), dim=1)
    found = log_probabilities(context, plan("zero-shot", clip_task))
    torch.testing.assert_close(found, (100 * z @ rows.T).log_softmax(1), atol=1e-3, rtol=0)


def test_a_truncated_network_averages_that_layers_output(tmp_path):
    name = tiny.timm_cnn(tmp_path)
    whole, maps = resolve(name, None, IMAGE)[1].network, []
    whole.layer2.register_forward_hook(lambda layer, inputs, output: maps.append(output))
    whole(pixels(mean=0.5, std=0.5))
    found = features(resolve(f"{name}@layer2", None, IMAGE)[1], IMAGE)
    torch.testing.assert_close(found, maps[0].mean((2, 3)))


def test_sentence_pairs_carry_their_token_types(tmp_path):
    from transformers import BertModel, BertTokenizer

    _, encoder = resolve(tiny.hf_bert(tmp_path), None, ("a cat", "the dog"))
    tokens = BertTokenizer.from_pretrained(tmp_path)("a cat", "the dog", return_tensors="pt")
    assert tokens["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1, 1]]
    expected = BertModel.from_pretrained(tmp_path)(**tokens).pooler_output[0]
    found = features(encoder, ("a cat", "the dog"), ("a big old cat", "the small young dog"))
    torch.testing.assert_close(found[0], expected)


@pytest.mark.parametrize("pooling", ["pooler", "first", "mean"])
def test_padding_changes_nothing_and_long_texts_are_cut(tmp_path, pooling):
    _, encoder = resolve(f"{tiny.hf_bert(tmp_path)}@{pooling}", None, "cat", max_tokens=8)
    together = features(encoder, "a cat", "dog " * 100, "")
    torch.testing.assert_close(together[0], features(encoder, "a cat")[0])
    torch.testing.assert_close(together[1], features(encoder, "dog " * 6)[0])


@pytest.mark.parametrize(("shape", "short_side"), [((64, 128), 32), ((128, 64), 40)])
def test_a_crop_agrees_with_torchvision(shape, short_side):
    from torchvision.transforms.functional import center_crop, resize

    image = IMAGE.resize(shape, Image.Resampling.BICUBIC)
    expected = center_crop(resize(image, short_side, Image.Resampling.BICUBIC), 32)
    found = Crop(size=32, short_side=short_side).apply(image).transpose(1, 2, 0)
    assert np.abs(found.astype(int) - np.asarray(expected)).max() <= 1


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("dino2", "Did you mean 'dinov2'"),
        ("timm:resnett18", "Did you mean 'resnet18'"),
        ("timm:resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("timm:test_resnet@layer9", "Choose from: .*layer2"),
        ("open_clip:ViT-B-16", "Name the weights too"),
        ("open_clip:ViT-B-16/opnai", "Did you mean 'openai'"),
        ("hf:./nowhere", "does not exist"),
        ("hf:cgsweep/absent@max", "Unknown pooling"),
        ("hf:cgsweep/absent", "Cannot download .* pass their folder"),
        ("none", "reads vectors, but the data set holds images"),
    ],
)
def test_a_bad_name_is_explained(tmp_path, typed, message):
    with pytest.raises(InputError, match=message):
        resolve(full_name(typed, tmp_path), None, IMAGE)


def without(part):
    def damage(folder):
        path = folder / "model.safetensors"
        save_file({k: v.clone() for k, v in load_file(path).items() if part not in k}, path)

    return damage


def truncate(folder):
    (path,) = folder.glob("*.safetensors")
    path.write_bytes(path.read_bytes()[:500])


def remove(pattern):
    return lambda folder: [path.unlink() for path in folder.glob(pattern)]


@pytest.mark.parametrize(
    ("create", "damage", "message"),
    [
        (tiny.timm_cnn, truncate, "Cannot load the weights"),
        (tiny.timm_cnn, without("layer1"), "lacks"),
        (tiny.timm_cnn, remove("*.safetensors"), "Cannot load the weights"),
        (tiny.open_clip_model, truncate, "Cannot load the weights"),
        (tiny.open_clip_model, remove("*.safetensors"), "Cannot load the weights"),
        (tiny.hf_bert, without("attention"), "lacks"),
        (tiny.hf_bert, remove("[tv]o*"), "tokenizer's files are missing"),
    ],
)
def test_an_incomplete_folder_never_gives_random_weights(tmp_path, create, damage, message):
    name = create(tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=message):
        resolve(name, None, "cat" if create is tiny.hf_bert else IMAGE)


def test_an_untrained_pooler_is_not_used(tmp_path):
    name = tiny.hf_bert(tmp_path)
    without("pooler")(tmp_path)
    assert resolve(name, None, "cat")[0].architecture.config["pooling"] == "first"
    with pytest.raises(InputError, match="no trained pooler"):
        resolve(f"{name}@pooler", None, "cat")


def test_weights_that_change_during_a_sweep_are_refused(tmp_path):
    backbone, _ = resolve(tiny.timm_cnn(tmp_path), None, IMAGE)
    tiny.timm_cnn(tmp_path, seed=1)
    with pytest.raises(InputError, match="have changed"):
        refetch(backbone)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width", "millions", "tag"),
    [("clip", 512, 86, "clip"), ("dinov2", 768, 86, "dinov2"), ("resnet50", 2048, 24, "batchnorm")],
)
def test_the_papers_architectures_with_random_weights(
    tmp_path, monkeypatch, name, width, millions, tag
):
    import timm

    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, _=False, **rest: create(name, **rest))
    backbone, encoder = resolve(PAPERS[name].replace("/openai", "/random"), None, IMAGE)
    assert (backbone.width, round(backbone.parameters / 1e6)) == (width, millions)
    assert (backbone.architecture.crop.size, backbone.tags) == (224, ("image", tag))
    found = features(reloaded(encoder, tmp_path / "saved"), IMAGE)
    torch.testing.assert_close(found, features(encoder, IMAGE))
