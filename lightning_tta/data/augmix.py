"""AugMix (Hendrycks et al.) at severity 1 with TPT's nine operations, on batches of uint8 tensors.

torchvision's AugMix has other operations and magnitudes, so it cannot stand in.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample
from torchvision.transforms.v2.functional import crop, equalize

CHAINS, MAX_DEPTH = 3, 3
Link = tuple[str, float]  # an operation and its amount


@dataclass(frozen=True)
class Mixture:
    crop_weight: float
    chain_weights: list[float]  # they total 1 − crop_weight
    chains: list[list[Link]]


def draw_mixture(generator: Random, size: tuple[int, int]) -> Mixture:
    crop_weight = generator.random()
    exponentials = [generator.expovariate(1) for _ in range(CHAINS)]  # normalised, they are Dirichlet(1, 1, 1)
    weights = [(1 - crop_weight) * value / sum(exponentials) for value in exponentials]
    depths = [1 + int(generator.random() * MAX_DEPTH) for _ in range(CHAINS)]
    return Mixture(crop_weight, weights, [[_draw_link(generator, size) for _ in range(depth)] for depth in depths])


def _draw_link(generator: Random, size: tuple[int, int]) -> Link:
    name = list(OPERATIONS)[int(generator.random() * len(OPERATIONS))]
    level = generator.uniform(0.1, 1)
    sign = 1 if generator.random() < 0.5 else -1
    amounts = {
        "rotate": sign * int(3 * level),
        "solarize": 256 - int(25.6 * level),
        "shear_x": sign * 0.03 * level,
        "shear_y": sign * 0.03 * level,
        "translate_x": sign * int(size[1] * level / 30),
        "translate_y": sign * int(size[0] * level / 30),
    }
    return name, amounts.get(name, 0)


def mix(crops: Tensor, mixtures: list[Mixture], every_link: bool) -> tuple[Tensor, Tensor]:
    """The weighted sum of each crop (n × 3 × h × w) and its chains, and the total of its weights (n × 1 × 1 × 1).

    With `every_link`, a chain is added after each link and not once at its end, as in the IMA and TMA authors' code.
    """
    totals = [mixture.crop_weight for mixture in mixtures]
    mixed = crops * _per_image(totals, crops)
    for chain in range(CHAINS):
        images = list(crops)
        for depth in range(MAX_DEPTH):
            views_by_operation = defaultdict(list)
            for view, mixture in enumerate(mixtures):
                if depth < len(mixture.chains[chain]):
                    views_by_operation[mixture.chains[chain][depth][0]].append(view)
            for name, views in views_by_operation.items():
                amounts = [mixtures[view].chains[chain][depth][1] for view in views]
                results = OPERATIONS[name](torch.stack([images[view] for view in views]), amounts)
                for view, result in zip(views, results, strict=True):
                    images[view] = result
                    if every_link or depth == len(mixtures[view].chains[chain]) - 1:
                        mixed[view].add_(result, alpha=mixtures[view].chain_weights[chain])
                        totals[view] += mixtures[view].chain_weights[chain]
    return mixed, _per_image(totals, crops)


def _per_image(values: list[float], images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(images.device, non_blocking=True).view(-1, 1, 1, 1)


def _autocontrast(images: Tensor, _: list[float]) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    flat = low == high
    return (images - low.masked_fill(flat, 0)).mul(255.0).div_((high - low).masked_fill(flat, 255)).byte()


def _solarize(images: Tensor, thresholds: list[float]) -> Tensor:
    return images ^ (images >= _per_image(thresholds, images, torch.uint8)).byte().mul_(255)


def _translate(images: Tensor, downs: list[float], rights: list[float]) -> Tensor:
    shifts = zip(images, downs, rights, strict=True)
    return torch.stack([crop(image, int(down), int(right), *image.shape[1:]) for image, down, right in shifts])


def _shear_rows(images: Tensor, shears: list[float]) -> Tensor:
    """Row y is read shear·(y + ½) pixels further right, so it is a blend of two whole shifts of that row."""
    count, channels, height, width = images.shape
    margin = math.ceil(max(map(abs, shears)) * height) + 1
    shifts = _per_image(shears, images) * (torch.arange(height, device=images.device).view(-1, 1) + 0.5)
    whole = shifts.floor()
    edges = [images[..., column, None].expand(-1, -1, -1, margin) for column in (0, -1)]
    padded = torch.cat([edges[0], images, edges[1]], dim=-1)
    starts = torch.arange(0, padded.numel(), padded.shape[-1], device=images.device).view(count, channels, height, 1)
    windows = padded.flatten().unfold(0, width + 1, 1)
    rows = windows.index_select(0, (starts + whole.long() + margin).flatten()).view(count, channels, height, -1).float()
    source = shifts + (torch.arange(width, device=images.device) + 0.5)
    inside = (source >= 0) & (source < width)
    return _levels(torch.lerp(rows[..., :-1], rows[..., 1:], shifts - whole), inside)


@cache
def _rotation(degrees: float, height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Where each pixel is read from, and whether that is within the image."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    theta = torch.tensor([[[cos, -sin * height / width, 0], [sin * width / height, cos, 0]]], device=device)
    grid = affine_grid(theta, [1, 1, height, width], align_corners=False)
    return grid, (grid.abs() <= 1).all(dim=-1)


def _rotate(images: Tensor, degrees: list[float]) -> Tensor:
    """There are only five angles. The images of each share one grid, as the channels of one image."""
    results = list(images)
    for angle in set(degrees) - {0}:
        numbers = [number for number, each in enumerate(degrees) if each == angle]
        grid, inside = _rotation(angle, images.shape[2], images.shape[3], images.device)
        channels = torch.cat([images[number] for number in numbers])[None].float()
        turned = _levels(grid_sample(channels, grid, padding_mode="border", align_corners=False), inside)
        for number, image in zip(numbers, turned[0].split(images.shape[1]), strict=True):
            results[number] = image
    return torch.stack(results)


def _levels(sampled: Tensor, inside: Tensor) -> Tensor:
    """As Pillow ends a transform: truncated, and black outside. The nudge keeps a flat area at its level."""
    return sampled.add_(1e-3).byte().mul_(inside.byte())


OPERATIONS: dict[str, Callable[[Tensor, list[float]], Tensor]] = {
    "autocontrast": _autocontrast,
    "equalize": lambda images, _: equalize(images),
    "posterize": lambda images, _: images & 0b11110000,
    "rotate": _rotate,
    "solarize": _solarize,
    "shear_x": _shear_rows,
    "shear_y": lambda images, shears: _shear_rows(images.mT.contiguous(), shears).mT.contiguous(),
    "translate_x": lambda images, shifts: _translate(images, [0] * len(shifts), shifts),
    "translate_y": lambda images, shifts: _translate(images, shifts, [0] * len(shifts)),
}
