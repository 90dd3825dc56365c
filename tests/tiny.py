"""Tiny backbones with random weights, and tiny data that they can learn. None needs a network.

Each backbone function writes into `folder` and returns the value for --backbone. The libraries
are imported inside the functions, since each takes seconds.
"""

import csv
import json
import string
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

SIZE = 16
DOMAINS = ("art", "photo", "sketch")
CLASSES = ("bird", "cat", "dog", "fish")
FILLERS = ("a", "the", "of", "big", "small", "old", "young", "one")


def timm_cnn(folder: Path, seed: int = 0) -> str:
    """Write a ResNet with BatchNorm, 32 wide. The suffix `@layer2` truncates it."""
    import timm

    arguments = {"channels": [16, 16, 32, 32], "stem_width": 8}
    config = {
        "architecture": "test_resnet",
        "model_args": arguments,
        "pretrained_cfg": {"input_size": [3, SIZE, SIZE], "classifier": "fc", "num_classes": 1000},
    }
    model = _seeded(seed, lambda: timm.create_model("test_resnet", **arguments))
    _write(folder, "config.json", config, "model.safetensors", model)
    return f"timm:{folder}"


def open_clip_model(folder: Path, seed: int = 0, vision: dict | None = None) -> str:
    """Write a CLIP with a text tower and QuickGELU, 32 wide. `vision` replaces its ViT."""
    import open_clip

    vit = {"image_size": SIZE, "patch_size": 8, "layers": 1, "width": 32, "head_width": 16}
    config = {
        "embed_dim": 32,
        "quick_gelu": True,
        "vision_cfg": vision or vit,
        # The vocabulary is that of CLIP's tokenizer, which ships with open_clip.
        "text_cfg": {
            "context_length": 16,
            "vocab_size": 49408,
            "layers": 1,
            "width": 8,
            "heads": 1,
        },
    }
    model = _seeded(seed, lambda: open_clip.CLIP(**config))
    saved = {"model_cfg": config}
    _write(folder, "open_clip_config.json", saved, "open_clip_model.safetensors", model)
    return f"open_clip:{folder}"


def hf_image_model(folder: Path, seed: int = 0, layers: int = 1) -> str:
    """Write a DINOv2, 32 wide."""
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(
        hidden_size=32,
        num_hidden_layers=layers,
        num_attention_heads=2,
        mlp_ratio=2,
        image_size=SIZE,
        patch_size=8,
        initializer_range=0.1,
    )
    _seeded(seed, lambda: Dinov2Model(config)).save_pretrained(folder)
    return f"hf:{folder}"


def hf_bert(folder: Path, seed: int = 0, layers: int = 1) -> str:
    """Write a BERT with dropout, 32 wide, whose vocabulary has the words of `text_table`."""
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *DOMAINS, *CLASSES, *FILLERS, *letters]
    vocabulary = list(dict.fromkeys([*words, *(f"##{letter}" for letter in letters)]))
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=32,
        initializer_range=0.15,
    )
    _seeded(seed, lambda: BertModel(config)).save_pretrained(folder)
    BertTokenizer(vocab={word: i for i, word in enumerate(vocabulary)}).save_pretrained(folder)
    return f"hf:{folder}"


def image_folder(folder: Path, count: int = 10) -> Path:
    """Write 3 × 4 × `count` images as DOMAIN/CLASS/*.png. Colour shows class, a grey bar domain."""
    random = np.random.default_rng(0)
    colours = dict(zip(CLASSES, [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0)], strict=True))
    for (place, domain), name in product(enumerate(DOMAINS), CLASSES):
        (folder / domain / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.integers(0, 30, (SIZE, SIZE, 3), np.uint8)
            pixels += 200 * np.array(colours[name], np.uint8)
            pixels[6 * place : 6 * place + 3] = 60 + 70 * place
            Image.fromarray(pixels).save(folder / domain / name / f"{number}.png")
    return folder


def text_table(path: Path, count: int = 10) -> Path:
    """Write a CSV of 3 × 4 × `count` different texts, each naming its class and its domain."""
    fillers = list(product(FILLERS, repeat=2))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "domain"])
        for domain, name, (first, second) in product(DOMAINS, CLASSES, fillers[:count]):
            writer.writerow([f"{first} {domain} {second} {name} {name}", name, domain])
    return path


def _seeded(seed, create):
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return create()


def _write(folder: Path, config_name: str, config: dict, weights_name: str, model) -> None:
    from safetensors.torch import save_file

    folder.mkdir(parents=True, exist_ok=True)
    (folder / config_name).write_text(json.dumps(config))
    save_file(model.state_dict(), folder / weights_name)
