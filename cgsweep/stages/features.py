"""The stages that carry no seed and no split, which all methods and sweeps share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from cgsweep.backbones.architecture import Backbone
from cgsweep.backbones.encoder import Encoder, family_module, save_tensors
from cgsweep.backbones.resolve import refetch
from cgsweep.cache.cache import Cache
from cgsweep.cache.room import open_array_file
from cgsweep.data.inputs import Inputs
from cgsweep.stages.decoded import Decoded
from cgsweep.stages.row_cache import RowCache
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.reading import Reader
from cgsweep.training.validation import FeatureStream

_FEATURE_ROWS = 8192
PART_ROWS = 16_384
_FEATURES = "features.npy"
_PART = "features.f32"
_PROMPTS = "prompts.safetensors"


class Pretrained(Stage):
    """A copy of the weights, so that workers need no hub and no folder of the user's."""

    shared = True
    backbone: Backbone

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        fetched = refetch(self.backbone)
        Encoder(self.backbone.architecture, fetched.network, fetched.tokenizer).save(folder)
        return {"name": self.backbone.name}

    def load(self, context: BuildContext) -> Encoder:
        return Encoder.load(context.get(self).folder).to(context.device)


class Features(Stage):
    """The pretrained encoder's output for every row."""

    shared = True
    inputs: Inputs
    pretrained: Pretrained

    @property
    def decoded(self) -> Decoded | None:
        crop = self.pretrained.backbone.architecture.crop
        return None if crop is None else Decoded(inputs=self.inputs, crop=crop)

    @property
    def encoder_stage(self) -> Stage:
        """The stage whose entry holds the encoder behind these features."""
        return self.pretrained

    def reader(self, context: BuildContext, encoder: Encoder) -> Reader:
        pixels = self.decoded.load(context) if self.decoded else None
        return Reader(
            self.inputs, encoder, context.device, context.threads, pixels, meter=context.meter
        )

    def parts(self) -> list[Stage]:
        several = len(self.inputs) > PART_ROWS and self.inputs.modality != "vector"
        return list(self._parts()) if several else []

    def parts_to_build(self, cache: Cache) -> list[Stage]:
        """Return no parts if the new rows are few, since each part loads the encoder again."""
        if not (parts := self.parts()) or cache.find(self.key):
            return []
        return parts if self._row_cache(cache, self.inputs).count_new() > PART_ROWS else []

    def _parts(self) -> Iterator["FeaturePart"]:
        for start in range(0, len(self.inputs), PART_ROWS):
            stop = min(start + PART_ROWS, len(self.inputs))
            yield FeaturePart(inputs=self.inputs, pretrained=self.pretrained, rows=(start, stop))

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        count, width, done = len(self.inputs), self.pretrained.backbone.width, 0
        with open_array_file(folder / _FEATURES, "<f4", (count, width)) as file:
            for features in self.extract(context):
                file.write(features.tobytes())
                done += features.size // width
                context.progress("Extracting features", done, count)
        if self.encoder_stage is self.pretrained:
            self._row_cache(context.cache, self.inputs).offer(self.key, folder)
        return {}

    def extract(self, context: BuildContext) -> Iterator[np.ndarray]:
        """Yield the features of all rows, in order."""
        extractor = _Extractor(self, context, self._row_cache(context.cache, self.inputs))
        # Part by part either way, so that the batches, and so the bits, are the same.
        for part in self._parts():
            if built := context.cache.find(part.key):
                yield np.fromfile(built.folder / _PART, "<f4")
            else:
                yield extractor.features(*part.rows)

    def _row_cache(self, cache: Cache, inputs: Inputs) -> RowCache:
        return RowCache(cache, inputs, _FEATURES, [self.version, self.pretrained])

    def stream(self, context: BuildContext) -> FeatureStream:
        features = context.get(self).array(_FEATURES)

        def stream(rows: np.ndarray) -> Iterator[Tensor]:
            for start in range(0, len(rows), _FEATURE_ROWS):
                batch = features[rows[start : start + _FEATURE_ROWS]]
                yield torch.from_numpy(batch).to(context.device)

        return stream


class FeaturePart(Stage):
    """A range of the rows of `Features`, which one worker extracts."""

    inputs: Inputs
    pretrained: Pretrained
    rows: tuple[int, int]

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        whole = Features(inputs=self.inputs, pretrained=self.pretrained)
        earlier = whole._row_cache(context.cache, self.inputs.take(np.arange(*self.rows)))
        extractor = _Extractor(whole, context, earlier, first_row=self.rows[0])
        (folder / _PART).write_bytes(extractor.features(*self.rows).tobytes())
        return {}


@dataclass
class _Extractor:
    """Copies the features of rows that earlier entries hold, and runs the encoder on the others."""

    stage: Features
    context: BuildContext
    earlier: RowCache
    first_row: int = 0
    """The row at which the inputs of `earlier` start."""

    @cached_property
    def reader(self) -> Reader:
        return self.stage.reader(self.context, self.stage.pretrained.load(self.context))

    def features(self, start: int, stop: int) -> np.ndarray:
        block = np.empty((stop - start, self.stage.pretrained.backbone.width), "<f4")
        new, done = self.earlier.copy_into(block, start - self.first_row), 0
        for batch in self.reader.features(start + new) if len(new) else ():
            places = new[done : done + len(batch)]
            block[places] = batch.cpu().numpy()
            done += len(batch)
            reached = start + int(places[-1]) + 1
            self.context.progress("Extracting features", reached, len(self.stage.inputs))
        return block


class PromptEmbeddings(Stage):
    """CLIP's zero-shot head: one unit row for each list of prompts."""

    shared = True
    backbone: Backbone
    prompts: tuple[tuple[str, ...], ...]

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        context.progress("Embedding prompts", 0, 0)
        name, whole = self.backbone.name.partition(":")[2], refetch(self.backbone).whole
        rows = family_module("open_clip").embed_prompts(name, whole, self.prompts, context.device)
        save_tensors({"rows": rows}, folder / _PROMPTS)
        return {}

    def load(self, context: BuildContext) -> Tensor:
        return load_file(context.get(self).folder / _PROMPTS)["rows"].to(context.device)
