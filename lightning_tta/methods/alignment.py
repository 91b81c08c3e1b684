"""IMA and TMA: for each sample, learn a linear map W of the image or the text features. See docs/ima-tma.md."""

from abc import abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor
from torch.linalg import vector_norm

from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.errors import require
from lightning_tta.linear import linear, outer_products
from lightning_tta.methods.adamw import AdamW
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import CONFIDENT_FRACTION, confident_views, require_selectable
from lightning_tta.methods.gradients import cosine_gradient, entropy_slopes, marginal_entropy_slopes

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

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"views": 64, "lr": 5e-3 if benchmark in IMAGENET_FAMILY else 1e-3}

    def check(self) -> None:
        if self.settings.mode == "filtered":
            require_selectable(self.settings.views, self.settings.fraction)

    def prepare(self, text: list[Tensor]) -> Tensor:
        self.identity = torch.eye(text[0].shape[1]).to(text[0])
        return super().prepare(text)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        vectors, others = self.sides(features[:1])
        mapped = linear(vectors, self.learn(features, logits))
        return self.scale * (mapped @ others.T / vector_norm(mapped, dim=1, keepdim=True)).flatten()

    def learn(self, features: Tensor, logits: Tensor) -> Tensor:
        """One episode's W: D × D. The zero-shot logits fix which views take part, and their weights."""
        filtered = self.settings.mode == "filtered"
        if filtered:
            selected = confident_views(logits, self.settings.fraction)
            features, logits = features[selected], logits[selected]
        vectors, others = self.sides(features)  # n × D, m × D
        matrix, optimiser = self.identity, AdamW(self.settings.lr, self.settings.weight_decay)
        mapped, products = vectors, self.by_vector(logits)  # Wx and s·⟨Wx, y⟩, while W is the identity
        for step in range(self.settings.steps):
            if step:
                mapped = linear(vectors, matrix)
                products = linear(mapped, others).mul_(self.scale)
            norms = vector_norm(mapped, dim=1, keepdim=True)
            logits = products / norms  # n × m
            if filtered:
                slopes = marginal_entropy_slopes(self.by_vector(logits))
            else:
                slopes, entropies = entropy_slopes(self.by_vector(logits))
                if step == 0:
                    weights = torch.exp(ENTROPY_MARGIN - entropies)[:, None] / len(entropies)  # Eq. 13
                slopes *= weights  # Eq. 11
            gradient = cosine_gradient(self.by_vector(slopes), logits, mapped, norms, others, self.scale)
            matrix = optimiser.step(matrix, outer_products(gradient, vectors))
        return matrix

    @abstractmethod
    def sides(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors x that W maps, and the vectors y that they are compared with."""

    @abstractmethod
    def by_vector(self, logits: Tensor) -> Tensor:
        """From a row for each view to a row for each x, or back."""


class IMA(Alignment):
    """Episodic adaptation of the image features: z = s·⟨unit(Wv), t⟩."""

    def sides(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return features, self.prototypes

    def by_vector(self, logits: Tensor) -> Tensor:
        return logits


class TMA(Alignment):
    """Episodic adaptation of the text prototypes: z = s·⟨v, unit(Wt)⟩."""

    def sides(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.prototypes, features

    def by_vector(self, logits: Tensor) -> Tensor:
        return logits.T
