"""What the zero-shot logits of n past samples say about the stream, and how to correct their bias."""

import torch
from torch import Tensor
from torch.special import entr

FULL_DOUBT = 1 / 3  # the expected error at which the votes have their full weight
PLAUSIBLE = 0.03  # of a typical class's share
BALANCE, BALANCE_STEPS = 0.75, 5


def perplexity(shares: Tensor) -> Tensor:
    """The effective number of classes: C → scalar"""
    return entr(shares).sum().exp()


def doubt(probabilities: Tensor) -> Tensor:
    """From 0 to 1, in proportion to the error rate that the probabilities themselves expect: n × C → scalar"""
    return ((1 - probabilities.amax(dim=1).mean()) / FULL_DOUBT).clamp(max=1)


def spread(logits: Tensor, shares: Tensor) -> Tensor:
    """The mean standard deviation of a sample's logits, with each class weighted by its share: n × C, C → scalar"""
    return ((logits - (logits @ shares)[:, None]).square_() @ shares).sqrt().mean()


def plausible_classes(shares: Tensor) -> Tensor:
    """Whether each class gets enough probability to matter. Adding unrelated classes then changes little: C → C"""
    return shares > PLAUSIBLE / perplexity(shares)


def agreement(deviations: Tensor, partners: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """How alike samples and their partners are classified, from 0 (chance) to 1.

    Takes the probabilities less their mean (n × C), each row's weighted sum over its partners, and their total weight.
    """
    alike = torch.linalg.vecdot(deviations, partners).sum()
    identical = (torch.linalg.vecdot(deviations, deviations) * weights).sum()
    return (alike / (identical + 1e-6)).clamp(0, 1)


def balancing_bias(probabilities: Tensor, plausible: Tensor, lift_only: bool) -> Tensor:
    """A bias that moves each plausible class's mass part of the way to the median: n × C, C → C

    Lifting goes by the median of all classes. Where most are absent it is near zero, so none of them is lifted.
    """
    bias = torch.zeros_like(probabilities[0])
    for _ in range(BALANCE_STEPS):
        factors = bias.exp()
        log_mass = (factors * ((probabilities @ factors).reciprocal() @ probabilities)).log1p()
        median = log_mass.where(plausible | lift_only, torch.nan).nanquantile(0.5)
        bias = BALANCE * (bias + median - log_mass) * plausible
        if lift_only:
            bias = bias.clamp(min=0)
    return bias
