"""One interface to the encoders of all model families."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cgsweep.backbones.architecture import Architecture
from cgsweep.backbones.blank import BlankWeights

ARCHITECTURE = "encoder.json"
WEIGHTS = "encoder.safetensors"
TOKENIZER = "tokenizer"


def family_module(family: str) -> ModuleType:
    """Import a family's module: `fetch` loads a model by name, and `rebuild` builds a saved one."""
    return importlib.import_module(f"cgsweep.backbones.{family}_models")


def split_suffix(name: str) -> tuple[str, str]:
    """Split NAME@SUFFIX. An @ in a parent folder's name is not a separator."""
    source, _, suffix = name.rpartition("@")
    return (source, suffix) if "@" in Path(name).name else (name, "")


@dataclass(frozen=True)
class LoadedModel:
    architecture: Architecture
    network: nn.Module
    tokenizer: Any = None
    whole: nn.Module | None = None
    """For CLIP, the whole model with its text tower."""
    notes: tuple[str, ...] = ()


class Encoder(nn.Module):
    """`collate` turns raw inputs into a batch, and `forward` turns a batch into features."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, network: nn.Module, tokenizer: Any = None):
        super().__init__()
        self.architecture = architecture
        self.network = network
        self.tokenizer = tokenizer
        for name, values in (("mean", architecture.mean), ("std", architecture.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)
        if architecture.modality == "image":
            self.network.to(memory_format=torch.channels_last)
        self.eval()

    def collate(self, items: Sequence[Any]) -> Tensor:
        if crop := self.architecture.crop:
            return torch.from_numpy(np.stack([crop.apply(image) for image in items]))
        if self.tokenizer is None:
            return torch.from_numpy(np.stack(items)).float()
        tokens = self.tokenizer(
            list(items),
            padding=True,
            truncation=True,
            max_length=self.architecture.max_tokens,
            return_token_type_ids=True,
            return_attention_mask=True,
            return_tensors="pt",
        )
        parts = ("input_ids", "attention_mask", "token_type_ids")
        return torch.stack([tokens[part] for part in parts], dim=1)

    def forward(self, batch: Tensor) -> Tensor:
        if self.architecture.modality == "image":
            batch = ((batch - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.network(batch).float()

    def save(self, folder: Path) -> None:
        (folder / ARCHITECTURE).write_text(self.architecture.model_dump_json(indent=2))
        save_tensors(self.state_dict(), folder / WEIGHTS)
        if self.tokenizer is not None:
            self.tokenizer.save_pretrained(folder / TOKENIZER)

    @classmethod
    def load(cls, folder: Path) -> Self:
        architecture = Architecture.model_validate_json((folder / ARCHITECTURE).read_text())
        module = family_module(architecture.family)
        with torch.random.fork_rng(devices=[]), BlankWeights():
            network = module.rebuild(architecture.config)
        text = architecture.modality == "text"
        encoder = cls(architecture, network, module.tokenizer(folder / TOKENIZER) if text else None)
        encoder.load_state_dict(load_file(folder / WEIGHTS))
        return encoder


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    # safetensors refuses tensors that share memory or are not contiguous.
    plain = torch.contiguous_format
    save_file(
        {k: v.detach().to("cpu", copy=True, memory_format=plain) for k, v in tensors.items()}, path
    )
