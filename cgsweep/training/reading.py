"""Batches of inputs on the device: decoded in threads, one batch ahead, pinned for a GPU."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from cgsweep.backbones.architecture import Crop
from cgsweep.backbones.encoder import Encoder
from cgsweep.cache.arrays import StoredArray
from cgsweep.data.inputs import Inputs
from cgsweep.training.padding import encode_by_length

BATCHES_AHEAD = 2


def decode(inputs: Inputs, rows: Iterable[int], crop: Crop, threads: int) -> np.ndarray:
    def one(row: int) -> np.ndarray:
        return crop.apply(inputs.read(row))

    if threads == 1:
        return np.stack([one(row) for row in rows])
    with ThreadPoolExecutor(threads) as pool:
        return np.stack(list(pool.map(one, rows)))


@dataclass(frozen=True)
class Reader:
    inputs: Inputs
    encoder: Encoder
    device: torch.device
    threads: int = 1
    pixels: StoredArray | None = None
    """All images, if they have been decoded already."""
    by_length: bool = False
    """Whether training too encodes texts of like length together. That changes dropout's draws."""

    def batches(self, row_batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as loader:
            submitted = (loader.submit(self._read, rows) for rows in row_batches)
            waiting = deque(islice(submitted, BATCHES_AHEAD))
            while waiting:
                waiting.extend(islice(submitted, 1))
                yield waiting.popleft().result().to(self.device, non_blocking=True)

    def features(self, rows: np.ndarray) -> Iterator[Tensor]:
        """Yield the rows' features in eval mode and float32, as an exported model gives them."""
        if not len(rows):
            return
        self.encoder.eval()
        reader = replace(self, by_length=True)
        for batch in self.batches(self.split(rows)):
            with torch.no_grad():
                features = reader.encode(batch)
            yield features

    def encode(self, batch: Tensor) -> Tensor:
        """Return the features of one of this reader's batches."""
        if self.by_length and self.inputs.modality == "text":
            return encode_by_length(self.encoder, batch, batch[:, 1], token_axis=2)
        return self.encoder(batch)

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """Split rows into batches for a pass without gradients."""
        size = 256 if self.device.type == "cuda" else 64
        return np.array_split(rows, math.ceil(len(rows) / size))

    def read(self, rows: np.ndarray) -> Tensor:
        """Return one batch, on the device."""
        return self._collate(rows).to(self.device)

    def example(self) -> Tensor:
        """Return a batch of one row, with which to trace the encoder."""
        return self.read(np.arange(1))

    def _read(self, rows: np.ndarray) -> Tensor:
        batch = self._collate(rows)
        return batch.pin_memory() if self.device.type == "cuda" else batch

    def _collate(self, rows: np.ndarray) -> Tensor:
        if self.pixels is not None:
            return torch.from_numpy(self.pixels[rows])
        if crop := self.encoder.architecture.crop:
            return torch.from_numpy(decode(self.inputs, rows, crop, self.threads))
        return self.encoder.collate([self.inputs.read(row) for row in rows])
