"""The two things that the trainer can train: a head on fixed features, or an encoder and a head.

Both give the inputs and the index of each batch (`batches`), its gradients and loss (`backward`),
and a copy of the head (`head_copy`) to validate on their `features`.
"""

import copy
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat, tee
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample
from torch.nn.modules.batchnorm import _BatchNorm

from cgsweep.cache.keys import OmitFromKey
from cgsweep.core.frozen import Frozen
from cgsweep.training.batches import Batch
from cgsweep.training.compute.precision import Precision
from cgsweep.training.compute.transfers import to_device
from cgsweep.training.gradients import GradientAccumulator
from cgsweep.training.heads import Head
from cgsweep.training.loss import Loss, Terms, with_total
from cgsweep.training.reading import Reader
from cgsweep.training.validation import FeatureStream

BatchNormMode = Literal["fixed", "live"]
Augmentation = Literal["none", "crop", "crop_flip"]
Index = Tensor | slice
# The least share of the area that a crop keeps: the CFA paper's for CLIP, and for DINOv2.
_LEAST_AREA = {"crop": 0.9, "crop_flip": 0.08}
_MOST_STRETCH = math.log(4 / 3)


@dataclass
class TrainableHead:
    """A head on fixed features.

    With a projector P, it trains on normalise(zP), and its weights are then normalise(WP).
    """

    activity = "Training a head"
    has_encoder = False

    head: Head
    loss: Loss
    features: FeatureStream
    rows: np.ndarray
    one_batch: bool = False
    projector: Tensor | None = None

    def __post_init__(self) -> None:
        self.modules, self.lr_factors = nn.ModuleDict({"head": self.head}), {"head": 1.0}
        z = torch.cat([self.head.embed(batch) for batch in self.features(self.rows)])
        self.z = z if self.projector is None else self.head.embed(z @ self.projector)
        self.precision = Precision(z.device)

    def batches(self, order: Iterator[np.ndarray]) -> Iterator[tuple[Tensor, Index]]:
        if self.one_batch:
            return repeat((self.z, slice(None)))
        indices = (to_device(torch.from_numpy(index), self.z.device) for index in order)
        return ((self.z.index_select(0, index), index) for index in indices)

    def backward(self, inputs: Tensor, batch: Batch) -> Terms:
        terms = with_total(self.loss(self.head, inputs, batch))
        terms["loss"].backward()
        return terms

    @torch.no_grad()
    def head_copy(self) -> Head:
        head = copy.deepcopy(self.head)
        if self.projector is not None:
            for weight in (head.class_weight, head.attribute_weight):
                weight.copy_(weight @ self.projector)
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
    last_blocks: Annotated[int | None, OmitFromKey(None)] = None
    """Train only this many top blocks, and what follows them."""
    lora_rank: Annotated[int | None, OmitFromKey(None)] = None
    """Train only LoRA adapters of this rank."""
    encoder_lr_factor: Annotated[float, OmitFromKey(1.0)] = 1.0


class TrainableNetwork:
    """An encoder and its head.

    `reader` gives the training batches, and `validating` those for validation, which runs in the
    precision of training. The `frozen` layers stay in eval mode, so they neither drop out nor
    update their statistics.
    """

    activity = "Fine-tuning"
    has_encoder = True

    def __init__(
        self,
        head: Head,
        loss: Loss,
        reader: Reader,
        rows: np.ndarray,
        options: FinetuneOptions,
        validating: Reader,
        frozen: Collection[nn.Module] = (),
    ):
        head.requires_grad_(options.train_head)
        head.log_scale.requires_grad_(options.train_head and options.learn_scale)
        self.modules = nn.ModuleDict({"encoder": reader.encoder, "head": head})
        self.lr_factors = {"encoder": options.encoder_lr_factor, "head": options.head_lr_factor}
        self.precision = reader.fastest_precision()
        self.features: FeatureStream = partial(validating.features, precision=self.precision)
        self._head, self._reader, self._rows, self._options = head, reader, rows, options
        self._frozen = frozen
        self._accumulate = GradientAccumulator(
            reader.encoder, head, loss, options.micro_batch, reader.encode, self.precision
        )

    def batches(self, order: Iterator[np.ndarray]) -> Iterator[tuple[Tensor, Index]]:
        indices, read_ahead = tee(order)
        batches = self._reader.batches(self._rows[index] for index in read_ahead)
        for index, inputs in zip(indices, batches, strict=True):
            on_device = to_device(torch.from_numpy(index), inputs.device)
            yield augment(inputs, self._options.augmentation), on_device

    def backward(self, inputs: Tensor, batch: Batch) -> Terms:
        # Validation leaves the encoder in eval mode.
        if not (encoder := self._reader.encoder).training:
            for layer in encoder.train().modules():
                if isinstance(layer, _BatchNorm) and self._options.batchnorm == "fixed":
                    layer.eval()
                elif layer in self._frozen:
                    layer.training = False  # `eval` would also reach the top blocks inside it.
        return self._accumulate(inputs, batch)

    def head_copy(self) -> Head:
        return copy.deepcopy(self._head)


def augment(images: Tensor, kind: Augmentation) -> Tensor:
    """Return random resized crops of a whole batch, on its device."""
    if kind == "none":
        return images
    area, stretch, x, y, flip = torch.rand(5, len(images), device=images.device)
    area = 1 - area * (1 - _LEAST_AREA[kind])
    # A crop of this area fits in the image only up to a ratio of 1 / area.
    ratio = ((2 * stretch - 1) * (-area.log()).clamp(max=_MOST_STRETCH)).exp()
    width, height = (area * ratio).sqrt(), (area / ratio).sqrt()
    sign = torch.where(flip < 0.5, -1.0, 1.0) if kind == "crop_flip" else 1.0
    zero = torch.zeros_like(area)
    transform = torch.stack(
        [sign * width, zero, (2 * x - 1) * (1 - width), zero, height, (2 * y - 1) * (1 - height)], 1
    )
    grid = affine_grid(transform.view(-1, 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images.float(), grid, padding_mode="border", align_corners=False)
