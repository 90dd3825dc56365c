"""Records that describe an encoder. Their fields are part of cache keys and exported models."""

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
    """Resizes an image bicubically, then takes its centre square."""

    size: int
    short_side: int
    squash: bool = False
    """Whether to ignore the aspect ratio, as SigLIP's models were trained."""

    def apply(self, image: Image.Image) -> np.ndarray:
        """Return the cropped image as uint8, 3 × size × size."""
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
    """Everything needed to rebuild an encoder and its preprocessing offline."""

    family: Family
    modality: Modality
    config: dict[str, JsonValue] = Field(default_factory=dict)
    """The argument of the family's `rebuild` function."""
    crop: Crop | None = None
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[float, float, float] = IMAGENET_STD
    max_tokens: int | None = None


class Backbone(Frozen):
    """A pretrained encoder. Cache keys use its architecture and weights, and ignore its name."""

    name: str
    architecture: Architecture
    weights: str
    """The digest of the weights, including any text tower and vocabulary."""
    width: int
    parameters: int
    tags: tuple[str, ...]
    """The modality and any of clip, dinov2 and batchnorm. Search spaces may depend on them."""
    weights_file: str | None = None
    """The user's file that replaces the pretrained weights."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the weights were loaded."""
    blocks: int | None = None
    """The number of blocks, for `adapt=last:N`. None in sweeps of the first release."""
    lora_layers: int | None = None
    """The number of weight matrices that `adapt=lora` adapts."""

    @property
    def has_text_tower(self) -> bool:
        return "clip" in self.tags

    def key_fields(self) -> dict[str, object]:
        return {"architecture": self.architecture, "weights": self.weights}
