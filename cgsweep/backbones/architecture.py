"""The description of an encoder: enough to rebuild it, and its preprocessing, offline."""

from typing import Literal

import numpy as np
from PIL import Image
from pydantic import Field, JsonValue

from cgsweep.core.frozen import Frozen
from cgsweep.core.spec import Modality

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Family = Literal["timm", "open_clip", "hf", "none"]


class Crop(Frozen):
    """Resize bicubically, then take the centre square."""

    size: int
    short_side: int
    squash: bool = False
    """Resize both sides alike, as SigLIP's models were trained."""

    def apply(self, image: Image.Image) -> np.ndarray:
        """uint8, 3 × size × size."""
        # Cropping in source coordinates keeps a very long strip from being enlarged whole.
        share = self.size / self.short_side
        width, height = image.size
        box_width = share * (width if self.squash else min(width, height))
        box_height = share * (height if self.squash else min(width, height))
        left, top = (width - box_width) / 2, (height - box_height) / 2
        box = (left, top, left + box_width, top + box_height)
        resized = image.resize((self.size, self.size), Image.Resampling.BICUBIC, box)
        return np.asarray(resized).transpose(2, 0, 1)


class Architecture(Frozen):
    family: Family
    modality: Modality
    config: dict[str, JsonValue] = Field(default_factory=dict)
    """What the family's `rebuild` takes."""
    crop: Crop | None = None
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD
    max_tokens: int | None = None


class Backbone(Frozen):
    """A pretrained encoder. In a cache key it is its architecture and weights, never its name."""

    name: str
    architecture: Architecture
    weights: str
    """The digest of the weights, with those of the text tower and the vocabulary."""
    width: int
    parameters: int
    tags: tuple[str, ...]
    """What search spaces tell apart: clip, dinov2, batchnorm, text, vector."""

    @property
    def has_text_tower(self) -> bool:
        return "clip" in self.tags

    def key_fields(self) -> dict[str, object]:
        return {"architecture": self.architecture, "weights": self.weights}
