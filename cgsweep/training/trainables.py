"""The two things that the trainer can train: a head on fixed features, or an encoder and a head.

Both give the inputs and the index of each batch (`batches`), its gradients and loss (`backward`),
and a copy of the head (`head_copy`) to validate on their `features`.
"""

import copy
from collections.abc import Iterator
from itertools import repeat, tee
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cgsweep.core.frozen import Frozen
from cgsweep.training.augment import Augmentation, augment
from cgsweep.training.batches import Batch
from cgsweep.training.gradients import GradientAccumulator
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss, Terms, with_total
from cgsweep.training.reading import Reader
from cgsweep.training.validation import FeatureStream

BatchNormMode = Literal["fixed", "live"]
Index = Tensor | slice


class TrainableHead:
    """A head on fixed features.

    With a projector P, it trains on normalise(zP), and its weights are then normalise(WP).
    """

    activity = "Training a head"
    has_encoder = False

    def __init__(
        self,
        head: Head,
        loss: Loss,
        features: FeatureStream,
        rows: np.ndarray,
        one_batch: bool = False,
        projector: Tensor | None = None,
    ):
        self.head, self.features = head, features
        self.modules, self.lr_factors = nn.ModuleDict({"head": head}), {"head": 1.0}
        self._loss, self._one_batch, self._projector = loss, one_batch, projector
        z = torch.cat([head.embed(batch) for batch in features(rows)])
        self.z = z if projector is None else head.embed(z @ projector)

    def batches(self, order: Iterator[np.ndarray]) -> Iterator[tuple[Tensor, Index]]:
        if self._one_batch:
            return repeat((self.z, slice(None)))
        indices = (torch.from_numpy(index).to(self.z.device) for index in order)
        return ((self.z.index_select(0, index), index) for index in indices)

    def backward(self, inputs: Tensor, batch: Batch) -> Terms:
        terms = with_total(self._loss(self.head, inputs, batch))
        terms["loss"].backward()
        return terms

    @torch.no_grad()
    def head_copy(self) -> Head:
        head = copy.deepcopy(self.head)
        if self._projector is not None:
            for weight in (head.class_weight, head.attribute_weight):
                weight.copy_(weight @ self._projector)
            head.normalize_rows()
        return head


class FinetuneOptions(Frozen):
    """What a fine-tune trains, and how its encoder sees the inputs."""

    train_head: bool = True
    learn_scale: bool = False
    head_lr_factor: float = 1.0
    batchnorm: BatchNormMode = "fixed"
    augmentation: Augmentation = "none"
    micro_batch: int = 128


class TrainableNetwork:
    """An encoder and its head."""

    activity = "Fine-tuning"
    has_encoder = True

    def __init__(
        self, head: Head, loss: Loss, reader: Reader, rows: np.ndarray, options: FinetuneOptions
    ):
        head.requires_grad_(options.train_head)
        head.log_scale.requires_grad_(options.train_head and options.learn_scale)
        self.modules = nn.ModuleDict({"encoder": reader.encoder, "head": head})
        self.lr_factors = {"encoder": 1.0, "head": options.head_lr_factor}
        self.features: FeatureStream = reader.features
        self._head, self._reader, self._rows, self._options = head, reader, rows, options
        self._accumulate = GradientAccumulator(reader.encoder, head, loss, options.micro_batch)

    def batches(self, order: Iterator[np.ndarray]) -> Iterator[tuple[Tensor, Index]]:
        indices, read_ahead = tee(order)
        batches = self._reader.batches(self._rows[index] for index in read_ahead)
        for index, inputs in zip(indices, batches, strict=True):
            yield inputs, torch.from_numpy(index).to(inputs.device, non_blocking=True)

    def augment(self, inputs: Tensor) -> Tensor:
        return augment(inputs, self._options.augmentation)

    def backward(self, inputs: Tensor, batch: Batch) -> Terms:
        # Validation leaves the encoder in eval mode.
        if not (encoder := self._reader.encoder).training:
            for layer in encoder.train().modules():
                if isinstance(layer, _BatchNorm) and self._options.batchnorm == "fixed":
                    layer.eval()
        return self._accumulate(inputs, batch)

    def head_copy(self) -> Head:
        return copy.deepcopy(self._head)
