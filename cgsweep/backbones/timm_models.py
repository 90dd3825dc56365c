"""timm's models: `timm:NAME[@LAYER]`, where NAME may also be a folder."""

import json
import math
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

from cgsweep.backbones.architecture import Architecture, Crop
from cgsweep.backbones.blank import BlankWeights
from cgsweep.backbones.encoder import LoadedModel, split_suffix
from cgsweep.backbones.weights import Weights
from cgsweep.core.errors import InputError, unknown

# DINOv2's checkpoints declare 518 px, but the CFA paper runs them at 224.
DINOV2_SIZE = 224


class TruncatedNetwork(nn.Module):
    """Runs a network up to one layer, and averages that layer's output over positions."""

    def __init__(self, layers: nn.Module):
        super().__init__()
        self.layers = layers

    def forward(self, images: Tensor) -> Tensor:
        (maps,) = self.layers(images)
        channels_last = getattr(self.layers, "output_fmt", None) == "NHWC"
        return maps.mean((1, 2) if channels_last else (2, 3))


def fetch(name: str, image_size: int | None, weights: Weights | None) -> LoadedModel:
    source, layer = split_suffix(name)
    source, model, arguments, pretrained = _look_up(source, needs_weights=weights is None)
    size = image_size or (DINOV2_SIZE if "dinov2" in model else pretrained["input_size"][-1])
    if pretrained.get("fixed_input_size"):
        arguments = {**arguments, "img_size": size}
    index = _layer_index(model, arguments, layer) if layer else None
    config: dict[str, Any] = {"model": model, "arguments": arguments, "layer": index}
    architecture = Architecture(
        family="timm",
        modality="image",
        config=config,
        crop=Crop(size=size, short_side=size),
        mean=pretrained["mean"],
        std=pretrained["std"],
    )
    if weights:
        return LoadedModel(architecture, _with_weights(config, weights))
    network = _create(source, config, pretrained=True)
    if "/" in source:
        _check_complete(network, source, config)
    return LoadedModel(architecture, network)


def rebuild(config: dict[str, Any]) -> nn.Module:
    return _create(config["model"], config, pretrained=False)


def _create(source: str, config: dict[str, Any], pretrained: bool) -> nn.Module:
    if config["layer"] is None:
        return timm.create_model(source, pretrained, **{**config["arguments"], "num_classes": 0})
    cut = {"features_only": True, "out_indices": (config["layer"],)}
    return TruncatedNetwork(timm.create_model(source, pretrained, **config["arguments"], **cut))


def _with_weights(config: dict[str, Any], weights: Weights) -> nn.Module:
    whole = rebuild(config | {"layer": None})
    weights.strip_prefix(whole.state_dict())
    _resize_positions(weights.tensors, whole)
    weights.load_into(whole)
    if config["layer"] is None:
        return whole
    # timm renames layers when it cuts a network, so it has to move the weights itself.
    overlay = {"pretrained_cfg_overlay": {"state_dict": whole.state_dict()}}
    config = config | {"arguments": config["arguments"] | overlay}
    network = _create(config["model"], config, pretrained=True)
    _check_complete(network, config["model"], config)
    return network


def _resize_positions(tensors: dict[str, Tensor], network: Any) -> None:
    """Fit a ViT's position table to the image size, as timm does for its own weights."""
    given, own = tensors.get("pos_embed"), getattr(network, "pos_embed", None)
    grid = getattr(getattr(network, "patch_embed", None), "grid_size", None)
    if given is None or own is None or grid is None or not given.ndim == own.ndim == 3:
        return
    extra_tokens = own.shape[1] - math.prod(grid)
    patches = given.shape[1] - extra_tokens
    if patches > 0 and math.isqrt(patches) ** 2 == patches:
        tensors["pos_embed"] = resample_abs_pos_embed(given, grid, num_prefix_tokens=extra_tokens)


def _check_complete(network: nn.Module, source: str, config: dict[str, Any]) -> None:
    """Load the weights again and compare, since timm silently leaves missing ones random."""
    again = _create(source, config, pretrained=True).state_dict()
    if missing := [k for k, v in network.state_dict().items() if not v.equal(again[k])]:
        raise InputError(
            f"The checkpoint {source.split(':', 1)[-1]} lacks some of its weights, such as "
            f"{missing[0]}. Choose a complete one."
        )


def _look_up(source: str, needs_weights: bool) -> tuple[str, str, dict[str, Any], dict[str, Any]]:
    """Return the name to give timm, the architecture, its arguments and its `pretrained_cfg`."""
    if "/" in source:
        if Path(source).is_absolute():
            path, source = Path(source) / "config.json", f"local-dir:{source}"
        else:
            repository = source.removeprefix("hf-hub:").removeprefix("hf_hub:")
            path, source = Path(hf_hub_download(repository, "config.json")), f"hf-hub:{repository}"
        saved = json.loads(path.read_text())
        model = saved["architecture"]
        pretrained = timm.get_pretrained_cfg(model).to_dict() | saved.get("pretrained_cfg", saved)
        return source, model, saved.get("model_args", {}), pretrained

    model = source.partition(".")[0]
    if not timm.is_model(model):
        raise InputError(unknown("timm model", model, timm.list_models()))
    weights = [each for each in timm.list_pretrained(f"{model}.*") if each.startswith(f"{model}.")]
    unpublished = needs_weights and not timm.is_model_pretrained(model)
    if unpublished or (source != model and source not in weights):
        raise InputError(unknown("set of timm weights", source, weights))
    return source, model, {}, timm.get_pretrained_cfg(source).to_dict()


def _layer_index(model: str, arguments: dict[str, Any], layer: str) -> int:
    with torch.random.fork_rng(devices=[]), BlankWeights():
        whole = timm.create_model(model, features_only=True, **arguments)
    layers = [entry["module"] for entry in whole.feature_info.info]
    if layer not in layers:
        raise InputError(unknown(f"layer of {model}", layer, layers))
    return layers.index(layer)
