"""Xiao et al., "DynaPrompt: Dynamic Test-Time Prompt Tuning", ICLR 2025."""

from typing import Any, Literal

import torch
from torch import Tensor

from lightning_tta.errors import require
from lightning_tta.methods.adamw import AdamW
from lightning_tta.methods.functional import entropy, marginal_entropy
from lightning_tta.methods.prompt_baselines.tuning import PromptTuning, gradient_of


class DynaPrompt(PromptTuning):
    """Online tuning of a buffer of prompts, of which each sample selects and updates a few."""

    def __init__(
        self, num_prompts: int = 12, selection: Literal["released", "intended"] = "released", **kwargs: Any
    ) -> None:
        """
        Args:
            num_prompts: M, the size of the buffer.
            selection: intended updates the prompts that pass both tests. The released code reads their numbers as
                ranks by entropy, and updates the prompts of those ranks.
        """
        super().__init__(**kwargs)
        require(num_prompts >= 2, f"num_prompts must be 2 or more, not {num_prompts}.")
        require(selection in ("released", "intended"), f"selection must be released or intended, not {selection!r}.")

    def check(self) -> None:
        require(self.settings.views >= 2, "DynaPrompt compares the plain view with others. Raise --model.views.")
        super().check()

    def reset(self) -> None:
        count, context = self.settings.num_prompts, self.learner.context
        self.state.residuals = context.new_zeros(count, *context.shape)
        self.state.queue = list(range(count))  # the least recently updated first
        self.state.used = [False] * count  # an unused prompt's residual is zero

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, learner, settings = self.state, self.learner, self.settings
        if all(state.used):
            state.residuals[state.queue[0]], state.used[state.queue[0]] = 0, False
        # Weight decay moves every used prompt at every sample, so their features cannot be kept.
        contexts, initial = learner.context + state.residuals, learner.first_trace
        text = [learner.encode(each) if used else initial.text for each, used in zip(contexts, state.used, strict=True)]
        logits = torch.stack([self.logits(features, each) for each in text])  # M × V × C
        chosen = self.select(logits)
        ranked = entropy(logits[chosen]).mean(dim=0).argsort(stable=True)
        views = features[ranked[: int(len(features) * settings.fraction)]]

        gradients = torch.zeros_like(state.residuals)
        shares = {prompt: chosen.count(prompt) / len(chosen) for prompt in chosen}
        for prompt, share in shares.items():
            slopes = share * gradient_of(lambda each: marginal_entropy(self.logits(views, each)), text[prompt])
            gradients[prompt] = (learner.trace(contexts[prompt]) if state.used[prompt] else initial).backward(slopes)
        state.residuals = AdamW(settings.lr, settings.weight_decay).step(state.residuals, gradients)
        for prompt in chosen:
            state.queue.remove(prompt)
            state.queue.append(prompt)
            state.used[prompt] = True
        tuned = [share * learner.encode(learner.context + state.residuals[prompt]) for prompt, share in shares.items()]
        return self.logits(features[0], torch.stack(tuned).sum(dim=0))

    def select(self, logits: Tensor) -> list[int]:
        """The prompts that are surer than the queue's head and more sensitive to augmentation, and then the head."""
        peaks, head = logits.amax(dim=2), self.state.queue[0]
        scores = torch.stack([entropy(logits).mean(dim=1), peaks[:, 0] - peaks[:, 1:].mean(dim=1)])
        by_entropy, by_difference = scores.argsort(dim=1, descending=True, stable=True).tolist()
        rank = by_entropy.index(head)
        passed = sorted(set(by_entropy[min(rank + 1, len(logits) - 1) :]) & set(by_difference[:rank]))
        if self.settings.selection == "released":
            passed = [by_entropy[prompt] for prompt in passed]
        return [*passed, head]
