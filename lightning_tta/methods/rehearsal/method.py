"""The stream's side of Rehearsal: what is kept, when it is re-read, and how a prediction is put together."""

from typing import Any

import torch
from torch import Tensor

from lightning_tta.data.names import IMAGENET_SHIFTS
from lightning_tta.errors import require
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import pool, require_poolable
from lightning_tta.methods.rehearsal.memory import Memory, fit
from lightning_tta.methods.rehearsal.sentences import SentenceMixture

MIN_INTERVAL = 16  # samples between two fits
MAX_CAPACITY = 65536  # a fit compares every pair of samples
RECENCY_WEIGHT, RECENCY_RATE = 4.0, 0.25


class Rehearsal(Method):
    """Online adaptation with a memory that relabels its past from time to time."""

    def __init__(
        self,
        capacity: int = 8192,
        mixture: bool = True,
        means: bool = True,
        neighbours: bool = True,
        balance: bool = True,
        recency: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            capacity: How many of the latest samples are kept and re-read.
            mixture: False averages a class's descriptions into one prototype, for the control too.
            means: False leaves out the vote of the class means.
            neighbours: False leaves out the vote of the nearest neighbours.
            balance: False leaves out the bias towards classes that are seldom predicted.
            recency: False leaves out the vote of the last few samples, which counts where classes come in runs.
        """
        super().__init__(**kwargs)
        require(
            MIN_INTERVAL <= capacity <= MAX_CAPACITY,
            f"capacity must be from {MIN_INTERVAL} to {MAX_CAPACITY}, not {capacity}.",
        )

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"prompts": "attributes", "views": 64 if benchmark in IMAGENET_SHIFTS else 1}

    def check(self) -> None:
        require_poolable(self.settings.views)

    def prepare(self, text: list[Tensor]) -> Tensor:
        mixed = self.settings.mixture and self.prompts.descriptive
        self.sentence_mixture = SentenceMixture(text, self.scale) if mixed else None
        return super().prepare(text)

    def zero_shot(self, features: Tensor) -> Tensor:
        # The control reads the text in the same way, so that a gain over it comes from the stream alone.
        return self.sentence_mixture(features) if self.sentence_mixture else super().zero_shot(features)

    def reset(self) -> None:
        state, (classes, width) = self.state, self.prototypes.shape
        # The past in stream order, then room for the samples until the next fit.
        state.features = self.prototypes.new_zeros(MIN_INTERVAL, width)
        state.logits = self.prototypes.new_zeros(MIN_INTERVAL, classes)
        state.filled = 0
        state.memory = []
        state.recent = self.prototypes.new_zeros(classes)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state = self.state
        if state.filled == len(state.features):
            self.rehearse()
        feature, zero_shot = pool(features, logits)
        final = self.recall(feature, zero_shot) if state.memory else zero_shot
        state.features[state.filled], state.logits[state.filled] = feature, zero_shot
        state.filled += 1
        state.recent.lerp_(zero_shot.softmax(dim=0), RECENCY_RATE)
        return final

    def recall(self, feature: Tensor, logits: Tensor) -> Tensor:
        """The log-probabilities of a mixture of the zero-shot prediction and the corrected one."""
        memory = Memory(*self.state.memory)
        if self.settings.recency:
            logits = logits.addcmul(self.state.recent, memory.persistence, value=RECENCY_WEIGHT)
        correction, trust = memory.read(feature)
        corrected = (logits + correction).log_softmax(dim=0) + trust.log()
        return torch.logaddexp(corrected, logits.log_softmax(dim=0) + (1 - trust).log())

    def rehearse(self) -> None:
        """Fit the memory afresh, and make room until the next fit: a quarter as many again, or all once it is full."""
        state, settings, count = self.state, self.settings, self.state.filled
        state.memory = []  # frees the old one first
        state.memory = list(fit(state.features, state.logits, settings.means, settings.neighbours, settings.balance))
        size = min(count + max(MIN_INTERVAL, count // 4), settings.capacity)
        state.filled = count if size > count else 0
        state.features, state.logits = (
            torch.cat([past, past.new_zeros(size - count, past.shape[1])]) for past in (state.features, state.logits)
        )
