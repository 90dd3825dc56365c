"""The identity encoder, for inputs that are already embeddings."""

from typing import Any

from torch import nn

from cgsweep.backbones.architecture import Architecture
from cgsweep.backbones.encoder import LoadedModel
from cgsweep.backbones.weights import Weights
from cgsweep.core.errors import InputError


def fetch(name: str, image_size: int | None, weights: Weights | None) -> LoadedModel:
    if weights:
        raise InputError("The inputs are features already, with no encoder. Leave out --weights.")
    return LoadedModel(Architecture(family="none", modality="vector"), nn.Identity())


def rebuild(config: dict[str, Any]) -> nn.Module:
    return nn.Identity()
