"""Random views of an image, as TPT draws them, made on the device that holds the image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lightning_tta.data.augmix import UNMIXED, Mixture, draw_mixture, mix

Augment = Literal["augmix", "crop", "augmix_altered"]
CROP_RATIOS = (3 / 4, 4 / 3)


@dataclass(frozen=True)
class Recipe:
    """How a sample's views are drawn. `count` includes the plain view."""

    count: int = 1
    augment: Augment = "augmix"
    seed: int = 0
    min_area: float = 0.08


@dataclass(frozen=True)
class Pixels:
    """The input that an image encoder expects. `mean` and `std` are 3 × 1 × 1, in levels from 0 to 255."""

    size: tuple[int, int]
    mean: Tensor
    std: Tensor

    def standardise(self, images: Tensor) -> Tensor:
        return images.to(torch.float32, copy=True).sub_(self.mean).div_(self.std)


@dataclass(frozen=True)
class Crop:
    """A view before it is mixed and standardised: 3 × height × width, in levels from 0 to 255."""

    levels: Tensor
    mixture: Mixture = UNMIXED


def random_crops(image: Tensor, path: str, recipe: Recipe, size: tuple[int, int]) -> Iterator[Crop]:
    """For views 1 to count − 1 of a uint8 image (3 × height × width).

    Each view has its own generator, seeded by the sample's path, so that it is the same in any order, on any device
    and among any number of views.
    """
    source = image.movedim(0, 2)[None].movedim(3, 1)  # with strides that torch takes for channels last, the fastest
    source = source if image.is_cpu else source.float()  # only the CPU resizes bytes
    for view in range(1, recipe.count):
        generator = Random(f"{recipe.seed}/{view}/{path}")
        top, left, height, width = draw_box(generator, image.shape[1], image.shape[2], recipe.min_area)
        box = source[:, :, top : top + height, left : left + width]
        crop = interpolate(box, size, mode="bilinear", antialias=True)[0]
        crop = crop.flip(-1) if generator.random() < 0.5 else crop
        yield Crop(crop) if recipe.augment == "crop" else Crop(crop, draw_mixture(generator, size))


def finished_views(crops: list[Crop], recipe: Recipe, pixels: Pixels) -> Tensor:
    """Crops of any samples, mixed and standardised together: n × 3 × height × width."""
    levels = torch.stack([crop.levels for crop in crops])
    if levels.is_floating_point():
        levels = levels.round_().byte()
    if all(crop.mixture is UNMIXED for crop in crops):
        return pixels.standardise(levels)
    mixed, total_weight = mix(levels, [crop.mixture for crop in crops], every_link=recipe.augment == "augmix_altered")
    # AugMix mixes standardised images, which matters where the weights do not total one.
    return mixed.sub_(total_weight * pixels.mean).div_(pixels.std)


def draw_box(generator: Random, height: int, width: int, min_area: float) -> tuple[int, int, int, int]:
    """Top, left, height and width, distributed as in torchvision's RandomResizedCrop."""
    for _ in range(10):
        area = height * width * generator.uniform(min_area, 1)
        ratio = math.exp(generator.uniform(*map(math.log, CROP_RATIOS)))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < h <= height and 0 < w <= width:
            return int(generator.random() * (height - h + 1)), int(generator.random() * (width - w + 1)), h, w
    h, w = min(height, round(width / CROP_RATIOS[0])), min(width, round(height * CROP_RATIOS[1]))
    return (height - h) // 2, (width - w) // 2, h, w
