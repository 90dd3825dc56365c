"""The output of the frozen lower part of an encoder, which fine-tunes of its top blocks share."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from cgsweep.backbones.encoder import Encoder
from cgsweep.cache.arrays import StoredArray
from cgsweep.cache.cache import Cache
from cgsweep.cache.room import open_array_file, room_for_array
from cgsweep.core.errors import is_disk_full
from cgsweep.data.inputs import Inputs
from cgsweep.stages.features import Features, Pretrained
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.last_blocks import Cut
from cgsweep.training.padding import encode_by_length
from cgsweep.training.reading import Reader

MAX_ACTIVATION_BYTES = 32 * 2**30
_CHECKED_ROWS = 8
_VALUES = "activations.npy"
_OFFSETS = "offsets.npy"


class Activations(Stage):
    """What the pretrained encoder gives to its top blocks, for every row, in float32.

    Texts are stored without padding, token after token. Nothing is stored if it would not fit, or
    would not give the encoder's features. Fine-tunes then run the lower part themselves.
    """

    shared = True
    inputs: Inputs
    pretrained: Pretrained
    top_blocks: int

    @property
    def _features(self) -> Features:
        return Features(inputs=self.inputs, pretrained=self.pretrained)

    def parents(self) -> list[Stage]:
        return [stage for stage in (self._features.decoded, self.pretrained) if stage]

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        reader = self._features.reader(context, self.pretrained.load(context))
        cut, count = Cut(reader.encoder, self.top_blocks, reader.example()), len(self.inputs)
        sample = np.linspace(0, count - 1, _CHECKED_ROWS).astype(int)
        if not cut.is_complete(reader.read(sample)):
            return {"stored": False}

        batches, shape = reader.split(np.arange(count)), cut.activations(reader.example()).shape
        is_text = self.inputs.modality == "text"
        row_shape = (shape[2] - 1,) if is_text else tuple(shape[1:])
        room = min(MAX_ACTIVATION_BYTES, room_for_array(context.cache))
        most = room / (4 * math.prod(row_shape))
        offsets = self._token_offsets(context, reader, most) if is_text else np.arange(count + 1)
        if offsets[-1] > most:
            needed = 4 * math.prod(row_shape) * int(offsets[-1])
            return {"stored": False, "lacks_room": needed <= MAX_ACTIVATION_BYTES}

        try:
            with open_array_file(folder / _VALUES, "<f4", (int(offsets[-1]), *row_shape)) as file:
                for rows, batch in zip(batches, reader.batches(batches), strict=True):
                    values = _of_texts(cut, batch) if is_text else cut.activations(batch)
                    file.write(values.cpu().numpy().tobytes())
                    context.progress("Caching activations", int(rows[-1]) + 1, count)
        except OSError as error:
            if not is_disk_full(error):
                raise
            (folder / _VALUES).unlink(missing_ok=True)
            return {"stored": False, "lacks_room": True}
        np.save(folder / _OFFSETS, offsets)
        return {"stored": True}

    def shortfall(self, cache: Cache) -> str | None:
        if (entry := cache.find(self.key)) and entry.result.get("lacks_room"):
            return "The cache has no room for activations, so each step runs the whole encoder."
        return None

    def reader(self, context: BuildContext, encoder: Encoder) -> Reader | None:
        """Return a reader of the activations, or None if they are not stored.

        The encoder's lower part must have the pretrained weights.
        """
        entry = context.cache.find(self.key)
        if entry is None or not entry.result["stored"]:
            return None
        plain = self._features.reader(context, encoder)
        return ActivationReader(
            self.inputs,
            encoder,
            context.device,
            context.threads,
            meter=context.meter,
            cut=Cut(encoder, self.top_blocks, plain.example()),
            values=entry.array(_VALUES),
            offsets=entry.array(_OFFSETS)[:],
        )

    def _token_offsets(self, context: BuildContext, reader: Reader, most: float) -> np.ndarray:
        """Return where each text starts, and where the last ends. Stop once past `most` tokens."""
        offsets = [0]
        for batch in reader.batches(reader.split(np.arange(len(self.inputs)))):
            offsets += (offsets[-1] + batch[:, 1].sum(1).cumsum(0)).tolist()
            context.progress("Counting tokens", len(offsets) - 1, len(self.inputs))
            if offsets[-1] > most:
                break
        return np.array(offsets)


def _of_texts(cut: Cut, batch: Tensor) -> Tensor:
    def padded(group: Tensor) -> Tensor:
        return pad(cut.activations(group), (0, 0, 0, batch.shape[2] - group.shape[2]))

    return without_padding(encode_by_length(padded, batch, batch[:, 1], token_axis=2))


def without_padding(activations: Tensor) -> Tensor:
    """Return the activations of a batch of texts as tokens × width."""
    return activations[activations[..., -1] > 0][:, :-1]


@dataclass(frozen=True, kw_only=True)
class ActivationReader(Reader):
    """Reads batches of stored activations, and encodes them with the top blocks alone."""

    cut: Cut
    values: StoredArray = field(repr=False)
    offsets: np.ndarray = field(repr=False)

    def encode(self, batch: Tensor) -> Tensor:
        if self.inputs.modality == "text":
            return encode_by_length(self.cut.features, batch, batch[..., -1], token_axis=1)
        return self.cut.features(batch)

    def _collate(self, rows: np.ndarray) -> Tensor:
        if self.inputs.modality != "text":
            return torch.from_numpy(self.values[rows])
        texts = (torch.tensor(self.values[self.offsets[n] : self.offsets[n + 1]]) for n in rows)
        # The column of ones becomes the mask once the texts are padded with zeros.
        return pad_sequence([pad(text, (0, 1), value=1.0) for text in texts], batch_first=True)
