"""--weights FILE, and an exported model as the backbone."""

import argparse
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from cgsweep import InputError
from cgsweep.backbones.resolve import full_name, resolve
from tests import tiny

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (16, 16, 3), np.uint8))
FAMILIES = {
    "timm": (tiny.timm_cnn, IMAGE),
    "open_clip": (tiny.open_clip_model, IMAGE),
    "hf image": (tiny.hf_image_model, IMAGE),
    "hf text": (tiny.hf_bert, "a big cat"),
}


class Trained:
    """A folder with only a configuration, and the weights of a model of that architecture."""

    def __init__(self, folder: Path, family: str):
        write, self.example = FAMILIES[family]
        self.folder, self.whole = folder, write(folder / "whole", seed=1)
        (file,) = (folder / "whole").glob("*.safetensors")
        self.tensors = load_file(file)
        shutil.copytree(folder / "whole", folder / "bare", ignore=lambda *_: [file.name])
        self.bare = f"{self.whole.partition(':')[0]}:{folder / 'bare'}"

    def load(self, saved, suffix="", size=None):
        torch.save(saved, self.folder / "mine.pt")
        file = self.folder / "mine.pt"
        return resolve(self.bare + suffix, size, self.example, weights_file=file)[0]

    def expected(self, suffix="", size=None):
        return resolve(self.whole + suffix, size, self.example)[0]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {family: Trained(tmp_path_factory.mktemp("trained"), family) for family in FAMILIES}


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_usual_wrapping_gives_the_same_weights_and_key(models, family, tmp_path):
    model = models[family]
    wanted, tensors = model.expected().key_fields(), model.tensors
    for saved in (
        tensors,
        {"epoch": 3, "args": argparse.Namespace(lr=1), "state_dict": prefixed("module.", tensors)},
        {"model": prefixed("_orig_mod.backbone.", tensors), "optimizer": {"state": {}}},
    ):
        assert model.load(saved).key_fields() == wanted
    save_file(tensors, file := tmp_path / "mine.safetensors")
    assert resolve(model.bare, None, model.example, weights_file=file)[0].key_fields() == wanted


@pytest.mark.parametrize("family", FAMILIES)
def test_missing_extra_and_misshapen_tensors_are_named(models, family):
    model = models[family]
    norms = [name for name in sorted(model.tensors) if re.search(r"(?i)(bn|ln_|norm).*bias", name)]
    gone, bent = norms[0], norms[-1]
    tensors = model.tensors | {bent: torch.zeros(3, 5), "adapter.down": torch.zeros(2)}
    del tensors[gone]
    with pytest.raises(InputError) as refused:
        model.load(tensors)
    for part in (f"missing: {gone}", "in the encoder: adapter.down", f"{bent} (is [3, 5], needs"):
        assert part in str(refused.value)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_head_is_named_in_a_note(models, family):
    model = models[family]
    saved = prefixed("module.trunk.", model.tensors) | {"module.classifier.weight": torch.ones(4)}
    backbone = model.load(saved)
    assert backbone.weights == model.expected().weights
    assert "module.classifier.weight" in backbone.notes[0]


def test_a_truncated_network_takes_the_whole_networks_weights(models):
    model = models["timm"]
    assert model.load(model.tensors, "@layer2").weights == model.expected("@layer2").weights


def test_an_image_tower_alone_has_no_zero_shot_head(models):
    model = models["open_clip"]
    visual = {name: each for name, each in model.tensors.items() if name.startswith("visual.")}
    torch.save(visual, file := model.folder / "visual.pt")
    backbone, encoder = resolve(model.bare, 24, IMAGE, weights_file=file)
    expected = resolve(model.whole, 24, IMAGE)[1]
    batch = encoder.collate([IMAGE])
    assert encoder(batch).equal(expected(batch))
    assert not backbone.has_text_tower and "no text tower" in backbone.notes[0]


def test_a_named_vit_needs_no_hub_and_fits_another_image_size(tmp_path):
    import timm

    trained = timm.create_model("test_vit", img_size=32, num_classes=4).eval()
    torch.save(trained.state_dict(), file := tmp_path / "vit.pt")
    _, encoder = resolve("timm:test_vit", 64, IMAGE, weights_file=file)
    trained.set_input_size(img_size=(64, 64))
    trained.reset_classifier(0)
    batch = encoder.collate([IMAGE])
    assert torch.allclose(encoder(batch), trained((batch - encoder.mean) / encoder.std), atol=1e-5)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_bad_file_gets_one_error_and_runs_no_code(models, tmp_path):
    model = models["timm"]
    for saved, message in (
        ({"model": Payload(tmp_path / "ran")}, "Python objects besides tensors"),
        ([torch.zeros(1)], "no named tensors"),
        ({"student": model.tensors, "teacher": model.tensors}, "student and teacher"),
        (model.tensors | {"bn1.bias": torch.tensor([torch.nan])}, "bn1.bias in .* holds NaN"),
        (prefixed("q.", model.tensors) | prefixed("k.", model.tensors), "in the encoder: k.bn1"),
    ):
        with pytest.raises(InputError, match=message):
            model.load(saved)
    assert not (tmp_path / "ran").exists()
    (tmp_path / "cut.safetensors").write_bytes(b"cut short")
    for name, message in (("cut.safetensors", "is damaged"), ("absent.pt", "no file of weights")):
        with pytest.raises(InputError, match=message):
            resolve(model.bare, None, IMAGE, weights_file=tmp_path / name)
    with pytest.raises(InputError, match=r"--weights mine\.pt"):
        full_name("mine.pt", tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_encoder_is_a_backbone(models, family, tmp_path):
    model = models[family]
    original, encoder = resolve(model.whole, None, model.example, resize=1.25)
    (tmp_path / "export").mkdir()
    encoder.save(tmp_path / "export")
    backbone, again = resolve(full_name("export", tmp_path), None, model.example)
    assert backbone.architecture == original.architecture
    torch.testing.assert_close(again.state_dict(), encoder.state_dict(), rtol=0, atol=0)
    # Some CPUs round a product otherwise when its weights are mapped at an unaligned address.
    torch.testing.assert_close(*(each(each.collate([model.example])) for each in (again, encoder)))


def test_a_sweep_goes_on_from_an_export_and_after_its_weights_have_gone(
    workspace, models, tmp_path
):
    model, file = models["open_clip"], tmp_path / "mine.safetensors"
    save_file(model.tensors | {"head.weight": torch.ones(2)}, file)
    common = {
        "method": "lp-ft",
        "dataset": tiny.image_folder(tmp_path / "images", count=5),
        "set": {"lp_iterations": 5, "steps": 2},
        "trials": 1,
        "seeds": 0,
        "screen": False,
        "blend": False,
        "executor": "inline",
    }
    with pytest.MonkeyPatch.context() as patch:  # The launch ends before any trial has run.
        patch.setattr("cgsweep.sweep.driver.Driver.run", lambda self: None)
        stopped = workspace.launch(common | {"backbone": model.bare, "weights": file})
    assert stopped.state == "interrupted" and any("head.weight" in x for x in stopped.notes)
    file.unlink()
    assert workspace.resume(stopped.id).state == "finished"

    workspace.export(stopped.id, tmp_path / "first")
    second = workspace.launch(common | {"backbone": tmp_path / "first", "frozen": True})
    workspace.export(second.id, tmp_path / "second")
    first, then = (load_file(tmp_path / x / "encoder.safetensors") for x in ("first", "second"))
    assert first.keys() == then.keys() and all(first[name].equal(then[name]) for name in first)
    assert not first["network.visual.proj"].equal(model.tensors["visual.proj"])
