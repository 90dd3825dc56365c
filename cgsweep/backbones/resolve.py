"""Finds, loads and identifies the pretrained weights that a user named."""

import hashlib
import json
import logging
import threading
import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub import constants as hub
from PIL import Image
from torch.nn.modules.batchnorm import _BatchNorm

from cgsweep.backbones.architecture import Backbone
from cgsweep.backbones.blocks import lora_targets, recording_blocks
from cgsweep.backbones.encoder import ARCHITECTURE, Encoder, LoadedModel, family_module
from cgsweep.backbones.weights import Weights
from cgsweep.core.errors import InputError, describe, nearest
from cgsweep.core.settings import absolute

PAPERS = {
    "clip": "open_clip:ViT-B-16-quickgelu/openai",
    "dinov2": "timm:vit_base_patch14_dinov2.lvd142m",
    "resnet50": "timm:resnet50.tv_in1k",
    "bert": "hf:google-bert/bert-base-uncased",
}
NONE = "none:"
_HUB_TIMEOUT_SECONDS = 5
# Fetching changes process-wide settings, and the service launches from several threads.
_FETCHING = threading.Lock()


def full_name(typed: str, base: Path) -> str:
    """Return FAMILY:NAME for what the user typed, with any folder made absolute."""
    family, colon, name = PAPERS.get(typed, typed).partition(":")
    if typed == "none":
        return NONE
    if colon and family in ("timm", "open_clip", "hf", "export") and name:
        name = name.removeprefix("local-dir:")
        folder = _folder(name, base)
        if folder is None and (name.startswith(("/", ".", "~")) or family == "export"):
            raise InputError(f"The backbone's folder {absolute(name, base)} does not exist.")
        return f"{family}:{absolute(name, base) if folder else name}"
    if folder := _folder(typed, base):
        return f"{_family_of(folder)}:{absolute(typed, base)}"
    if typed.endswith((".safetensors", ".pt", ".pth", ".ckpt", ".bin")):
        raise InputError(
            f"A file of weights goes in --weights, with its architecture as the backbone: "
            f"--backbone timm:resnet50 --weights {typed}"
        )
    guess = nearest(typed, PAPERS)
    raise InputError(
        f"Unknown backbone {typed!r}.{f' Did you mean {guess!r}?' if guess else ''} Use "
        f"{', '.join(PAPERS)}, open_clip:NAME/TAG, timm:NAME[@LAYER], hf:NAME, or a folder "
        "with weights or an exported model."
    )


def fetch(name: str, image_size: int | None, weights_file: Path | None = None) -> LoadedModel:
    """Load a pretrained model. The network is used only for files that are not on this machine."""
    family, _, source = name.partition(":")
    module = family_module(family)

    def load() -> LoadedModel:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # Random layers must not change the digest.
            weights = Weights.read(weights_file) if weights_file else None
            fetched = module.fetch(source, image_size, weights)
        return replace(fetched, notes=tuple(weights.notes)) if weights else fetched

    with _FETCHING, warnings.catch_warnings(action="ignore"), ExitStack() as restore:
        always_offline = hub.HF_HUB_OFFLINE
        restore.callback(setattr, hub, "HF_HUB_OFFLINE", always_offline)
        # The libraries would log at length a failure that is reported here in one line.
        for logger in map(logging.getLogger, ("timm", "open_clip", "huggingface_hub")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            hub.HF_HUB_OFFLINE = True
            return load()
        except InputError:
            raise
        except Exception as error:
            if Path(source).is_absolute():
                message = f"Cannot load the weights in {source}: {describe(error)}"
                raise InputError(message) from error
        try:
            hub.HF_HUB_OFFLINE = always_offline
            _ping_hub()
            return load()
        except InputError:
            raise
        except Exception as error:
            raise _download_error(name, error) from error


def resolve(
    name: str,
    image_size: int | None,
    example: Any,
    resize: float = 1.0,
    max_tokens: int = 256,
    weights_file: Path | None = None,
) -> tuple[Backbone, Encoder]:
    """Load a backbone and describe it. One `example` input is encoded to measure its width."""
    fetched = fetch(name, image_size, weights_file)
    architecture = fetched.architecture
    if (crop := architecture.crop) and resize != 1:
        architecture = architecture.but(crop=crop.but(short_side=round(crop.size * resize)))
    if architecture.max_tokens:
        architecture = architecture.but(max_tokens=min(architecture.max_tokens, max_tokens))
    encoder = Encoder(architecture, fetched.network, fetched.tokenizer)
    with recording_blocks(encoder.network) as blocks:
        width = _width(name, encoder, example)
    backbone = Backbone(
        name=name,
        architecture=architecture,
        weights=_digest(fetched),
        width=width,
        parameters=sum(parameter.numel() for parameter in encoder.parameters()),
        tags=_tags(fetched),
        weights_file=str(weights_file) if weights_file else None,
        notes=fetched.notes,
        blocks=len(blocks),
        lora_layers=sum(map(len, lora_targets(encoder.network, blocks))),
    )
    return backbone, encoder


def refetch(backbone: Backbone) -> LoadedModel:
    """Load a resolved backbone again, and raise InputError if its weights have changed."""
    crop, file = backbone.architecture.crop, backbone.weights_file
    if file and not Path(file).exists():
        raise InputError(f"{file} is gone, and so is its copy in the cache. Restore the file.")
    fetched = fetch(backbone.name, crop.size if crop else None, Path(file) if file else None)
    # A library may leave tensors as maps of their file, which could change after the digest.
    model = fetched.whole or fetched.network
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    if _digest(fetched) != backbone.weights:
        raise InputError(
            f"The weights of {file or backbone.name} have changed since this sweep began. "
            "Restore them, or launch a new sweep."
        )
    return fetched


def _digest(fetched: LoadedModel) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted((fetched.whole or fetched.network).state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    if fetched.tokenizer is not None:
        sample = fetched.tokenizer.tokenize("Café au LAIT, 2×")  # Reveals case and accent rules.
        digest.update(json.dumps([sorted(fetched.tokenizer.get_vocab().items()), sample]).encode())
    return digest.hexdigest()


def _width(name: str, encoder: Encoder, example: Any) -> int:
    wanted = encoder.architecture.modality
    given = "image" if isinstance(example, Image.Image) else "vector"
    if isinstance(example, str | tuple):
        given = "text"
    if wanted != given:
        fitting = {"image": "clip", "text": "bert", "vector": "none"}[given]
        raise InputError(
            f"The backbone {name.removesuffix(':')} reads {wanted}s, but the data set holds "
            f"{given}s. Choose one that reads them, such as --backbone {fitting}."
        )
    try:
        with torch.no_grad():
            return int(encoder(encoder.collate([example])).shape[1])
    except Exception as error:
        raise InputError(
            f"The backbone {name} does not run on this input ({describe(error)}). "
            "Try another --image-size."
        ) from error


def _tags(fetched: LoadedModel) -> tuple[str, ...]:
    has = {
        "clip": fetched.whole is not None,
        "dinov2": "dinov2" in json.dumps(fetched.architecture.config),
        "batchnorm": any(isinstance(layer, _BatchNorm) for layer in fetched.network.modules()),
    }
    return (fetched.architecture.modality, *(tag for tag, present in has.items() if present))


def _folder(name: str, base: Path) -> Path | None:
    """Return the folder that `name` refers to, without its @SUFFIX, or None if there is none."""
    path = absolute(name, base)
    path = path.with_name(path.name.partition("@")[0] or path.name) if path.name else path
    described = any(path.glob("*config.json")) or any(path.glob(ARCHITECTURE))
    return path if described or (path.is_dir() and name[0] in "/.~") else None


def _family_of(folder: Path) -> str:
    if (folder / ARCHITECTURE).is_file():
        return "export"
    if (folder / "open_clip_config.json").is_file():
        return "open_clip"
    try:
        return "hf" if "model_type" in json.loads((folder / "config.json").read_text()) else "timm"
    except (OSError, ValueError):
        raise InputError(
            f"{folder} needs a readable config.json or open_clip_config.json beside the weights, "
            "as in a model's repository on the Hugging Face Hub, or must be an exported model."
        ) from None


def _ping_hub() -> None:
    """Raise ConnectionError within seconds, because the libraries would retry for minutes."""
    try:
        huggingface_hub.get_session().head(hub.ENDPOINT, timeout=_HUB_TIMEOUT_SECONDS)
    except Exception as error:
        raise ConnectionError from error


def _download_error(name: str, error: BaseException) -> InputError:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    reason = describe(causes[-1])[:120].rstrip(". ")
    if not any(isinstance(cause, OSError) for cause in causes):  # All the hub's errors are.
        return InputError(f"Cannot load {name} ({reason}). Choose another backbone.")
    return InputError(
        f"Cannot download the weights of {name} ({reason}). Check the name and the connection "
        f"to {hub.ENDPOINT}, or download them elsewhere and pass their folder as --backbone."
    )
