"""TTL: Imam et al., "Test-Time Low Rank Adaptation via Confidence Maximization for Zero-Shot Generalization of
Vision-Language Models", WACV 2025."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_tta.encoders.vit import attend, feed_forward, project
from lightning_tta.errors import require
from lightning_tta.methods.adamw import AdamW
from lightning_tta.methods.alignment import ENTROPY_MARGIN
from lightning_tta.methods.encoder_baselines.pixel_method import PixelMethod
from lightning_tta.methods.functional import entropy

MAX_ENTROPY = math.log(1000)  # views above it are left out of the loss
GRADIENT_LEVEL = 64.0  # well inside float16's range, with room to grow on the way back


class TTL(PixelMethod):
    """For each sample, learn low-rank updates of the last blocks' query and value projections."""

    episodic = True
    fills_control = True  # B starts at 0, so the first pass is the frozen encoder's

    def __init__(
        self,
        lr: float = 5e-3,
        steps: int = 1,
        weight_decay: float = 0.01,
        rank: int = 16,
        alpha: float = 32.0,
        blocks: int | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            lr: AdamW's learning rate.
            steps: AdamW steps for each sample.
            weight_decay: AdamW's weight decay.
            rank: r, the rank of each update (α/r)·BA.
            alpha: α.
            blocks: How many of the last blocks are adapted. By default 3.
        """
        super().__init__(**kwargs)
        for name, value in {"lr": lr, "weight_decay": weight_decay, "alpha": alpha}.items():
            require(value >= 0, f"{name} must be 0 or more, not {value}.")
        require(steps >= 1, f"steps must be at least 1, not {steps}.")
        require(1 <= rank <= 1024, f"rank must be from 1 to 1024, not {rank}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"views": 64, "augment": "crop", "blocks": min(3, self.depth)}

    def check(self) -> None:
        blocks = self.settings.blocks
        require(1 <= blocks <= self.depth, f"blocks must be from 1 to {self.depth} for this backbone, not {blocks}.")

    def start(self) -> None:
        super().start()
        rank, width = self.settings.rank, self.vit.width
        draws = torch.randn(self.settings.blocks, 2, rank, width, generator=torch.Generator().manual_seed(self.seed))
        down = draws.to(self.device) * math.sqrt(2 / (rank + width))  # Xavier's
        self.initial = torch.stack([down, torch.zeros_like(down)], dim=2)  # blocks × (q, v) × (A, Bᵀ) × r × width

    def adapt(self, views: Tensor, logits: Tensor) -> Tensor:
        # The loss is a sum over views, so batches bound the memory and change nothing.
        batches = [self.frozen_blocks(batch) for batch in views.split(self.encoder.batch_size)]
        factors, optimiser = self.initial, AdamW(self.settings.lr, self.settings.weight_decay)
        for step in range(self.settings.steps):
            gradients, outputs = zip(*(self.gradient(tokens, factors) for tokens in batches), strict=True)
            current = torch.cat(outputs)
            if step == 0:
                logits.copy_(current)
            counted = (entropy(current) <= MAX_ENTROPY).sum().clamp(min=1)
            factors = optimiser.step(factors, torch.stack(gradients).sum(dim=0) / counted)
        return self.zero_shot(self.vit.features(self.adapted_blocks(batches[0][:1], factors)))[0]

    def frozen_blocks(self, views: Tensor) -> Tensor:
        with self.vit.arithmetic():
            tokens = self.vit.embed(views)
            for block in self.vit.blocks[: -self.settings.blocks]:
                tokens = block(tokens)
        return tokens

    def adapted_blocks(self, tokens: Tensor, factors: Tensor) -> Tensor:
        """→ the class tokens, n × width"""
        with self.vit.arithmetic():
            for block, (of_queries, of_values) in zip(self.vit.blocks[-len(factors) :], factors, strict=True):
                needed = 1 if block is self.vit.blocks[-1] else tokens.shape[1]
                normed = block.ln_1(tokens)
                queries, keys, values = project(block, normed, needed)
                queries = queries + self.update(normed[:, :needed], of_queries).to(queries.dtype)
                values = values + self.update(normed, of_values).to(values.dtype)
                tokens = feed_forward(block, attend(block, tokens, queries, keys, values))
        return tokens[:, 0].float()

    def update(self, normed: Tensor, pair: Tensor) -> Tensor:
        """(α/r)·BAh, in float32 because the factors' gradients are sums over every token."""
        with torch.autocast(self.device.type, enabled=False):
            return (normed.float() @ pair[0].T * (self.settings.alpha / self.settings.rank)) @ pair[1]

    @torch.enable_grad()
    def gradient(self, tokens: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of Σ sg(exp(0.4 − H))·H over these views, and their logits."""
        factors = factors.detach().requires_grad_()
        class_tokens = self.adapted_blocks(tokens, factors)
        logits = self.zero_shot(self.vit.features(class_tokens))
        entropies = entropy(logits)
        weights = (ENTROPY_MARGIN - entropies.detach()).exp() * (entropies <= MAX_ENTROPY)
        (upstream,) = torch.autograd.grad(weights @ entropies, class_tokens)
        # A sure or a very unsure sample has a gradient that float16 would round to 0, and AdamW takes its sign.
        gain = GRADIENT_LEVEL / upstream.abs().max().clamp(min=1e-30)
        (gradient,) = torch.autograd.grad(class_tokens, factors, upstream * gain)
        return gradient / gain, logits.detach()
