"""Yoon et al., "C-TPT: Calibrated Test-Time Prompt Tuning for Vision-Language Models via Text Feature Dispersion",
ICLR 2024."""

from typing import Any

from torch import Tensor
from torch.linalg import vector_norm

from lightning_tta.data.names import IMAGENET_SHIFTS
from lightning_tta.errors import require
from lightning_tta.methods.prompt_baselines.tpt import TPT


class CTPT(TPT):
    """TPT that also spreads the text features apart, for better calibration."""

    def __init__(self, dispersion_weight: float | None = None, **kwargs: Any) -> None:
        """
        Args:
            dispersion_weight: λ. By default 20 on ImageNet-A, -V2, -R and -Sketch, and 50 elsewhere.
        """
        super().__init__(**kwargs)
        require((dispersion_weight or 0) >= 0, f"dispersion_weight must be 0 or more, not {dispersion_weight}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        shifted = {"augment": "augmix", "dispersion_weight": 20.0}
        return super().published(benchmark) | (shifted if benchmark in IMAGENET_SHIFTS else {"dispersion_weight": 50.0})

    def loss(self, views: Tensor, text: Tensor) -> Tensor:
        dispersion = vector_norm(text - text.mean(dim=0), dim=1).mean()
        return super().loss(views, text) - self.settings.dispersion_weight * dispersion
