"""Random resized crops of a whole batch, on its device."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

Augmentation = Literal["none", "crop", "crop_flip"]
# The least share of the area that a crop keeps: the CFA paper's for CLIP, and for DINOv2.
_LEAST_AREA = {"crop": 0.9, "crop_flip": 0.08}
_MOST_STRETCH = math.log(4 / 3)


def augment(images: Tensor, kind: Augmentation) -> Tensor:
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
