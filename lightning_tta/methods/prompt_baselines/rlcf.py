"""Zhao et al., "Test-Time Adaptation with CLIP Reward for Zero-Shot Generalization in Vision-Language Models",
ICLR 2024."""

from typing import Any

import torch
from torch import Tensor

from lightning_tta.data.base import Task
from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.errors import require
from lightning_tta.methods.prompt_baselines.tpt import TPT
from lightning_tta.prompts import find_prompts

CLIP_SCORE_WEIGHT = 2.5


class RLCF(TPT):
    """TPT with a policy gradient in place of the entropy: a second CLIP rewards each view's top classes."""

    def __init__(
        self,
        reward_backbone: str = "ViT-L-14",
        reward_pretrained: str | None = None,
        candidates: int = 3,
        lr: float = 7e-3,
        weight_decay: float = 5e-4,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            reward_backbone: The reward model, named as `backbone` is.
            reward_pretrained: Its weights, named as `pretrained` is.
            candidates: K, how many of a view's top classes are rewarded.
            lr: AdamW's learning rate.
            weight_decay: AdamW's weight decay.
        """
        super().__init__(lr=lr, weight_decay=weight_decay, **kwargs)
        require(candidates >= 2, f"candidates must be 2 or more, not {candidates}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return super().published(benchmark) | {"steps": 3 if benchmark in IMAGENET_FAMILY else 5}

    def configure(self, task: Task, device: torch.device, seed: int = 0) -> None:
        super().configure(task, device, seed)
        self.extra_encoders = [self.encoder_for(self.settings.reward_backbone, self.settings.reward_pretrained)]

    def start(self) -> None:
        super().start()
        # A CoOp context belongs to the tuned model alone.
        prompts = self.prompts if self.prompts.context is None else find_prompts("photo", self.task)
        self.reward_text = self.extra_encoders[0].encode_text([sentence for (sentence,) in prompts.sentences])

    def loss(self, views: Tensor, text: Tensor) -> Tensor:
        width = text.shape[1]  # the reward model's features follow the tuned model's
        top = self.logits(views[:, :width], text).log_softmax(dim=1).topk(min(self.settings.candidates, len(text)))
        rewards = CLIP_SCORE_WEIGHT * (self.reward_text[top.indices] * views[:, None, width:]).sum(dim=2).clamp(min=0)
        return -((rewards - rewards.mean(dim=1, keepdim=True)) * top.values).mean()

    def predict(self, features: Tensor, text: Tensor) -> Tensor:
        return super().predict(features[:, : text.shape[1]], text)
