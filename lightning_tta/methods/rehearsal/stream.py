"""What the zero-shot logits of n past samples say about the stream, and how to correct their bias."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.special import entr

FULL_DOUBT = 1 / 3.5  # the expected error at which the votes have their full weight
PLAUSIBLE = 0.03  # of a typical class's share
LENIENCE = 1.2
BALANCE, BALANCE_STEPS = 0.8, 5
MANY_CLASSES = 8  # from which the median is fully trusted
PRIOR_COUNT = 2  # samples credited to every class, so that a short stream shows little imbalance
OVERSHOOT = 0.1  # of the median's logarithm, so that a typical class also gains on those that swallow their lookalikes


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


def agreements(probabilities: Tensor, nearest: Tensor, mutual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Persistence, coherence and each class's distinctness, from n × C and the neighbours (n × k).

    The first two say how alike consecutive samples and mutual neighbours are classified, from 0 (chance) to 1. A class
    is distinct if neighbours agree on it about as well as on others. An absent one is scattered over their clusters.
    """

    def correlation(products: Tensor, squares: Tensor) -> Tensor:
        return (products / (squares + 1e-9)).clamp(1e-3, 1)

    deviations = probabilities - probabilities.mean(dim=0)
    consecutive = (deviations[1:] * deviations[:-1]).sum()
    alike = embedding_bag(nearest, deviations, mode="sum", per_sample_weights=mutual).mul_(deviations).sum(dim=0)
    squares = deviations.square_()
    identical = mutual.sum(dim=1) @ squares
    coherence = correlation(alike.sum(), identical.sum())
    distinctness = (LENIENCE * correlation(alike, identical) / coherence).clamp(max=1).square()
    return correlation(consecutive, squares[1:].sum()), coherence, distinctness


def balancing_bias(probabilities: Tensor, plausible: Tensor, lift_only: bool) -> Tensor:
    """A bias that moves each plausible class's mass part of the way to the median: n × C, C → C

    Lifting goes by the median of all classes. Where most are absent it is near zero, so none of them is lifted.
    """
    bias = torch.zeros_like(probabilities[0])
    for _ in range(BALANCE_STEPS):
        factors = bias.exp()
        log_mass = (factors * ((probabilities @ factors).reciprocal() @ probabilities) + PRIOR_COUNT).log()
        median = log_mass.where(plausible | lift_only, torch.nan).nanquantile(0.5)
        bias = BALANCE * (bias + median + OVERSHOOT - log_mass) * plausible
        if lift_only:
            bias = bias.clamp(min=0)
    # Only the other classes say what is typical. Two of them may have any sizes.
    return bias * ((plausible.sum() - 2) / (MANY_CLASSES - 2)).clamp(0, 1)
