"""Tensor functions that methods share. V counts views, C classes and D features."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_tta.errors import require

CONFIDENT_FRACTION = 0.1


def entropy(logits: Tensor) -> Tensor:
    """The entropy of softmax(logits) in nats: … × C → …"""
    log_probabilities = logits.log_softmax(dim=-1)
    return -(log_probabilities.exp() * log_probabilities).sum(dim=-1)


def marginal_entropy(logits: Tensor) -> Tensor:
    """The entropy of the views' mean probabilities: … × V × C → …"""
    return entropy(logits.log_softmax(dim=-1).logsumexp(dim=-2))


def certainty(logits: Tensor) -> Tensor:
    """One minus the normalised entropy, from 0 (uniform) to 1: … × C → …"""
    return (1 - entropy(logits) / math.log(logits.shape[-1])).clamp(min=0)


def confident_views(logits: Tensor, fraction: float = CONFIDENT_FRACTION) -> Tensor:
    """Indices of the ⌊fraction·V⌋ views of lowest entropy, lowest first, and at least one: … × V × C → … × count"""
    count = max(int(logits.shape[-2] * fraction), 1)
    return entropy(logits).argsort(dim=-1, stable=True)[..., :count]


def require_selectable(views: int, fraction: float = CONFIDENT_FRACTION) -> None:
    require(0 < fraction <= 1, f"The fraction of confident views must be above 0 and at most 1, not {fraction}.")
    require(
        int(views * fraction) >= 1,
        f"Too few views to select from: {fraction:.0%} of {views} is none. "
        f"Use --model.views={math.ceil(1 / fraction)} or more, on images or on features with that many.",
    )


def require_poolable(views: int) -> None:
    """`pool` takes one view as it is, and selects among several."""
    if views > 1:
        require_selectable(views)


def pool(features: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """The mean feature (not renormalised) and mean logits of the confident views, as TDA pools: → D, C"""
    if len(features) == 1:
        return features[0], logits[0]
    selected = confident_views(logits)
    return features[selected].mean(dim=0), logits[selected].mean(dim=0)


def mean_prototypes(text: list[Tensor]) -> Tensor:
    """The unit mean of each class's unit text features: C tensors of n × D → C × D"""
    return normalize(torch.stack([sentences.mean(dim=0) for sentences in text]), dim=-1)
