"""OGA: "Online Gaussian Test-Time Adaptation of Vision-Language Models" (Fuchs et al., 2025).

The official code updates on 32 samples before it scores any of them. Here the batch is one sample.
"""

import math
from typing import Any, ClassVar

from torch import Tensor

from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.linear import linear
from lightning_tta.methods.online_baselines import gaussian
from lightning_tta.methods.online_baselines.base import MAX_CAPACITY, OnlineBaseline
from lightning_tta.methods.online_baselines.stores import confident, empty_store, offer, summarise
from lightning_tta.prompts.templates import PHOTO

RIDGE_SAMPLES_PER_DIMENSION = 4  # with more, the covariance is inverted as it is


class OGA(OnlineBaseline):
    """Gaussian classes, fitted to stores of confident samples, are the likelihood to the zero-shot prior."""

    own_templates: ClassVar = {
        **dict.fromkeys([*IMAGENET_FAMILY, "Caltech101", "StanfordCars", "SUN397"], PHOTO),
        "DTD": ["{} texture"],
    }

    def __init__(self, weight: float = 0.05, capacity: int = 8, shrunk_means: bool = True, **kwargs: Any) -> None:
        """
        Args:
            weight: The power of the Gaussian likelihood.
            capacity: How many samples a class's store holds.
            shrunk_means: A class's sum is divided by the capacity, as in the official code. False divides by its count.
        """
        super().__init__(**kwargs)
        self.require_range("weight")
        self.require_range("capacity", low=3, high=MAX_CAPACITY)

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"prompts": "templates"}

    def reset(self) -> None:
        self.state.entropies, self.state.features = empty_store(self.prototypes, self.settings.capacity)
        gaussian.start_moments(self.state, self.prototypes)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, sample = self.state, summarise(*confident(features, logits))
        before = gaussian.residuals(state, sample.label)
        if offer(state.entropies, sample.label, sample.entropy, (state.features, sample.feature)):
            self.refit(sample.label, before)
        return sample.logits + self.settings.weight * linear(sample.feature, *state.discriminant)

    def refit(self, label: Tensor, before: Tensor) -> None:
        state, settings, width = self.state, self.settings, self.prototypes.shape[1]
        counts = (state.entropies < math.inf).sum(dim=1)
        if counts[label] >= 2:
            divisor = settings.capacity if settings.shrunk_means else counts[label]
            state.means[label] = state.features[label].sum(dim=1) / divisor
        covariance = gaussian.replace_residuals(state, before, gaussian.residuals(state, label))
        if counts.max() < 3:
            weights = width * state.means
        elif (count := int(counts.sum())) <= RIDGE_SAMPLES_PER_DIMENSION * width:
            weights = gaussian.ridge_solve(covariance, count, state.means)
        else:
            weights = gaussian.pseudo_solve(covariance, state.means)
        state.discriminant = gaussian.discriminant(weights, state.means)
