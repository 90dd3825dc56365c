"""Which part of the encoder a fine-tune trains: all of it, the top blocks or LoRA adapters.

LoRA: Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models", ICLR 2022.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator
from torch import Tensor

from cgsweep.backbones.architecture import Backbone
from cgsweep.backbones.blocks import is_transposed_linear, lora_targets, recording_blocks
from cgsweep.backbones.encoder import Encoder
from cgsweep.core.errors import InputError

LORA_ALPHA = 16


def _known_mode(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"full|lora|last:[1-9][0-9]{0,5}", value)):
        raise ValueError("it should be full, lora or last:N with N of 1 or more, as in last:2")
    return value


Adapt = Annotated[str, BeforeValidator(_known_mode)]


def last_blocks(adapt: str) -> int | None:
    """Return the N of `last:N`, or None for another mode."""
    return int(adapt.removeprefix("last:")) if adapt.startswith("last:") else None


def check_adapt(adapt: str, backbone: Backbone) -> None:
    """Raise InputError if the backbone cannot be trained in this way."""
    wanted, found = last_blocks(adapt), backbone.blocks
    if wanted and found is not None and wanted > found:
        has = f"only {found} block{'s' * (found > 1)}" if found else "no stack of blocks"
        fix = f"adapt=last:{found}, or adapt=full" if found else "adapt=full"
        raise InputError(f"adapt={adapt} cannot train {backbone.name}, which has {has}. Use {fix}.")
    if adapt == "lora" and backbone.lora_layers == 0:
        raise InputError(
            f"adapt=lora cannot train {backbone.name}, which has no plain linear or convolutional "
            "layer to adapt. Use adapt=full."
        )


@contextmanager
def lora_adapters(encoder: Encoder, rank: int, seed: int, example: Tensor) -> Iterator[None]:
    """Freeze the encoder and add adapters to it. On leaving, merge them into its weights."""
    import peft  # It takes seconds, since it imports transformers.

    network = encoder.network
    with recording_blocks(network) as blocks, torch.no_grad():
        encoder(example)
    layers, matrices = lora_targets(network, blocks)
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=LORA_ALPHA,
        target_modules=layers,
        target_parameters=matrices or None,
        fan_in_fan_out=any(map(is_transposed_linear, network.modules())),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        # peft changes the network in place, so its parameters keep their prefixes.
        adapted = peft.get_peft_model(network, config)
    encoder.eval()
    yield
    adapted.merge_and_unload()
