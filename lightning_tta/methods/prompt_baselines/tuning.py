"""What the methods that tune a prompt have in common."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_tta.data.classnames import readable
from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.errors import InputError, require
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import CONFIDENT_FRACTION, require_selectable
from lightning_tta.methods.prompt_baselines.learner import PromptLearner


class PromptTuning(Method):
    """A subclass supplies `adapt`, with `self.learner` at hand."""

    def __init__(
        self, lr: float = 5e-3, weight_decay: float = 0.01, fraction: float = CONFIDENT_FRACTION, **kwargs: Any
    ) -> None:
        """
        Args:
            lr: AdamW's learning rate.
            weight_decay: AdamW's weight decay.
            fraction: ρ, the share of the views that take part in the loss.
        """
        super().__init__(**kwargs)
        require(min(lr, weight_decay) >= 0, "lr and weight_decay must be 0 or more.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"views": 64, "augment": "crop" if benchmark in IMAGENET_FAMILY else "augmix"}

    def check(self) -> None:
        require_selectable(self.settings.views, self.settings.fraction)
        self.opening = self._opening()

    def start(self) -> None:
        sentences = [sentence for (sentence,) in self.prompts.sentences]
        self.learner = PromptLearner(self.encoder.towers, sentences, self.opening, self.prompts.context)
        super().start()

    def teardown(self, stage: str) -> None:
        vars(self.learner).pop("first_trace", None)  # a gigabyte at 1000 classes

    def logits(self, views: Tensor, text: Tensor) -> Tensor:
        """V × D and … × C × D → … × V × C"""
        return self.scale * views @ text.mT

    def _opening(self) -> str:
        """What stands before the name in every class's sentence."""
        sentences, names = self.prompts.sentences, [readable(name) for name in self.task.classnames]
        if all(len(each) == 1 for each in sentences):
            for opening in (sentences[0][0][:end] for end in range(len(sentences[0][0]))):
                if all(each[0].startswith(opening + name) for each, name in zip(sentences, names, strict=True)):
                    return opening
        raise InputError(
            f"{type(self).__name__} tunes one template for all classes, which the prompts {self.settings.prompts!r} "
            "are not. Use --model.prompts=photo, a .txt file of one template or a CoOp checkpoint."
        )


def gradient_of(loss: Callable[[Tensor], Tensor], text: Tensor) -> Tensor:
    text = text.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(loss(text), text)[0]
