"""No encoder: the inputs are embeddings already."""

from typing import Any

from torch import nn

from cgsweep.backbones.architecture import Architecture
from cgsweep.backbones.encoder import Fetched


def fetch(name: str, image_size: int | None) -> Fetched:
    return Fetched(Architecture(family="none", modality="vector"), nn.Identity())


def rebuild(config: dict[str, Any]) -> nn.Module:
    return nn.Identity()
