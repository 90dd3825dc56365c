"""Batches of inputs on the device: decoded in threads, one batch ahead, pinned for a GPU."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from cgsweep.backbones.architecture import Crop
from cgsweep.backbones.encoder import Encoder
from cgsweep.data.inputs import Inputs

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
    pixels: np.ndarray | None = None
    """All images, if they have been decoded already."""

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
        size = 256 if self.device.type == "cuda" else 64
        for batch in self.batches(np.array_split(rows, math.ceil(len(rows) / size))):
            with torch.no_grad():
                features = self.encoder(batch)
            yield features

    def _read(self, rows: np.ndarray) -> Tensor:
        if self.pixels is not None:
            batch = torch.from_numpy(self.pixels[rows])
        elif crop := self.encoder.architecture.crop:
            batch = torch.from_numpy(decode(self.inputs, rows, crop, self.threads))
        else:
            batch = self.encoder.collate([self.inputs.read(row) for row in rows])
        return batch.pin_memory() if self.device.type == "cuda" else batch
