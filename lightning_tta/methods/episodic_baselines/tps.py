"""Sui, Wang and Yeung-Levy, "Just Shift It: Test-Time Prototype Shifting for Zero-Shot Generalization with
Vision-Language Models", WACV 2025."""

from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.errors import require
from lightning_tta.methods.adamw import AdamW
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import CONFIDENT_FRACTION, confident_views, require_selectable
from lightning_tta.methods.gradients import cosine_gradient, marginal_entropy_slopes


class TPS(Method):
    """Episodic shifts of the text prototypes: z = s·⟨v, unit(t + δ)⟩."""

    episodic = True

    def __init__(
        self,
        lr: float | None = None,
        steps: int = 1,
        weight_decay: float = 0.01,
        fraction: float = CONFIDENT_FRACTION,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            lr: AdamW's learning rate. By default 5e-3 on ImageNet and its variants, and 1e-3 elsewhere.
            steps: AdamW steps for each sample.
            weight_decay: AdamW's weight decay.
            fraction: The share of the views, chosen anew at each step, whose marginal entropy is minimised.
        """
        super().__init__(**kwargs)
        require(min(lr or 0, steps, weight_decay) >= 0, "lr, steps and weight_decay must be 0 or more.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        imagenet = benchmark in IMAGENET_FAMILY
        return {"views": 64, "augment": "crop" if imagenet else "augmix", "lr": 5e-3 if imagenet else 1e-3}

    def check(self) -> None:
        require_selectable(self.settings.views, self.settings.fraction)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        shifted, shifts = self.prototypes, torch.zeros_like(self.prototypes)
        optimiser = AdamW(self.settings.lr, self.settings.weight_decay)
        for step in range(self.settings.steps):
            confident = confident_views(self.logits(features, shifted) if step else logits, self.settings.fraction)
            shifts = optimiser.step(shifts, self.gradient(features[confident], shifted))
            shifted = self.prototypes + shifts
        return self.logits(features[:1], shifted)[0]

    def logits(self, views: Tensor, shifted: Tensor) -> Tensor:
        return self.scale * (views @ shifted.T) / vector_norm(shifted, dim=1)

    def gradient(self, views: Tensor, shifted: Tensor) -> Tensor:
        """Of the views' marginal entropy: C × D"""
        logits, norms = self.logits(views, shifted), vector_norm(shifted, dim=1, keepdim=True)
        return cosine_gradient(marginal_entropy_slopes(logits).T, logits.T, shifted, norms, views, self.scale)
