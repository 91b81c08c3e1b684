"""Shu et al., "Test-Time Prompt Tuning for Zero-Shot Generalization in Vision-Language Models", NeurIPS 2022."""

from functools import partial
from typing import Any

from torch import Tensor

from lightning_tta.errors import require
from lightning_tta.methods.adamw import AdamW
from lightning_tta.methods.functional import confident_views, marginal_entropy
from lightning_tta.methods.prompt_baselines.tuning import PromptTuning, gradient_of


class TPT(PromptTuning):
    """Episodic tuning of the prompt's context, to minimise the confident views' marginal entropy."""

    episodic = True

    def __init__(self, steps: int | None = None, **kwargs: Any) -> None:
        """
        Args:
            steps: AdamW steps for each sample. By default the published number.
        """
        super().__init__(**kwargs)
        require(steps is None or steps >= 0, f"steps must be 0 or more, not {steps}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return super().published(benchmark) | {"steps": 1}

    def loss(self, views: Tensor, text: Tensor) -> Tensor:
        """Of the confident views (V × D) and the text features (C × D)."""
        return marginal_entropy(self.logits(views, text))

    def predict(self, features: Tensor, text: Tensor) -> Tensor:
        return self.logits(features[:1], text)[0]

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        loss = partial(self.loss, features[confident_views(logits, self.settings.fraction)])
        learner, optimiser = self.learner, AdamW(self.settings.lr, self.settings.weight_decay)
        context = learner.context
        for step in range(self.settings.steps):
            trace = learner.trace(context) if step else learner.first_trace
            context = optimiser.step(context, trace.backward(gradient_of(loss, trace.text)))
            del trace  # before the next one is made
        return self.predict(features, learner.encode(context) if self.settings.steps else self.prototypes)
