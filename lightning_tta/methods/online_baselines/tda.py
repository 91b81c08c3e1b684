"""TDA: "Efficient Test-Time Adaptation of Vision-Language Models" (Karmanov et al., CVPR 2024)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_tta.methods.online_baselines.base import MAX_CAPACITY, OnlineBaseline
from lightning_tta.methods.online_baselines.stores import (
    Sample,
    affinity,
    confident,
    empty_store,
    offer,
    scaled,
    summarise,
)

UNCERTAIN = (0.2, 0.5)  # the scaled entropies of the samples that the negative cache takes
MASK_THRESHOLD = 0.03  # such a sample votes against each class that it gives more probability than this


class TDA(OnlineBaseline):
    """A cache of confident samples votes for their classes, and a cache of uncertain ones against theirs."""

    columns: ClassVar = ("alpha", "beta")
    table: ClassVar = {
        "FGVCAircraft": (2.0, 2.0),
        "Caltech101": (5.0, 5.0),
        "StanfordCars": (1.0, 7.0),
        "DTD": (2.0, 3.0),
        "EuroSAT": (4.0, 8.0),
        "Flowers102": (1.0, 5.0),
        "Food101": (1.0, 1.0),
        "OxfordPets": (2.0, 7.0),
        "SUN397": (2.0, 3.0),
        "UCF101": (3.0, 8.0),
        "ImageNet": (2.0, 5.0),
        "ImageNetA": (2.0, 5.0),
        "ImageNetV2": (1.0, 8.0),
        "ImageNetR": (1.0, 8.0),
        "ImageNetSketch": (2.363, 7.45),
    }

    def __init__(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        capacity: int = 3,
        negative_alpha: float = 0.117,
        negative_beta: float = 1.0,
        negative_capacity: int = 2,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            alpha: The positive cache's weight. By default the benchmark's published value.
            beta: The sharpness of its affinities. By default the benchmark's published value.
            capacity: How many samples it holds for each class.
            negative_alpha: The negative cache's weight.
            negative_beta: The sharpness of its affinities.
            negative_capacity: How many samples it holds for each class.
        """
        super().__init__(**kwargs)
        self.require_range("alpha", "beta", "negative_alpha", "negative_beta")
        self.require_range("capacity", "negative_capacity", low=1, high=MAX_CAPACITY)

    def reset(self) -> None:
        state = self.state
        state.entropies, state.features = empty_store(self.prototypes, self.settings.capacity)
        state.negative_ranks, state.negatives = empty_store(self.prototypes, self.settings.negative_capacity)
        # At most 33 classes can pass the threshold, so a mask lists those and not all C.
        shape = (*state.negative_ranks.shape, min(int(1 / MASK_THRESHOLD), len(self.prototypes)))
        state.masks = self.prototypes.new_zeros(shape)
        state.mask_classes = torch.zeros_like(state.masks, dtype=torch.long)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        sample = summarise(*confident(features, logits))
        self.remember(sample, sample.entropy)
        return self.final_logits(sample, self.votes(sample))

    def remember(self, sample: Sample, negative_rank: Tensor) -> None:
        """Offer the sample to both caches. The negative one keeps the lowest ranks."""
        state = self.state
        offer(state.entropies, sample.label, sample.entropy, (state.features, sample.feature))
        uncertainty = scaled(sample.entropy, len(sample.logits))
        uncertain = (uncertainty > UNCERTAIN[0]) & (uncertainty < UNCERTAIN[1])
        top, classes = sample.probabilities.topk(state.masks.shape[-1], sorted=False)
        contents = (state.negatives, sample.feature), (state.masks, top > MASK_THRESHOLD), (state.mask_classes, classes)
        offer(state.negative_ranks, sample.label, negative_rank.where(uncertain, math.inf), *contents)

    def votes(self, sample: Sample) -> Tensor:
        """Each positive slot's vote for its class: C × capacity"""
        affinities = affinity(self.state.features @ sample.feature, self.settings.beta)
        return affinities.mul_(self.state.entropies < math.inf)

    def final_logits(self, sample: Sample, votes: Tensor) -> Tensor:
        state, settings = self.state, self.settings
        against = affinity(state.negatives @ sample.feature, settings.negative_beta).mul_(-settings.negative_alpha)
        change = settings.alpha * votes.sum(dim=1)
        change.scatter_add_(0, state.mask_classes.flatten(), (against[..., None] * state.masks).flatten())
        return sample.logits + change
