"""Per-class stores of the most confident samples, as fixed tensors. Nothing here waits for the device.

A store is a C × capacity tensor of entropies, infinite where a slot is empty, beside any number of
C × capacity × … tensors of contents, zero where it is empty.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_tta.methods.functional import confident_views


class Sample(NamedTuple):
    feature: Tensor  # D
    logits: Tensor  # C
    probabilities: Tensor  # C
    entropy: Tensor  # of the probabilities
    label: Tensor  # the best logit's class, of shape 1: indexing with a 0-d tensor would wait for the device


def confident(features: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """The confident views' features and logits."""
    if len(features) == 1:
        return features, logits
    selected = confident_views(logits)
    return features[selected], logits[selected]


def summarise(features: Tensor, logits: Tensor) -> Sample:
    """The means of these views' features (not renormalised), logits and probabilities."""
    feature, mean_logits, probabilities = (
        views.mean(dim=0) if len(views) > 1 else views[0] for views in (features, logits, logits.softmax(dim=1))
    )
    entropy = torch.special.entr(probabilities).sum()
    return Sample(feature, mean_logits, probabilities, entropy, mean_logits.argmax(dim=0, keepdim=True))


def scaled(entropy: Tensor, classes: int) -> Tensor:
    """Nats over bits, so at most ln 2. TDA's and DPE's thresholds assume this."""
    return entropy / math.log2(classes)


def empty_store(prototypes: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    """Entropies (C × capacity) and features (C × capacity × D)."""
    classes, width = prototypes.shape
    features = prototypes.new_zeros(width, classes, capacity).permute(1, 2, 0)  # so laid out, `@` is twice as fast
    return prototypes.new_full((classes, capacity), math.inf), features


def offer(entropies: Tensor, label: Tensor, entropy: Tensor, *contents: tuple[Tensor, Tensor]) -> Tensor:
    """Put an entry in its class's emptiest or least confident slot, if its entropy is lower. Returns whether it was.

    Each of `contents` is one of the store's tensors with the entry's value for it.
    """
    worst, slot = entropies[label].max(dim=1)
    accepted = entropy < worst
    for held, value in ((entropies, entropy), *contents):
        held[label, slot] = torch.where(accepted, value, held[label, slot])
    return accepted


def affinity(similarity: Tensor, sharpness: float) -> Tensor:
    """Tip-Adapter's φ(s) = exp(−β(1 − s))"""
    return (similarity - 1).mul_(sharpness).exp_()


def as_logits(probabilities: Tensor) -> Tensor:
    """Finite logits whose softmax is proportional to these scores."""
    return probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log_()
