"""Batches of inputs on the device: read ahead in threads, and copied while a GPU computes."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from cgsweep.backbones.architecture import Crop
from cgsweep.backbones.encoder import Encoder
from cgsweep.data.inputs import Inputs
from cgsweep.training.compute.compiling import compiled_forward
from cgsweep.training.compute.meter import Meter
from cgsweep.training.compute.precision import Precision
from cgsweep.training.compute.transfers import pinned, prefetch
from cgsweep.training.padding import encode_by_length

# Validating 10,000 images a second reads 1.5 GB a second, which is too much for one thread.
MOST_LOADERS = 4
_SAMPLE_ROWS = 8


class Pixels(Protocol):
    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        """Return the cropped images of some rows. Several threads may call this at once."""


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
    pixels: Pixels | None = None
    """The images, if any have been decoded already."""
    by_length: bool = False
    """Whether training too encodes texts of like length together. That changes dropout's draws."""
    meter: Meter = field(default_factory=Meter)
    compiled: bool = False
    """Whether the encoder's training passes go through `torch.compile`."""

    def batches(self, row_batches: Iterable[np.ndarray]) -> Iterator[Tensor]:
        # A tokenizer must not be called from two threads.
        loaders = min(self.threads, MOST_LOADERS) if self.inputs.modality == "image" else 1
        with ThreadPoolExecutor(loaders) as pool:
            submitted = (pool.submit(self._read, rows) for rows in row_batches)
            ahead = deque(islice(submitted, loaders + 1))
            while ahead:
                ahead.extend(islice(submitted, 1))
                if not ahead[0].done():
                    with self.meter.waiting():
                        wait([ahead[0]])
                yield prefetch(ahead.popleft().result(), self.device)

    def features(self, rows: np.ndarray, precision: Precision | None = None) -> Iterator[Tensor]:
        """Yield the rows' features in eval mode. Without `precision`, an exported model's."""
        if not len(rows):
            return
        self.encoder.eval()
        reader = replace(self, by_length=True, compiled=False)
        for batch in self.batches(self.split(rows)):
            with torch.no_grad(), precision.autocast() if precision else nullcontext():
                features = reader.encode(batch)
            yield features

    def encode(self, batch: Tensor) -> Tensor:
        """Return the features of one of this reader's batches."""
        forward = partial(compiled_forward, self.encoder) if self.compiled else self.encoder
        if self.by_length and self.inputs.modality == "text":
            return encode_by_length(forward, batch, batch[:, 1], token_axis=2)
        return forward(batch)

    def fastest_precision(self) -> Precision:
        """Return the precision in which to train and validate this encoder."""
        rows = np.linspace(0, len(self.inputs) - 1, _SAMPLE_ROWS).astype(int)
        return Precision.fastest(self.device, lambda: torch.cat(list(self.features(rows))))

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
        return pinned(self._collate(rows), self.device)

    def _collate(self, rows: np.ndarray) -> Tensor:
        if self.pixels is not None:
            return torch.from_numpy(self.pixels[rows])
        if crop := self.encoder.architecture.crop:
            return torch.from_numpy(decode(self.inputs, rows, crop, self.threads))
        return self.encoder.collate([self.inputs.read(row) for row in rows])
