"""Random views of an image, as TPT draws them, made on the device that holds the image."""

import math
from dataclasses import dataclass
from random import Random
from typing import Literal

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resized_crop

from lightning_tta.data.augmix import draw_mixture, mix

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
        return (images - self.mean).div_(self.std)


def random_views(image: Tensor, path: str, recipe: Recipe, pixels: Pixels) -> Tensor:
    """Views 1 to count − 1 of a uint8 image (3 × height × width), standardised.

    Each view has its own generator, seeded by the sample's path, so that it is the same in any order, on any device
    and among any number of views.
    """
    generators = [Random(f"{recipe.seed}/{view}/{path}") for view in range(1, recipe.count)]
    crops = torch.stack([_random_crop(image, generator, recipe.min_area, pixels.size) for generator in generators])
    if recipe.augment == "crop":
        return pixels.standardise(crops)
    mixtures = [draw_mixture(generator, pixels.size) for generator in generators]
    mixed, total_weight = mix(crops, mixtures, every_link=recipe.augment == "augmix_altered")
    # AugMix mixes standardised images, which matters where the weights do not total one.
    return mixed.addcmul_(total_weight, pixels.mean, value=-1).div_(pixels.std)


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


def _random_crop(image: Tensor, generator: Random, min_area: float, size: tuple[int, int]) -> Tensor:
    crop = resized_crop(image, *draw_box(generator, image.shape[1], image.shape[2], min_area), list(size))
    return crop.flip(-1) if generator.random() < 0.5 else crop
