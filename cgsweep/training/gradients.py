"""The gradient of one batch, in micro-batches, equal to that of the whole batch."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cgsweep.backbones.encoder import Encoder
from cgsweep.training.batches import Batch
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss


@dataclass
class Backward:
    encoder: Encoder
    head: Head
    loss: Loss
    micro_batch: int

    def __call__(self, inputs: Tensor, batch: Batch) -> None:
        """After running out of memory, it goes on with micro-batches of half the size."""
        while True:
            try:
                return self._accumulate(inputs, batch)
            except torch.OutOfMemoryError:
                self.micro_batch = min(self.micro_batch, len(inputs)) // 2
                if self.micro_batch < 2:
                    raise
            # Out here, where the exception no longer holds the failed pass's tensors.
            self.encoder.zero_grad()
            self.head.zero_grad()

    def _accumulate(self, inputs: Tensor, batch: Batch) -> None:
        assert isinstance(batch.index, Tensor)
        count = math.ceil(len(inputs) / self.micro_batch)
        parts = inputs.tensor_split(count)
        if count == 1 or self.loss.row_wise:
            for part, index in zip(parts, batch.index.tensor_split(count), strict=True):
                loss = self._loss(self._encode(part), Batch(batch.data, index))
                (loss * (len(part) / len(inputs))).backward()
            return

        # The loss needs all rows at once: take its gradient at the features, then push each
        # part of that through the encoder, with the same dropout and BatchNorm state as before.
        buffers = [buffer.clone() for buffer in self.encoder.buffers()]
        with torch.no_grad(), torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
            features = torch.cat([self._encode(part) for part in parts])
            for buffer, before in zip(self.encoder.buffers(), buffers, strict=True):
                buffer.copy_(before)
        self._loss(features.requires_grad_(), batch).backward()
        assert features.grad is not None
        for part, gradient in zip(parts, features.grad.tensor_split(count), strict=True):
            self._encode(part).backward(gradient)

    def _encode(self, inputs: Tensor) -> Tensor:
        # The head stays in float32: at a logit scale of 100, bf16 would round logits by 0.25.
        bf16 = inputs.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=bf16):
            return self.encoder(inputs)

    def _loss(self, features: Tensor, batch: Batch) -> Tensor:
        return self.loss(self.head, self.head.embed(features), batch)
