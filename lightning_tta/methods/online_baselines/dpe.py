"""DPE: "Dual Prototype Evolving for Test-Time Generalization of Vision-Language Models" (Zhang et al., NeurIPS
2024)."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.linalg import vecdot, vector_norm

from lightning_tta.data.names import IMAGENET_SHIFTS
from lightning_tta.linear import linear
from lightning_tta.methods.adamw import AdamW
from lightning_tta.methods.functional import entropy, pool
from lightning_tta.methods.gradients import entropy_slopes
from lightning_tta.methods.online_baselines.base import MAX_CAPACITY, OnlineBaseline
from lightning_tta.methods.online_baselines.stores import affinity, confident, empty_store, offer, scaled, summarise
from lightning_tta.prompts.templates import PHOTO

ALIGNMENT_SCALE = 100.0  # InfoNCE's temperature is 0.01
ADAM_EPSILON = 1e-3
CONFIDENT = 0.1  # the scaled entropy below which a sample moves the text prototypes for good


class DPE(OnlineBaseline):
    """Text and image prototypes take one gradient step on each sample, and evolve with the confident ones."""

    columns: ClassVar = ("alpha", "beta", "lr", "alignment")
    table: ClassVar = {
        "FGVCAircraft": (6.0, 2.0, 6e-4, 0.2),
        "Caltech101": (15.0, 5.0, 6e-4, 0.2),
        "StanfordCars": (3.0, 7.0, 1e-4, 1.5),
        "DTD": (6.0, 3.0, 6e-4, 0.2),
        "EuroSAT": (3.0, 8.0, 5e-5, 0.2),
        "Flowers102": (2.5, 5.0, 1e-4, 0.2),
        "Food101": (3.0, 1.0, 2e-4, 0.2),
        "OxfordPets": (4.0, 7.0, 5e-5, 0.2),
        "SUN397": (6.0, 3.0, 2e-4, 0.2),
        "UCF101": (9.0, 8.0, 4e-4, 0.2),
        "ImageNet": (6.0, 5.0, 6e-4, 0.5),
        "ImageNetA": (6.0, 5.0, 3e-4, 2.5),
        "ImageNetV2": (3.0, 8.0, 5e-4, 0.5),
        "ImageNetR": (3.0, 8.0, 6e-4, 0.0),
        "ImageNetSketch": (7.0, 7.45, 6e-4, 0.2),
    }
    own_templates: ClassVar = {"StanfordCars": PHOTO}

    def __init__(
        self,
        alpha: float | None = None,
        beta: float | None = None,
        lr: float | None = None,
        alignment: float | None = None,
        pooled: bool | None = None,
        capacity: int = 3,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            alpha: The image prototypes' weight. By default the benchmark's published value, as for the next three.
            beta: The sharpness of their affinities.
            lr: AdamW's learning rate for both residuals.
            alignment: λ, the weight of the loss that aligns image and text prototypes.
            pooled: Whether the pooled confident views are scored, or the plain one. By default pooled on ImageNet-A.
            capacity: How many samples make a class's image prototype.
        """
        super().__init__(**kwargs)
        self.require_range("alpha", "beta", "lr", "alignment")
        self.require_range("capacity", low=1, high=MAX_CAPACITY)

    def published(self, benchmark: str | None) -> dict[str, Any]:
        views = 64 if benchmark in ("ImageNet", *IMAGENET_SHIFTS) else 1
        protocol = {"prompts": "templates+attributes", "views": views, "pooled": benchmark == "ImageNetA"}
        return super().published(benchmark) | protocol

    def reset(self) -> None:
        state = self.state
        state.entropies, state.features = empty_store(self.prototypes, self.settings.capacity)
        state.both = torch.stack([self.prototypes, torch.zeros_like(self.prototypes)])  # text and image, not unit
        state.averaged = self.prototypes.new_ones(())

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, settings = self.state, self.settings
        unit, norms = normalised(state.both)
        sample = summarise(*confident(features, self.scale * features @ unit[0].T))
        label = sample.label
        offer(state.entropies, label, sample.entropy, (state.features, sample.feature))
        counts = (state.entropies < math.inf).sum(dim=1)
        state.both[1, label] = state.features[label].sum(dim=1) / counts[label]
        unit[1, label], norms[1, label] = normalised(state.both[1, label])
        present = counts > 0

        gradient = self.gradient(unit, present, sample.feature)
        gradient.addcmul_(unit, vecdot(gradient, unit)[..., None], value=-1).div_(norms)  # through the normalisation
        # The residuals start at zero, so weight decay does nothing and the step can be taken on the prototypes.
        unit, _ = normalised(AdamW(settings.lr, weight_decay=0, eps=ADAM_EPSILON).step(state.both, gradient))
        feature = pool(features, self.scale * features @ unit[0].T)[0] if settings.pooled else features[0]
        final, _ = self.score(unit, present, feature)

        sure = scaled(entropy(final), len(final)) < CONFIDENT
        state.averaged += sure
        state.both[0].lerp_(unit[0], sure / state.averaged)
        return final

    def score(self, unit: Tensor, present: Tensor, feature: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the image prototypes' part in them."""
        text, image = unit @ feature
        votes = self.settings.alpha * affinity(image, self.settings.beta) * present
        return self.scale * text + votes, votes

    def gradient(self, unit: Tensor, present: Tensor, feature: Tensor) -> Tensor:
        """Of entropy + λ·InfoNCE(image → text) over the present classes, by the unit prototypes: 2 × C × D"""
        logits, votes = self.score(unit, present, feature)
        by_logits = entropy_slopes(logits[None])[0][0]
        gradient = torch.stack([self.scale * by_logits, self.settings.beta * votes * by_logits])[..., None] * feature
        if self.settings.alignment:
            text, image = unit
            absent = torch.zeros_like(logits).masked_fill_(~present, -math.inf)
            by_pairs = linear(image, text).mul_(ALIGNMENT_SCALE).add_(absent).softmax(dim=1)  # C × C
            by_pairs.diagonal().sub_(1)
            by_pairs *= (self.settings.alignment * ALIGNMENT_SCALE * present.to(logits) / present.sum())[:, None]
            gradient[0] += linear(image.T, by_pairs.T).T
            gradient[1] += linear(by_pairs, text.T)
        return gradient


def normalised(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Unit vectors, zero for a class with no image yet, and the norms that they were divided by."""
    norms = vector_norm(vectors, dim=-1, keepdim=True).clamp_(min=1e-12)
    return vectors / norms, norms
