"""Zanella and Ben Ayed, "On the Test-Time Zero-Shot Generalization of Vision-Language Models: Do We Really Need
Prompt Learning?", CVPR 2024."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from lightning_tta.errors import require
from lightning_tta.methods.base import Method

NEIGHBOUR_FRACTION = 0.3
MIN_VIEWS = 5  # with fewer, a view has no neighbour
ROUNDS = ITERATIONS = 5
MIN_VARIANCE = 1e-6  # identical views would have a bandwidth of zero


class MTA(Method):
    """MeanShift with inlier scores: classifies the mode of the views' features."""

    episodic = True

    def __init__(self, affinity_weight: float = 4.0, entropy_weight: float = 0.2, **kwargs: Any) -> None:
        """
        Args:
            affinity_weight: λ, which favours views with similar predictions.
            entropy_weight: λ_y, which spreads the inlier scores over the views.
        """
        super().__init__(**kwargs)
        require(affinity_weight >= 0, f"affinity_weight must be 0 or more, not {affinity_weight}.")
        require(entropy_weight > 0, f"entropy_weight must be above 0, not {entropy_weight}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"views": 64, "augment": "crop"}

    def check(self) -> None:
        remedy = f"Use --model.views={MIN_VIEWS} or more, on images or on features with that many."
        require(self.settings.views >= MIN_VIEWS, f"Too few views for MTA's bandwidths. {remedy}")

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        settings, probabilities = self.settings, logits.softmax(dim=1)
        affinity = settings.affinity_weight / settings.entropy_weight * (probabilities @ probabilities.T)
        # The log-kernel −‖v − m‖²/2h² is linear in a unit mode m: offsets + slopes·m.
        variances = squared_bandwidths(features)
        offsets, slopes = -(features.square().sum(dim=1) + 1) / (2 * variances), features / variances[:, None]

        mode, inliers = features[0], torch.full_like(offsets, 1 / len(features))
        for _ in range(ROUNDS):
            density = offsets.addmv(slopes, mode).exp_().div_(settings.entropy_weight)
            for _ in range(ITERATIONS):
                inliers = density.addmv(affinity, inliers).softmax(dim=0)
            weighted_offsets = offsets + inliers.log()
            for _ in range(ITERATIONS):
                mode = features.T.mv(weighted_offsets.addmv(slopes, mode).softmax(dim=0))
                mode /= vector_norm(mode)
        return self.zero_shot(mode)


def squared_bandwidths(features: Tensor) -> Tensor:
    """h², half the mean squared distance of each view to its nearest others: V × D → V"""
    products = features @ features.T
    distances = (products.diag() + products.diag()[:, None] - 2 * products).fill_diagonal_(torch.inf)
    nearest = distances.topk(int(NEIGHBOUR_FRACTION * (len(features) - 1)), largest=False, sorted=False).values
    return (nearest.mean(dim=1) / 2).clamp(min=MIN_VARIANCE)
