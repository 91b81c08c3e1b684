"""IMA and TMA: for each sample, learn a linear map W of the image or the text features. See docs/ima-tma.md."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.linalg import vector_norm

from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.errors import require
from lightning_tta.linear import linear
from lightning_tta.methods.adamw import AdamW
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import (
    CONFIDENT_FRACTION,
    confident_views,
    entropy,
    marginal_entropy,
    require_selectable,
)

ENTROPY_MARGIN = 0.4  # ε of Eq. 13


class Alignment(Method):
    episodic = True

    def __init__(
        self,
        mode: Literal["filtered", "all"] = "filtered",
        lr: float | None = None,
        steps: int = 1,
        weight_decay: float = 0.01,
        fraction: float = CONFIDENT_FRACTION,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            mode: filtered minimises the confident views' marginal entropy, all the weighted entropy of every view.
            lr: AdamW's learning rate. By default 5e-3 on ImageNet and its variants, and 1e-3 elsewhere.
            steps: AdamW steps for each sample.
            weight_decay: AdamW's weight decay.
            fraction: ρ, the share of the views that the filtered mode keeps.
        """
        super().__init__(**kwargs)
        require(mode in ("filtered", "all"), f"mode must be filtered or all, not {mode!r}.")
        for name, value in {"lr": lr, "steps": steps, "weight_decay": weight_decay}.items():
            require(value is None or value >= 0, f"{name} must be 0 or more, not {value}.")

    @abstractmethod
    def mapped_side(self, features: Tensor) -> Tensor:
        """The vectors x that W maps: n × D"""

    @abstractmethod
    def cosines(self, features: Tensor, mapped: Tensor) -> Tensor:
        """Between the views and the classes, with Wx in place of x: V × C"""

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"views": 64, "lr": 5e-3 if benchmark in IMAGENET_FAMILY else 1e-3}

    def check(self) -> None:
        if self.settings.mode == "filtered":
            require_selectable(self.settings.views, self.settings.fraction)

    def prepare(self, text: list[Tensor]) -> Tensor:
        self.identity = torch.eye(text[0].shape[1]).to(text[0])
        return super().prepare(text)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        plain, matrix = features[:1], self.learn(features, logits)
        return self.scale * self.cosines(plain, linear(self.mapped_side(plain), matrix))[0]

    def learn(self, features: Tensor, logits: Tensor) -> Tensor:
        """One episode's W: D × D"""
        views, loss = self.objective(features, logits)
        vectors = self.mapped_side(views)
        matrix, optimiser = self.identity, AdamW(self.settings.lr, self.settings.weight_decay)
        for step in range(self.settings.steps):
            mapped = (linear(vectors, matrix) if step else vectors).detach().requires_grad_()
            with torch.enable_grad():
                (gradient,) = torch.autograd.grad(loss(self.scale * self.cosines(views, mapped)), mapped)
            matrix = optimiser.step(matrix, gradient.T @ vectors)  # the chain rule through Wx
        return matrix

    def objective(self, features: Tensor, logits: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The views that take part, and the loss of their logits. Both are fixed by the zero-shot logits."""
        if self.settings.mode == "filtered":
            return features[confident_views(logits, self.settings.fraction)], marginal_entropy
        weights = torch.exp(ENTROPY_MARGIN - entropy(logits))  # Eq. 13
        return features, lambda adapted: (weights * entropy(adapted)).mean()  # Eq. 11


class IMA(Alignment):
    """Episodic adaptation of the image features: z = s·⟨unit(Wv), t⟩."""

    def mapped_side(self, features: Tensor) -> Tensor:
        return features

    def cosines(self, features: Tensor, mapped: Tensor) -> Tensor:
        return mapped @ self.prototypes.T / vector_norm(mapped, dim=1, keepdim=True)


class TMA(Alignment):
    """Episodic adaptation of the text prototypes: z = s·⟨v, unit(Wt)⟩."""

    def mapped_side(self, features: Tensor) -> Tensor:
        return self.prototypes

    def cosines(self, features: Tensor, mapped: Tensor) -> Tensor:
        return features @ mapped.T / vector_norm(mapped, dim=1)
