"""ADAPT: "Backpropagation-Free Test-Time Adaptation via Probabilistic Gaussian Alignment" (Zhang et al., NeurIPS
2025), in its online form."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_tta.data.classnames import readable
from lightning_tta.errors import require
from lightning_tta.linear import linear
from lightning_tta.methods.online_baselines import gaussian
from lightning_tta.methods.online_baselines.base import MAX_CAPACITY, OnlineBaseline
from lightning_tta.methods.online_baselines.stores import Sample, confident, empty_store, offer, summarise
from lightning_tta.prompts.templates import PHOTO


class ADAPT(OnlineBaseline):
    """Gaussian classes, fitted to banks of confident samples, scale the zero-shot logits."""

    columns: ClassVar = ("softness",)
    table: ClassVar = {
        **dict.fromkeys(["FGVCAircraft", "Caltech101", "EuroSAT", "Food101", "OxfordPets", "ImageNetR"], (100.0,)),
        **dict.fromkeys(["StanfordCars", "DTD", "Flowers102", "SUN397"], (60.0,)),
        **dict.fromkeys(["ImageNet", "ImageNetSketch"], (20.0,)),
        "UCF101": (70.0,),
        "ImageNetA": (40.0,),
        "ImageNetV2": (30.0,),
        "ImageNetC": (10.0,),
    }
    own_templates: ClassVar = {
        **dict.fromkeys(["Caltech101", "StanfordCars", "SUN397"], PHOTO),
        **dict.fromkeys(["ImageNet", "ImageNetA", "ImageNetV2", "ImageNetC"], PHOTO),
        "FGVCAircraft": ["a photo of a {} from Fine-Grained Visual Classification of Aircraft."],
        "EuroSAT": ["satellite photo of the {}."],
        "ImageNetR": ["a rendition photo of a {}."],
        "ImageNetSketch": ["a sketch photo of a {}."],
    }

    def __init__(
        self,
        softness: float | None = None,
        alpha: float = 0.9,
        capacity: int = 16,
        stale_vote: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            softness: s, which divides the Gaussian scores. By default the benchmark's published value.
            alpha: The bank's share in a class's mean, against the text prototype's.
            capacity: How many samples a class's bank holds.
            stale_vote: A sample that no bank accepts gets the banks' vote for the last accepted one, as in the official
                code. False gives it its own.
        """
        super().__init__(**kwargs)
        require(softness is None or softness > 0, f"softness must be above 0, not {softness}.")
        self.require_range("alpha", high=1)
        self.require_range("capacity", low=1, high=MAX_CAPACITY)

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return super().published(benchmark) | {"prompts": "attributes", "augment": "crop"}

    def combine(self, chosen: list[str], classname: str, sentences: list[str]) -> list[str]:
        """AWT's descriptions follow the name inside the template."""
        slots = [f"{readable(classname)}, {sentence}" for sentence in sentences]
        return [template.replace("{}", slot).replace("..", ".") for template in chosen for slot in slots]

    def reset(self) -> None:
        state = self.state
        state.entropies, state.features = empty_store(self.prototypes, self.settings.capacity)
        state.weights = torch.zeros_like(state.entropies)
        state.weighted_sums = torch.zeros_like(self.prototypes)
        gaussian.start_moments(state, self.prototypes)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, sample = self.state, summarise(*confident(features, logits))
        weight, before = sample.probabilities[sample.label], gaussian.residuals(state, sample.label)
        contents = (state.features, sample.feature), (state.weights, weight)
        accepted = bool(offer(state.entropies, sample.label, sample.entropy, *contents))  # waiting spares a refit
        if accepted:
            self.refit(sample, weight, before)
        if accepted or not self.settings.stale_vote:
            state.vote = state.weighted_sums @ sample.feature / (2 * state.count)
        exponent = linear(sample.feature, *state.discriminant) / self.settings.softness + state.vote
        return sample.logits * (exponent - exponent.max()).exp()

    def refit(self, sample: Sample, weight: Tensor, before: Tensor) -> None:
        state, label = self.state, sample.label
        state.count = int((state.entropies < math.inf).sum())
        state.weighted_sums[label] = summed = state.weights[label] @ state.features[label][0]
        # The bank holds the sample already, so it counts twice, as in the official code.
        mean = (summed + weight * sample.feature) / (state.weights[label].sum() + weight)
        state.means[label] = self.prototypes[label].lerp(mean, self.settings.alpha)
        covariance = gaussian.replace_residuals(state, before, gaussian.residuals(state, label))
        weights = gaussian.ridge_solve(covariance, state.count, state.means) if state.count > 1 else state.means.clone()
        state.discriminant = gaussian.discriminant(weights, state.means)
