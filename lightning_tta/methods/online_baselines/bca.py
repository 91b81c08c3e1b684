"""BCA: "Bayesian Test-Time Adaptation for Vision-Language Models" (Zhou et al., CVPR 2025).

Its official code was not available. This is the algorithm of the port in TTABC, unverified against the original.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_tta.methods.functional import pool
from lightning_tta.methods.online_baselines.base import OnlineBaseline
from lightning_tta.methods.online_baselines.stores import as_logits


class BCA(OnlineBaseline):
    """Confident samples move their class's centre (the likelihood) and its row of class probabilities (the prior)."""

    def __init__(
        self,
        centre_threshold: float = 0.3,
        centre_count: int = 30000,
        prior_threshold: float = 0.3,
        prior_count: int = 10,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            centre_threshold: τ₁, the probability above which a sample moves its class's centre.
            centre_count: n₁, how many samples the text prototype counts as.
            prior_threshold: τ₂, the probability above which a sample moves its class's prior.
            prior_count: n₂, how many samples the one-hot prior counts as.
        """
        super().__init__(**kwargs)
        self.require_range("centre_threshold", "prior_threshold", high=1)
        self.require_range("centre_count", "prior_count", low=1)

    def reset(self) -> None:
        state, classes = self.state, len(self.prototypes)
        state.centres, state.prior = self.prototypes.clone(), torch.eye(classes).to(self.prototypes)
        state.centre_counts = self.prototypes.new_full((classes,), self.settings.centre_count)
        state.prior_counts = self.prototypes.new_full((classes,), self.settings.prior_count)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state = self.state
        feature, logits = pool(features, self.scale * features @ state.centres.T)
        posterior = logits.softmax(dim=0) @ state.prior
        confidence, label = posterior.max(dim=0, keepdim=True)
        centre = running_mean(
            state.centres, state.centre_counts, label, feature, confidence > self.settings.centre_threshold
        )
        state.centres[label] = normalize(centre, dim=1)
        state.prior[label] = running_mean(
            state.prior, state.prior_counts, label, posterior, confidence > self.settings.prior_threshold
        )
        return as_logits(posterior)


def running_mean(means: Tensor, counts: Tensor, label: Tensor, value: Tensor, taken: Tensor) -> Tensor:
    """Count the value in, if it is taken, and return its class's new mean."""
    counts[label] += taken
    return means[label].lerp(value, taken / counts[label])
