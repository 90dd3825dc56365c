"""Linear heads on features. Axes: N rows, D width, K classes, E domains, G = K·E groups."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from cgsweep.backbones.encoder import save_tensors
from cgsweep.cache.keys import OmitFromKey
from cgsweep.core.frozen import Frozen
from cgsweep.training.energies import domain_logits, log_product

SHAPE = "head.json"
WEIGHTS = "head.safetensors"
# The most values in one rows × groups table. Rows are taken in slices that stay under it.
MAX_TABLE = 2**24


class HeadShape(Frozen):
    """The sizes and the kind of a head."""

    kind: Literal["linear", "energy"] = "linear"
    """A linear head predicts from its class logits; an energy head sums over groups."""
    width: int
    """The number of features."""
    classes: int
    """The number of classes."""
    attributes: tuple[int, ...] = ()
    """The size of each attribute that has a linear map of its own."""
    seen_groups: int = 0
    """For an energy head, the number of groups that have training rows."""
    unit_features: bool = True
    """Whether features are scaled to unit length."""
    unit_rows: bool = True
    """Whether weight rows are scaled to unit length, in which case there is no bias."""
    temperature: Annotated[float, OmitFromKey(1.0)] = 1.0
    """Divides the log-probabilities of the classes. It is fitted after training."""


class Head(nn.Module):
    """Linear maps from features to the logits of the class, and optionally of the attributes.

    Args:
        shape: The head's sizes and kind.
        scale: The logit scale β.
    """

    def __init__(self, shape: HeadShape, scale: float = 1.0):
        super().__init__()
        self.shape = shape
        self.class_weight = nn.Parameter(torch.zeros(shape.classes, shape.width))
        self.attribute_weight = nn.Parameter(torch.zeros(sum(shape.attributes), shape.width))
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale)), requires_grad=False)
        energy = shape.kind == "energy"
        biased = not shape.unit_rows and not energy
        self.class_bias = nn.Parameter(torch.zeros(shape.classes)) if biased else None
        self.attribute_bias = nn.Parameter(torch.zeros(sum(shape.attributes))) if biased else None
        if energy:
            self.learned_bias = nn.Parameter(torch.zeros(shape.seen_groups))
            # log q(g) − B(g) for every group, filled in after training.
            self.group_offset = nn.Buffer(torch.zeros(shape.classes, math.prod(shape.attributes)))

    def embed(self, features_ND: Tensor) -> Tensor:
        """Return the features as the head reads them: of unit length, if its shape says so."""
        return normalize(features_ND, dim=1) if self.shape.unit_features else features_ND

    def class_rows(self) -> Tensor:
        """Return the class weights, as classes × width, without the logit scale."""
        return self._rows(self.class_weight)

    def attribute_rows(self) -> Tensor:
        """Return the weights of all attributes' values, without the logit scale."""
        return self._rows(self.attribute_weight)

    def row_products(self, train_attributes: bool) -> Tensor:
        """Return W₁W₂ᵀ, the products of the class rows with the attribute rows."""
        others = self.attribute_rows()
        return self.class_rows() @ (others if train_attributes else others.detach()).T

    def class_logits(self, z_ND: Tensor) -> Tensor:
        """Return the logits of the classes, as rows × classes, with the logit scale."""
        return linear(z_ND, self.log_scale.exp() * self.class_rows(), self.class_bias)

    def attribute_logits(self, z_ND: Tensor) -> Tensor:
        """Return the logits of all attributes' values, side by side."""
        return linear(z_ND, self.log_scale.exp() * self.attribute_rows(), self.attribute_bias)

    def negative_energies(self, z_ND: Tensor) -> Tensor:
        """Return −E(x, g), the sum of the class's and the attributes' logits, as N × K × E."""
        total = self.class_logits(z_ND)
        for logits in self.attribute_logits(z_ND).split(self.shape.attributes, dim=1):
            total = (total[:, :, None] + logits[:, None, :]).flatten(1)
        return total.view(len(z_ND), self.shape.classes, -1)

    def slices(self, z_ND: Tensor) -> tuple[Tensor, ...]:
        """Split rows into parts whose rows × groups tables fit in 64 MiB."""
        groups = self.shape.classes * math.prod(self.shape.attributes)
        return z_ND.split(max(1, MAX_TABLE // groups))

    def log_probabilities(self, features_ND: Tensor) -> Tensor:
        """Return the log-probability of each class, from an encoder's raw features."""
        z_ND = self.embed(features_ND)
        if self.shape.kind == "linear":
            return (self.class_logits(z_ND) / self.shape.temperature).log_softmax(1)
        # Sum the attributes out first: the likeliest group need not be of the likeliest class.
        logits_NK = []
        for z in self.slices(z_ND):
            domains_NE = domain_logits(self.attribute_logits(z), self.shape.attributes)
            summed_NK = log_product(domains_NE, self.group_offset)
            logits_NK.append(self.class_logits(z) + summed_NK.float())
        return (torch.cat(logits_NK) / self.shape.temperature).log_softmax(1)

    @torch.no_grad()
    def normalize_rows(self) -> None:
        """Store the rows at the length that they are used at, so that heads can be averaged."""
        self.class_weight.copy_(self.class_rows())
        self.attribute_weight.copy_(self.attribute_rows())

    def save(self, folder: Path) -> None:
        """Write the shape and the weights into a folder."""
        unused = {"temperature"} if self.shape.temperature == 1 else None
        (folder / SHAPE).write_text(self.shape.model_dump_json(indent=2, exclude=unused))
        save_tensors(self.state_dict(), folder / WEIGHTS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a head that `save` wrote."""
        head = cls(HeadShape.model_validate_json((folder / SHAPE).read_text()))
        head.load_state_dict(load_file(folder / WEIGHTS))
        return head

    def _rows(self, weight: Tensor) -> Tensor:
        return normalize(weight, dim=1) if self.shape.unit_rows else weight
