"""The stages that carry no seed and no split, which all methods and sweeps share."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.format import write_array_header_1_0
from safetensors.torch import load_file
from torch import Tensor

from cgsweep.backbones.architecture import Backbone, Crop
from cgsweep.backbones.encoder import Encoder, family_module, save_tensors
from cgsweep.backbones.resolve import refetch
from cgsweep.data.inputs import Inputs
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.reading import Reader, decode
from cgsweep.training.validation import FeatureStream

MAX_DECODED_BYTES = 32 * 2**30
_DECODE_ROWS = 256
_FEATURE_ROWS = 8192
PART_ROWS = 16_384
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


class Decoded(Stage):
    """Cropped uint8 images in one memory map. If they do not fit, they are read from the files."""

    shared = True
    inputs: Inputs
    crop: Crop

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        count, size = len(self.inputs), self.crop.size
        if count * 3 * size * size > min(MAX_DECODED_BYTES, shutil.disk_usage(folder).free / 2):
            return {"stored": False}
        with _open_array_file(folder / "pixels.npy", "|u1", (count, 3, size, size)) as file:
            for start in range(0, count, _DECODE_ROWS):
                rows = range(start, min(start + _DECODE_ROWS, count))
                file.write(decode(self.inputs, rows, self.crop, context.threads).tobytes())
                context.progress("Decoding images", rows.stop, count)
        return {"stored": True}

    def load(self, context: BuildContext) -> np.ndarray | None:
        """Return the pixels if they are built. A sweep that reads each image once needs none."""
        entry = context.cache.find(self.key)
        if entry is None or not entry.result["stored"]:
            return None
        return np.load(entry.folder / "pixels.npy", mmap_mode="r")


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
        return Reader(self.inputs, encoder, context.device, context.threads, pixels)

    def parts(self) -> list[Stage]:
        several = len(self.inputs) > PART_ROWS and self.inputs.modality != "vector"
        return list(self._parts()) if several else []

    def _parts(self) -> Iterator["FeaturePart"]:
        for start in range(0, len(self.inputs), PART_ROWS):
            stop = min(start + PART_ROWS, len(self.inputs))
            yield FeaturePart(inputs=self.inputs, pretrained=self.pretrained, rows=(start, stop))

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        count, width, done = len(self.inputs), self.pretrained.backbone.width, 0
        with _open_array_file(folder / "features.npy", "<f4", (count, width)) as file:
            for features in self.extract(context):
                file.write(features.tobytes())
                done += features.size // width
                context.progress("Extracting features", done, count)
        return {}

    def extract(self, context: BuildContext) -> Iterator[np.ndarray]:
        reader = self.reader(context, self.pretrained.load(context))
        # Part by part either way, so that the batches, and so the bits, are the same.
        for part in self._parts():
            if built := context.cache.find(part.key):
                yield np.fromfile(built.folder / _PART, "<f4")
            else:
                yield from (batch.cpu().numpy() for batch in reader.features(np.arange(*part.rows)))

    def stream(self, context: BuildContext) -> FeatureStream:
        features = np.load(context.get(self).folder / "features.npy", mmap_mode="r")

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
        reader = whole.reader(context, self.pretrained.load(context))
        with (folder / _PART).open("wb") as file:
            for features in reader.features(np.arange(*self.rows)):
                file.write(features.cpu().numpy().tobytes())
                context.progress("Extracting features", 0, 0)
        return {}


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


def _open_array_file(path: Path, dtype: str, shape: tuple[int, ...]) -> Any:
    # Plain writes, not a writable map: on a full disk they raise, where a map kills the process.
    file = path.open("wb")
    write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    return file
