"""CLIP models: `open_clip:NAME/TAG`, `open_clip:hf-hub:REPOSITORY` or `open_clip:FOLDER`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import hf_hub_download
from open_clip.model import resize_pos_embed
from torch import Tensor, nn
from torch.nn.functional import normalize

from cgsweep.backbones.architecture import Architecture, Crop
from cgsweep.backbones.encoder import LoadedModel
from cgsweep.backbones.weights import Weights
from cgsweep.core.errors import InputError, unknown

CONFIG = "open_clip_config.json"
RANDOM = "random"
# open_clip builds an image tower only as part of a whole model, so `rebuild` adds this stub.
_STUB_TEXT_TOWER = {"context_length": 1, "vocab_size": 1, "width": 1, "heads": 1, "layers": 1}
_TEXT_TOWER = re.compile(r"(^|\.)(text|token_embedding)\.")


class ImageTower(nn.Module):
    def __init__(self, visual: nn.Module):
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        output = self.visual(images)
        return output[0] if isinstance(output, tuple) else output  # CoCa also returns tokens.


def fetch(name: str, image_size: int | None, weights: Weights | None) -> LoadedModel:
    source, tag, config = _look_up(name, needs_tag=weights is None)
    quick_gelu = config["quick_gelu"]
    options = {
        "force_quick_gelu": quick_gelu,
        "force_image_size": image_size,
        "force_patch_dropout": 0.0,
    }
    if weights:
        whole = _create_untrained(source, tag, options)
        has_text_tower = _load_towers(whole, weights)
    else:
        required = not name.endswith(f"/{RANDOM}")
        whole = open_clip.create_model(source, tag, require_pretrained=required, **options)
        has_text_tower = True
    whole.eval()
    preprocess = open_clip.get_model_preprocess_cfg(whole)
    size = preprocess["size"] if isinstance(preprocess["size"], int) else preprocess["size"][0]
    vision = config["vision_cfg"] | {"image_size": size, "patch_dropout": 0.0}
    if "timm_model_name" in vision:
        vision["timm_model_pretrained"] = False
    architecture = Architecture(
        family="open_clip",
        modality="image",
        config={"embed_dim": config["embed_dim"], "vision_cfg": vision, "quick_gelu": quick_gelu},
        crop=Crop(size=size, short_side=size, squash=preprocess["resize_mode"] == "squash"),
        mean=preprocess["mean"],
        std=preprocess["std"],
    )
    return LoadedModel(
        architecture, ImageTower(whole.visual), whole=whole if has_text_tower else None
    )


def rebuild(config: dict[str, Any]) -> nn.Module:
    return ImageTower(open_clip.CLIP(**config, text_cfg=_STUB_TEXT_TOWER).visual)


@torch.no_grad()
def embed_prompts(
    name: str, whole: Any, prompts: Sequence[Sequence[str]], device: torch.device
) -> Tensor:
    """Return the zero-shot head: a row is the normalised mean of one class's prompt embeddings."""
    tokenizer = open_clip.get_tokenizer(_look_up(name, needs_tag=False)[0])
    whole.to(device)
    rows = [
        whole.encode_text(tokenizer(list(texts)).to(device), normalize=True).mean(0)
        for texts in prompts
    ]
    return normalize(torch.stack(rows).float(), dim=1).cpu()


def _create_untrained(source: str, tag: str | None, options: dict[str, Any]) -> Any:
    """Build a model with its tag's preprocessing. Given the tag, open_clip would download it."""
    if source.startswith("hf-hub:"):
        source = f"local-dir:{Path(hf_hub_download(source.partition(':')[2], CONFIG)).parent}"
    preprocess = open_clip.get_pretrained_cfg(source, tag) if tag else {}
    return open_clip.create_model(
        source,
        load_weights=False,
        pretrained_text=False,
        force_preprocess_cfg=preprocess,
        **options,
    )


def _load_towers(whole: Any, weights: Weights) -> bool:
    """Load a whole model or only its image tower, and return whether there is a text tower."""
    if any(_TEXT_TOWER.search(name) for name in weights.tensors):
        weights.strip_prefix(whole.state_dict())
        resize_pos_embed(weights.tensors, whole)
        weights.load_into(whole)
        return True
    weights.strip_prefix(whole.visual.state_dict())
    weights.tensors = {f"visual.{name}": tensor for name, tensor in weights.tensors.items()}
    resize_pos_embed(weights.tensors, whole)
    weights.load_into(whole.visual)
    weights.notes.append(f"{weights.path.name} has no text tower, so there is no zero-shot head.")
    return False


def _look_up(name: str, needs_tag: bool = True) -> tuple[str, str | None, dict[str, Any]]:
    """Return the model's name and tag as open_clip expects them, and its configuration."""
    if Path(name).is_absolute():
        return f"local-dir:{name}", None, _read_config(Path(name) / CONFIG)
    if name.startswith("hf-hub:"):
        return name, None, _read_config(Path(hf_hub_download(name.partition(":")[2], CONFIG)))

    model, _, tag = name.partition("/")
    if model not in open_clip.list_models():
        raise InputError(unknown("open_clip model", model, open_clip.list_models()))
    tags = open_clip.list_pretrained_tags_by_model(model)
    tag = tag or ("" if needs_tag else RANDOM)
    if not tag:
        raise InputError(
            f"Name the weights too, as open_clip:{model}/TAG. Tags: {', '.join([*tags, RANDOM])}."
        )
    if tag not in (*tags, RANDOM) and not Path(tag).is_file():
        raise InputError(unknown(f"tag of {model}", tag, [*tags, RANDOM]))
    config = open_clip.get_model_config(model)
    # Given OpenAI's weights under a plain name, open_clip builds GELU and only warns.
    trained_with = open_clip.get_pretrained_cfg(model, tag).get("quick_gelu", False)
    config["quick_gelu"] = config.get("quick_gelu", False) or trained_with
    return model, None if tag == RANDOM else tag, config


def _read_config(path: Path) -> dict[str, Any]:
    return {"quick_gelu": False} | json.loads(path.read_text())["model_cfg"]
