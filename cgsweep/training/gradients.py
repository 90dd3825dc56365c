"""Computing the gradient of one batch: in micro-batches that fit, and with cheaper arithmetic."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.amp import GradScaler

from cgsweep.backbones.encoder import Encoder
from cgsweep.training.batches import Batch
from cgsweep.training.compute.precision import Precision
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss, Terms, with_total


def backward_share(
    terms: Terms, share: float, totals: Terms, scaler: GradScaler | None = None
) -> None:
    """Backpropagate the loss of a share of the rows, and add that share of it to `totals`."""
    loss = terms["loss"] * share
    (scaler.scale(loss) if scaler else loss).backward()
    for name, value in terms.items():
        totals[name] = totals.get(name, 0) + value.detach() * share


@dataclass
class GradientAccumulator:
    encoder: Encoder
    head: Head
    loss: Loss
    micro_batch: int
    forward: Callable[[Tensor], Tensor] | None = None
    """Replaces the encoder's forward pass, if the inputs are cached activations."""
    precision: Precision | None = None
    """By default, the device's fastest. In fp16, the gradients come out scaled."""

    def __post_init__(self) -> None:
        self._precision = self.precision or Precision.fastest(self.head.log_scale.device)

    def __call__(self, inputs: Tensor, batch: Batch) -> Terms:
        """Compute the gradients and return the loss. Out of memory, halve the micro-batches."""
        while True:
            # Forward passes change BatchNorm's statistics, and a loss may change its memory.
            layers = (layer for layer in self.encoder.modules() if layer.training)
            buffers = {each: each.clone() for layer in layers for each in layer.buffers(False)}
            memory = {name: value.clone() for name, value in batch.data.memory.items()}
            try:
                return self._accumulate(inputs, batch, buffers)
            except torch.OutOfMemoryError:
                self.micro_batch = min(self.micro_batch, len(inputs)) // 2
                if self.micro_batch < 2:
                    raise
            # Undo the failed pass here, where the exception no longer holds its tensors.
            self.encoder.zero_grad()
            self.head.zero_grad()
            _restore(buffers)
            batch.data.memory = memory

    def _accumulate(self, inputs: Tensor, batch: Batch, buffers: dict[Tensor, Tensor]) -> Terms:
        count = math.ceil(len(inputs) / self.micro_batch)
        parts, totals, scaler = inputs.tensor_split(count), Terms(), self._precision.scaler
        if count == 1 or self.loss.row_wise:
            for part, rows in zip(parts, batch.split(count), strict=True):
                terms = self._terms(self._encode(part), rows)
                backward_share(terms, len(part) / len(inputs), totals, scaler)
            return totals

        # The loss needs all rows at once: take its gradient at the features, then push each
        # part of that through the encoder, with the same dropout and BatchNorm state as before.
        # Without gradients, a compiled encoder would be another graph, with other random draws.
        with torch.random.fork_rng([inputs.device] if inputs.is_cuda else []):
            features = torch.cat([self._encode(part).detach() for part in parts])
        backward_share(self._terms(features.requires_grad_(), batch), 1.0, totals, scaler)
        _restore(buffers)
        assert features.grad is not None
        for part, gradient in zip(parts, features.grad.tensor_split(count), strict=True):
            self._encode(part).backward(gradient)
        return totals

    def _encode(self, inputs: Tensor) -> Tensor:
        # The head stays in float32: at a logit scale of 100, bf16 would round logits by 0.25.
        with self._precision.autocast():
            return (self.forward or self.encoder)(inputs)

    def _terms(self, features: Tensor, batch: Batch) -> Terms:
        return with_total(self.loss(self.head, self.head.embed(features), batch))


def _restore(buffers: dict[Tensor, Tensor]) -> None:
    for buffer, saved in buffers.items():
        buffer.copy_(saved)


@contextmanager
def fast_products(device: torch.device) -> Iterator[None]:
    """Use TF32 on a GPU. On a CPU, flush denormals, which a confident softmax is full of."""
    before = torch.get_float32_matmul_precision()
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_float32_matmul_precision(before)
