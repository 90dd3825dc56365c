"""The identity encoder, for inputs that are already embeddings."""

from typing import Any

from torch import nn

from cgsweep.backbones.architecture import Architecture
from cgsweep.backbones.encoder import LoadedModel


def fetch(name: str, image_size: int | None) -> LoadedModel:
    return LoadedModel(Architecture(family="none", modality="vector"), nn.Identity())


def rebuild(config: dict[str, Any]) -> nn.Module:
    return nn.Identity()
