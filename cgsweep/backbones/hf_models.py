"""transformers' image and text models: `hf:NAME[@POOLING]`, where NAME may also be a folder."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.utils import cached_file

from cgsweep.backbones.architecture import IMAGENET_MEAN, IMAGENET_STD, Architecture, Crop
from cgsweep.backbones.encoder import LoadedModel, split_suffix
from cgsweep.backbones.weights import Weights
from cgsweep.core.errors import InputError, unknown

POOLINGS = ("pooler", "first", "mean")
TEXT_DROPOUT = 0.1

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class PooledModel(nn.Module):
    def __init__(self, model: Any, pooling: str):
        super().__init__()
        self.model = model
        self.pooling = pooling
        self.arguments = set(inspect.signature(model.forward).parameters)
        self.reads_images = model.main_input_name == "pixel_values"
        self.dropout = nn.Dropout(0.0 if self.reads_images else TEXT_DROPOUT)

    def forward(self, batch: Tensor) -> Tensor:
        if self.reads_images:
            given = {"pixel_values": batch, "interpolate_pos_encoding": True}
        else:
            ids, mask, types = batch.unbind(1)
            given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        output = self.model(**{name: given[name] for name in self.arguments & given.keys()})
        states = output.last_hidden_state
        if self.pooling == "pooler":
            pooled = output.pooler_output.flatten(1)
        elif states.ndim == 4:
            pooled = states.mean((2, 3))
        elif self.pooling == "first":
            pooled = states[:, 0]
        elif self.reads_images:
            pooled = states.mean(1)
        else:
            pooled = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self.dropout(pooled)


def fetch(name: str, image_size: int | None, weights: Weights | None) -> LoadedModel:
    source, pooling = split_suffix(name)
    if pooling and pooling not in POOLINGS:
        raise InputError(unknown("pooling", pooling, POOLINGS))
    whole, loading = _with_weights(source, weights) if weights else _pretrained(source)
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key):
        raise InputError(
            f"The checkpoint {source} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "Choose a complete one."
        )
    model = _encoder_of(whole)
    # A pooler that the checkpoint lacks has random weights.
    has_pooler = not loading["missing_keys"] and _returns_pooler(model)
    if pooling == "pooler" and not has_pooler:
        raise InputError(f"{source} has no trained pooler. Use @first or @mean.")
    saved = json.loads(whole.config.to_json_string(use_diff=False))
    config = {"model": _without_metadata(saved)}

    if model.main_input_name == "pixel_values":
        pooling = pooling or ("pooler" if has_pooler else "first")
        path = cached_file(
            source, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
        )
        preprocess = json.loads(Path(path).read_text()) if path else {}
        size = image_size or _image_size(preprocess, model.config)
        architecture = Architecture(
            family="hf",
            modality="image",
            config=config | {"pooling": pooling},
            crop=Crop(size=size, short_side=size),
            mean=preprocess.get("image_mean") or IMAGENET_MEAN,
            std=preprocess.get("image_std") or IMAGENET_STD,
        )
        return LoadedModel(architecture, PooledModel(model, pooling))

    if model.main_input_name != "input_ids":
        raise InputError(f"{source} reads neither images nor text. Choose a model that does.")
    text_tokenizer = tokenizer(source)
    if "sentence-transformers" in source:
        pooling = pooling or "mean"  # Their checkpoints include an untrained pooler.
    fallback = "first" if text_tokenizer.cls_token else "mean"
    pooling = pooling or ("pooler" if has_pooler else fallback)
    positions = getattr(model.config, "max_position_embeddings", 512)
    limit = min(text_tokenizer.model_max_length, positions)
    architecture = Architecture(
        family="hf", modality="text", config=config | {"pooling": pooling}, max_tokens=limit
    )
    return LoadedModel(architecture, PooledModel(model, pooling), text_tokenizer)


def rebuild(config: dict[str, Any]) -> nn.Module:
    saved = dict(config["model"])
    settings = transformers.CONFIG_MAPPING[saved.pop("model_type")].from_dict(saved)
    whole = transformers.AutoModel.from_config(settings, dtype=torch.float32)
    return PooledModel(_encoder_of(whole), config["pooling"])


def tokenizer(source: str | Path) -> Any:
    loaded = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # A tokenizer loads even without its files, and then reads every word as unknown.
    if len(loaded) <= len(loaded.all_special_tokens):
        raise FileNotFoundError("the tokenizer's files are missing")
    loaded.padding_side = "right"
    if loaded.pad_token is None:
        loaded.pad_token = loaded.eos_token
    return loaded


def _pretrained(source: str) -> Any:
    return transformers.AutoModel.from_pretrained(
        source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )


def _with_weights(source: str, weights: Weights) -> Any:
    """Build the model from its configuration alone. transformers maps older names of weights."""
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    with torch.device("meta"):
        empty = transformers.AutoModel.from_config(config, trust_remote_code=False)
    weights.strip_prefix(empty.state_dict())
    whole, loading = type(empty).from_pretrained(
        None,
        config=config,
        state_dict=weights.tensors,
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # They are reported below, with the other faults.
    )
    missing = [key for key in loading["missing_keys"] if "pooler" not in key]
    weights.check(missing, loading["unexpected_keys"], loading["mismatched_keys"])
    if loading["missing_keys"]:
        weights.notes.append(f"{weights.path.name} has no pooler, so the model's is not used.")
    return whole, loading


def _encoder_of(whole: Any) -> Any:
    if hasattr(whole, "vision_model"):
        return whole.vision_model
    return whole.get_encoder() if whole.config.is_encoder_decoder else whole


def _returns_pooler(model: Any) -> bool:
    if hasattr(model, "pooler"):
        return model.pooler is not None
    return model.main_input_name == "pixel_values"


def _image_size(preprocess: dict[str, Any], config: Any) -> int:
    size = (
        preprocess.get("crop_size") or preprocess.get("size") or getattr(config, "image_size", 224)
    )
    return (size.get("height") or size["shortest_edge"]) if isinstance(size, dict) else size


def _without_metadata(config: dict[str, Any]) -> dict[str, Any]:
    """Drop the entries that would change a cache key without changing the model."""
    return {
        key: _without_metadata(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in ("_name_or_path", "transformers_version", "id2label", "label2id")
    }
