"""AugMix (Hendrycks et al.) at severity 1 with TPT's nine operations, on batches of uint8 tensors.

torchvision's AugMix has other operations and magnitudes, so it cannot stand in.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

CHAINS, MAX_DEPTH, MAX_DEGREES = 3, 3, 3
Link = tuple[str, float]  # an operation and its amount


@dataclass(frozen=True)
class Mixture:
    crop_weight: float
    chain_weights: list[float]  # they total 1 − crop_weight
    chains: list[list[Link]]


UNMIXED = Mixture(1, [0] * CHAINS, [[]] * CHAINS)


def draw_mixture(generator: Random, size: tuple[int, int]) -> Mixture:
    crop_weight = generator.random()
    exponentials = [generator.expovariate(1) for _ in range(CHAINS)]  # normalised, they are Dirichlet(1, 1, 1)
    weights = [(1 - crop_weight) * value / sum(exponentials) for value in exponentials]
    depths = [1 + int(generator.random() * MAX_DEPTH) for _ in range(CHAINS)]
    return Mixture(crop_weight, weights, [[_draw_link(generator, size) for _ in range(depth)] for depth in depths])


def _draw_link(generator: Random, size: tuple[int, int]) -> Link:
    name = NAMES[int(generator.random() * len(NAMES))]
    level = generator.uniform(0.1, 1)
    sign = 1 if generator.random() < 0.5 else -1
    match name:
        case "rotate":
            return name, sign * int(MAX_DEGREES * level)
        case "solarize":
            return name, 256 - int(25.6 * level)
        case "shear_x" | "shear_y":
            return name, sign * 0.03 * level
        case "translate_x" | "translate_y":
            return name, sign * int(size[name == "translate_x"] * level / 30)
    return name, 0


def mix(crops: Tensor, mixtures: list[Mixture], every_link: bool) -> tuple[Tensor, Tensor]:
    """The weighted sum of each crop (n × 3 × h × w) and its chains, and the total of its weights (n × 1 × 1 × 1).

    With `every_link`, a chain is added after each link and not once at its end, as in the IMA and TMA authors' code.
    """
    count = len(mixtures)
    chains = [mixture.chains[number] for number in range(CHAINS) for mixture in mixtures]
    weights = [mixture.chain_weights[number] for number in range(CHAINS) for mixture in mixtures]
    totals = _per_image([mixture.crop_weight for mixture in mixtures], crops)
    mixed, images = crops.float().mul_(totals), list(crops) * CHAINS
    floats = torch.empty_like(mixed)
    for depth in range(MAX_DEPTH):
        _apply_(images, {row: chain[depth] for row, chain in enumerate(chains) if depth < len(chain)})
        if every_link or depth == MAX_DEPTH - 1:
            due = [
                weight * (depth < len(chain) or not every_link) for weight, chain in zip(weights, chains, strict=True)
            ]
            for number, weight in enumerate(_per_image(due, crops).split(count)):
                mixed.addcmul_(floats.copy_(torch.stack(images[number * count :][:count])), weight)
                totals += weight
    return mixed, totals


def _apply_(images: list[Tensor], links: dict[int, Link]) -> None:
    """Each operation is called once, on all the images that take it."""
    amounts_by_operation = defaultdict[str, dict[int, float]](dict)
    for row, (name, amount) in links.items():
        if amount or name not in ("rotate", "translate_x", "translate_y"):
            amounts_by_operation[name][row] = amount
    for name, amounts in amounts_by_operation.items():
        results = OPERATIONS[name](torch.stack([images[row] for row in amounts]), list(amounts.values()))
        for row, result in zip(amounts, results, strict=True):
            images[row] = result


def _per_image(values: list[float], images: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(images.device, non_blocking=True).view(-1, 1, 1, 1)


def _autocontrast(images: Tensor, _: list[float]) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    flat = low == high
    above = (images - low.masked_fill(flat, 0)).float()
    return _truncated(above.mul_(255).div_((high - low).masked_fill(flat, 255)))


def _equalize(images: Tensor, _: list[float]) -> Tensor:
    """torchvision's does the same with one more pass over the pixels, and this is the dearest operation."""
    levels, identity = images.flatten(2).long(), torch.arange(256, device=images.device)
    counts = levels.new_zeros(*images.shape[:2], 256).scatter_add_(2, levels, levels.new_ones(1).expand_as(levels))
    below = counts.cumsum(dim=2) - counts
    step = (below * (counts > 0)).amax(dim=2, keepdim=True) // 255
    table = ((below + step // 2) // step.clamp(min=1)).clamp_(max=255).where(step > 0, identity)
    return table.byte().gather(2, levels).view_as(images)


def _solarize(images: Tensor, thresholds: list[float]) -> Tensor:
    # A mask of 255 from the threshold on. On the CPU, comparing would take several times as long.
    kept = _per_image([threshold - 1 for threshold in thresholds], images, torch.uint8)
    return images.maximum(kept).sub_(kept).clamp_(max=1).mul_(255).bitwise_xor_(images)


def _rows_from(images: Tensor, top: Tensor | int, left: Tensor, height: int, width: int) -> Tensor:
    """`height` rows of each image from `top` on, each of `width` pixels from its own `left` on."""
    stride = images.shape[-1]
    starts = torch.arange(0, images.numel(), stride, device=images.device).view(*images.shape[:-1], 1)[:, :, :height]
    windows = images.flatten().unfold(0, width, 1)
    return windows.index_select(0, (starts + (top * stride + left)).flatten()).view(*starts.shape[:-1], width)


def _translate(images: Tensor, downs: list[float], rights: list[float]) -> Tensor:
    margin = int(max(map(abs, downs + rights)))
    top, left = (_per_image([margin + shift for shift in each], images, torch.long) for each in (downs, rights))
    return _rows_from(pad(images, [margin] * 4), top, left, *images.shape[2:])


def _shear_rows(images: Tensor, shears: list[float]) -> Tensor:
    """Row y is read shear·(y + ½) pixels further right, so it is a blend of two whole shifts of that row."""
    height, width = images.shape[2:]
    margin = math.ceil(max(map(abs, shears)) * height) + 1
    shifts = _per_image(shears, images) * (torch.arange(height, device=images.device).view(-1, 1) + 0.5)
    whole = shifts.floor()
    edges = [images[..., column, None].expand(-1, -1, -1, margin) for column in (0, -1)]
    padded = torch.cat([edges[0], images, edges[1]], dim=-1)
    rows = _rows_from(padded, 0, whole.long() + margin, height, width + 1).float()
    masks = pad(images.new_ones(width), [margin] * 2).unfold(0, width, 1)  # for each whole shift
    inside = masks.index_select(0, (shifts + 0.5).floor_().long().flatten() + margin).view(-1, 1, height, width)
    return _levels(torch.lerp(rows[..., :-1], rows[..., 1:], shifts - whole), inside)


@cache
def _rotations(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each whole angle from −MAX_DEGREES on: where each pixel is read from, and whether that is in the image."""
    turns = [cmath.rect(1, math.radians(degrees)) for degrees in range(-MAX_DEGREES, MAX_DEGREES + 1)]
    theta = [
        [[turn.real, -turn.imag * height / width, 0], [turn.imag * width / height, turn.real, 0]] for turn in turns
    ]
    grids = affine_grid(torch.tensor(theta, device=device), [len(turns), 1, height, width], align_corners=False)
    return grids, (grids.abs() <= 1).all(dim=-1)[:, None].byte()


def _rotate(images: Tensor, degrees: list[float]) -> Tensor:
    angles = _per_image([angle + MAX_DEGREES for angle in degrees], images, torch.long).flatten()
    grids, inside = (each.index_select(0, angles) for each in _rotations(*images.shape[2:], images.device))
    return _levels(grid_sample(images.float(), grids, padding_mode="border", align_corners=False), inside)


def _levels(sampled: Tensor, inside: Tensor) -> Tensor:
    """As Pillow ends a transform: truncated, and black outside. The nudge keeps a flat area at its level."""
    return _truncated(sampled.add_(1e-3)).mul_(inside)


def _truncated(levels: Tensor) -> Tensor:
    return levels.short().byte()  # on the CPU, three times as fast as in one step


OPERATIONS: dict[str, Callable[[Tensor, list[float]], Tensor]] = {
    "autocontrast": _autocontrast,
    "equalize": _equalize,
    "posterize": lambda images, _: images & 0b11110000,
    "rotate": _rotate,
    "solarize": _solarize,
    "shear_x": _shear_rows,
    "shear_y": lambda images, shears: _shear_rows(images.mT.contiguous(), shears).mT.contiguous(),
    "translate_x": lambda images, shifts: _translate(images, [0] * len(shifts), shifts),
    "translate_y": lambda images, shifts: _translate(images, shifts, [0] * len(shifts)),
}
NAMES = list(OPERATIONS)
