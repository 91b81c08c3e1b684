"""Sheng et al., "R-TPT: Improving Adversarial Robustness of Vision-Language Models through Test-Time Prompt Tuning",
CVPR 2025."""

from typing import Any

import torch
from torch import Tensor

from lightning_tta.errors import require
from lightning_tta.methods.functional import entropy
from lightning_tta.methods.prompt_baselines.tpt import TPT

RELIABILITY_TEMPERATURE = 0.01


class RTPT(TPT):
    """TPT on each confident view's own entropy. All views predict, weighted by how near their neighbours are."""

    def __init__(self, neighbours: int = 20, **kwargs: Any) -> None:
        """
        Args:
            neighbours: How many other views decide a view's reliability.
        """
        super().__init__(**kwargs)
        require(neighbours >= 1, f"neighbours must be 1 or more, not {neighbours}.")

    def check(self) -> None:
        views, neighbours = self.settings.views, self.settings.neighbours
        remedy = f"Use --model.views={neighbours + 1} or more, or lower --model.neighbours."
        require(views > neighbours, f"Too few views for {neighbours} neighbours each: {views}. {remedy}")
        super().check()

    def loss(self, views: Tensor, text: Tensor) -> Tensor:
        return entropy(self.logits(views, text)).mean()

    def predict(self, features: Tensor, text: Tensor) -> Tensor:
        similarities = (features @ features.T).fill_diagonal_(-torch.inf)
        reliability = similarities.topk(self.settings.neighbours).values.mean(dim=1)
        return self.logits((reliability / RELIABILITY_TEMPERATURE).softmax(dim=0) @ features, text)
