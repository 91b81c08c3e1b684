"""The memory: fitted to n past samples without labels, then read once for each new sample."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from lightning_tta.linear import linear, outer_products
from lightning_tta.methods.rehearsal import stream

ROUNDS = 8
SHRINKAGE = 0.25  # of the covariance towards a sphere, in samples for each dimension
PRIOR_MASS = 2  # samples at the centre that each class mean starts from
SHARPNESS = 6
NEIGHBOURS = 10
FAMILIAR = 3  # mutual neighbours at which a sample is fully trusted to the memory
MEANS_WEIGHT, NEIGHBOURS_WEIGHT = 1.0, 1.5
MAX_TRUST, HALF_TRUST_SAMPLES = 0.8, 96
BLOCK = 512  # rows at a time, which keeps the temporaries small


class Memory(NamedTuple):
    centre: Tensor  # D
    whitening: Tensor  # D × D
    means: Tensor  # C × D, with `offsets` the classes' linear discriminant of a whitened feature
    offsets: Tensor  # C
    means_weight: Tensor
    keys: Tensor  # n × D, whitened and of unit length
    reach: Tensor  # n, each key's similarity to the last of its own neighbours
    votes: Tensor  # n × C, what each key adds to the logits of a mutual neighbour
    bias: Tensor  # C
    trust: Tensor
    persistence: Tensor  # how alike consecutive samples are classified

    def read(self, feature: Tensor) -> tuple[Tensor, Tensor]:
        """A correction to the zero-shot logits, and the weight that the corrected prediction deserves: D → C, scalar"""
        whitened = linear(feature - self.centre, self.whitening)
        similarities, nearest = linear(normalize(whitened, dim=0), self.keys).topk(NEIGHBOURS, sorted=False)
        mutual = (similarities >= self.reach[nearest]).to(feature.dtype)
        correction = torch.addcmul(self.bias, linear(whitened, self.means, self.offsets).softmax(0), self.means_weight)
        return correction.addmv_(self.votes[nearest].T, mutual), self.trust * (mutual.sum() / FAMILIAR).clamp(max=1)


def fit(features: Tensor, logits: Tensor, means: bool = True, neighbours: bool = True, balance: bool = True) -> Memory:
    """From features (n × D, in stream order) and their zero-shot logits (n × C). The flags leave parts out."""
    count = len(features)
    centre = features.mean(dim=0)
    whitening = whitening_of(features - centre)
    whitened = linear(features - centre, whitening)
    keys = normalize(whitened, dim=1)
    nearest, mutual, reach = mutual_neighbours(keys)

    labels = logits.softmax(dim=1)
    shares = labels.mean(dim=0)
    plausible, effective_classes = stream.plausible_classes(shares), stream.perplexity(shares)
    persistence, coherence, distinctness = stream.agreements(labels, nearest, mutual)
    doubt = stream.doubt(labels)
    full_means_weight = means * MEANS_WEIGHT * doubt * stream.spread(logits, shares)
    neighbour_weight = neighbours * NEIGHBOURS_WEIGHT * doubt**2 * coherence
    sharpness = SHARPNESS / effective_classes.sqrt()

    def coverage(labels: Tensor) -> Tensor:
        return (stream.perplexity(labels.mean(dim=0)) / plausible.sum()).clamp(max=1)

    def votes(labels: Tensor) -> Tensor:
        # Without taking off what unrelated neighbours would say, a class that the text favours swallows the rest.
        return (labels - (1 - coherence) * labels.mean(dim=0)).mul_(neighbour_weight)

    covered = coverage(labels)
    bias = balance * covered * stream.balancing_bias(labels, plausible, lift_only=False)
    reweight_(labels, bias)
    for _ in range(ROUNDS):
        classes, cast = ClassMeans(whitened, labels), votes(labels)
        for rows in (slice(start, start + BLOCK) for start in range(0, count, BLOCK)):
            scores = classes.left_out_scores(whitened[rows], labels[rows]).mul_(sharpness)
            corrected = embedding_bag(nearest[rows], cast, mode="sum", per_sample_weights=mutual[rows])
            corrected.addcmul_(scores.softmax(dim=1), full_means_weight * covered**3).add_(logits[rows])
            labels[rows] = corrected.softmax(dim=1)
        del cast
        covered = coverage(labels)
        # A seldom predicted class is either swallowed by another or absent, and lifting an absent one does harm.
        presence = (covered * distinctness) ** doubt**2
        bias = balance * presence * stream.balancing_bias(labels, plausible, lift_only=True)
        reweight_(labels, bias)

    class_means = ClassMeans(whitened, labels).means()
    return Memory(
        centre=centre,
        whitening=whitening,
        means=sharpness * class_means,
        offsets=-sharpness / 2 * class_means.square().sum(dim=1),
        means_weight=full_means_weight * covered**3,
        keys=keys,
        reach=reach,
        votes=votes(labels),
        bias=bias,
        trust=MAX_TRUST * count / (count + HALF_TRUST_SAMPLES) * (1 - persistence) ** 2,
        persistence=persistence,
    )


def whitening_of(centred: Tensor) -> Tensor:
    """W such that WᵀW is the inverse of the shrunk covariance: n × D → D × D"""
    count, width = centred.shape
    scatter = outer_products(centred, centred)
    scatter.diagonal().add_(SHRINKAGE * scatter.trace() / count + 1e-6)  # all the samples may be the same
    lower = torch.linalg.cholesky_ex(scatter / (count + SHRINKAGE * width)).L
    identity = torch.eye(width, dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower, identity, upper=False).contiguous()


def mutual_neighbours(keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each key's nearest others (n × k), whether it is among theirs too (n × k, 0 or 1), and its reach (n)."""
    found = []
    for start in range(0, len(keys), BLOCK):
        similarities = linear(keys[start : start + BLOCK], keys)
        similarities.diagonal(start).fill_(-torch.inf)
        found.append(similarities.topk(NEIGHBOURS))
    similarities, nearest = (torch.cat(parts) for parts in zip(*found, strict=True))
    # A pair's similarity is computed twice, and rounding must not decide whether the last neighbour is mutual.
    reach = similarities[:, -1] - 1e-6
    return nearest, (similarities >= reach[nearest]).to(keys.dtype), reach


def reweight_(probabilities: Tensor, bias: Tensor) -> None:
    """In place, as if the bias had been added to their logits."""
    probabilities.mul_(bias.exp())
    probabilities.div_(probabilities.sum(dim=1, keepdim=True))


class ClassMeans:
    """The means of whitened features (n × D) under soft labels (n × C)."""

    def __init__(self, whitened: Tensor, labels: Tensor) -> None:
        self.sums = outer_products(labels, whitened)
        self.norms = self.sums.square().sum(dim=1)
        self.shares = labels.mean(dim=0)
        self.mass = len(labels) * self.shares + PRIOR_MASS

    def means(self) -> Tensor:
        return self.sums / self.mass[:, None]

    def left_out_scores(self, whitened: Tensor, labels: Tensor) -> Tensor:
        """x·μ − ½·μ·μ for some of the samples, each taken out of μ, so that none confirms its own label: rows × C"""
        # The features are centred, so what a sample adds to a class's sum is its label less the class's share.
        own, mass = labels - self.shares, self.mass - labels
        with_self = linear(whitened, self.sums)
        products = torch.addcmul(with_self, own, whitened.square().sum(dim=1, keepdim=True), value=-1)
        norms = torch.addcmul(self.norms, own, with_self.add_(products), value=-1)
        return products.addcdiv_(norms, mass, value=-0.5).div_(mass)
