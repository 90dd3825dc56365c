"""From the name that a user typed to pretrained weights and their digest."""

import hashlib
import json
import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import huggingface_hub.constants
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from cgsweep.backbones.architecture import Architecture, Backbone, Family
from cgsweep.backbones.encoder import Encoder, Fetched, family_module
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
# Fetching switches process-wide state, and the service launches from several threads.
_FETCHING = threading.Lock()


def full_name(typed: str, base: Path) -> str:
    """FAMILY:NAME, with any folder made absolute."""
    family, colon, name = PAPERS.get(typed, typed).partition(":")
    if typed == "none":
        return NONE
    if colon and family in ("timm", "open_clip", "hf") and name:
        name = name.removeprefix("local-dir:")
        folder = _folder(name, base)
        if folder is None and name.startswith(("/", ".", "~")):
            raise InputError(f"The backbone's folder {absolute(name, base)} does not exist.")
        return f"{family}:{absolute(name, base) if folder else name}"
    if folder := _folder(typed, base):
        return f"{_family_of(folder)}:{absolute(typed, base)}"
    guess = nearest(typed, PAPERS)
    raise InputError(
        f"Unknown backbone {typed!r}.{f' Did you mean {guess!r}?' if guess else ''} Use "
        f"{', '.join(PAPERS)}, open_clip:NAME/TAG, timm:NAME[@LAYER], hf:NAME, or a folder "
        "of weights."
    )


def fetch(name: str, image_size: int | None) -> Fetched:
    """Weights on this machine are used without asking the network."""
    family, _, rest = name.partition(":")
    module = family_module(cast(Family, family))

    def load() -> Fetched:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # Layers without weights get the same digest.
            return module.fetch(rest, image_size)

    with _FETCHING, _quiet():
        try:
            with _offline():
                return load()
        except InputError:
            raise
        except Exception as error:
            if Path(rest).is_absolute():
                raise InputError(f"Cannot load the weights in {rest}: {describe(error)}") from error
        try:
            _reach_hub()
        except Exception as error:
            raise _cannot_download(name, error) from error
        try:
            return load()
        except InputError:
            raise
        except Exception as error:
            # The hub's errors are all OSErrors.
            if any(isinstance(cause, OSError) for cause in _causes(error)):
                raise _cannot_download(name, error) from error
            raise InputError(
                f"Cannot load {name} ({_root_cause(error)}). Choose another backbone."
            ) from error


def resolve(
    name: str, image_size: int | None, example: Any, resize: float = 1.0, max_tokens: int = 256
) -> tuple[Backbone, Encoder]:
    """`example` is one input, to learn the features' width and that the encoder runs at all."""
    fetched = fetch(name, image_size)
    architecture = fetched.architecture
    if crop := architecture.crop:
        architecture = architecture.but(crop=crop.but(short_side=round(crop.size * resize)))
    if architecture.max_tokens:
        architecture = architecture.but(max_tokens=min(architecture.max_tokens, max_tokens))
    encoder = Encoder(architecture, fetched.network, fetched.tokenizer)
    backbone = Backbone(
        name=name,
        architecture=architecture,
        weights=digest_weights(fetched),
        width=_width(name, encoder, example),
        parameters=sum(parameter.numel() for parameter in encoder.parameters()),
        tags=_tags(architecture, fetched),
    )
    return backbone, encoder


def refetch(backbone: Backbone) -> Fetched:
    crop = backbone.architecture.crop
    fetched = fetch(backbone.name, crop.size if crop else None)
    if digest_weights(fetched) != backbone.weights:
        raise InputError(
            f"The weights of {backbone.name} have changed since this sweep began. "
            "Restore them, or launch a new sweep."
        )
    return fetched


def digest_weights(fetched: Fetched) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted((fetched.whole or fetched.network).state_dict().items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
    if fetched.tokenizer is not None:
        sample = fetched.tokenizer.tokenize("Café au LAIT, 2×")  # Shows casing and accents.
        digest.update(json.dumps([sorted(fetched.tokenizer.get_vocab().items()), sample]).encode())
    return digest.hexdigest()


def _width(name: str, encoder: Encoder, example: Any) -> int:
    wanted = encoder.architecture.modality
    given = (
        "text"
        if isinstance(example, str | tuple)
        else "image"
        if hasattr(example, "mode")
        else "vector"
    )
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


def _tags(architecture: Architecture, fetched: Fetched) -> tuple[str, ...]:
    layers: Iterator[nn.Module] = fetched.network.modules()
    has = {
        architecture.modality: True,
        "clip": fetched.whole is not None,
        "dinov2": "dinov2" in json.dumps(architecture.config),
        "batchnorm": any(isinstance(layer, _BatchNorm) for layer in layers),
    }
    return tuple(tag for tag, present in has.items() if present)


def _folder(name: str, base: Path) -> Path | None:
    path = absolute(name, base)
    path = path.with_name(path.name.partition("@")[0] or path.name) if path.name else path
    return path if any(path.glob("*config.json")) or (path.is_dir() and name[0] in "/.~") else None


def _family_of(folder: Path) -> Family:
    if (folder / "open_clip_config.json").is_file():
        return "open_clip"
    try:
        return "hf" if "model_type" in json.loads((folder / "config.json").read_text()) else "timm"
    except (OSError, ValueError):
        raise InputError(
            f"{folder} needs a readable config.json or open_clip_config.json beside the weights, "
            "as in a model's repository on the Hugging Face Hub."
        ) from None


def _reach_hub() -> None:
    """Fail in seconds, where the libraries would retry for minutes. Any answer will do."""
    huggingface_hub.get_session().head(
        huggingface_hub.constants.ENDPOINT, timeout=_HUB_TIMEOUT_SECONDS
    )


def _cannot_download(name: str, error: BaseException) -> InputError:
    return InputError(
        f"Cannot download the weights of {name} ({_root_cause(error)}). Check the name and the "
        f"connection to {huggingface_hub.constants.ENDPOINT}, or download them elsewhere and "
        "pass their folder as --backbone."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _root_cause(error: BaseException) -> str:
    *_, root = _causes(error)
    return describe(root)[:120].rstrip(". ")


@contextmanager
def _offline() -> Iterator[None]:
    before = huggingface_hub.constants.HF_HUB_OFFLINE
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        huggingface_hub.constants.HF_HUB_OFFLINE = before


@contextmanager
def _quiet() -> Iterator[None]:
    """The libraries log the failures that we report in one line."""
    loggers = [logging.getLogger(name) for name in ("timm", "open_clip", "huggingface_hub")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
