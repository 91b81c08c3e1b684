"""Farina et al., "Frustratingly Easy Test-Time Adaptation of Vision-Language Models", NeurIPS 2024."""

from typing import Any

import torch
from torch import Tensor

from lightning_tta.errors import require
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import confident_views, require_selectable

UNVOTED = -30.0  # added to the log-probability of a class without votes, which thus keeps a rank and no confidence


class ZERO(Method):
    """The confident views vote: their probabilities are summed at a temperature of nearly zero."""

    episodic = True

    def __init__(self, fraction: float = 0.3, vote_temperature: float = 2**-23, **kwargs: Any) -> None:
        """
        Args:
            fraction: γ, the share of the views that vote.
            vote_temperature: The authors' code takes the machine epsilon: by default float32's, which gives whole
                votes. In their float16 runs it is 0.0009765625, and close classes share a vote.
        """
        super().__init__(**kwargs)
        require(vote_temperature >= 1e-30, f"vote_temperature must be 1e-30 or more, not {vote_temperature}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"views": 64, "augment": "crop"}

    def check(self) -> None:
        require_selectable(self.settings.views, self.settings.fraction)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        ranked, voters = logits[confident_views(logits, 1)], int(len(logits) * self.settings.fraction)
        votes = (ranked[:voters] / (self.scale * self.settings.vote_temperature)).softmax(dim=1).sum(dim=0)
        tied = votes == votes.max()
        # If all views vote, the least confident one stands in for the discarded ones.
        winner = _break_tie(tied, ranked[min(voters, len(ranked) - 1) :])
        votes.index_add_(0, winner, (tied.sum(dim=0, keepdim=True) > 1).to(votes))
        return (votes / votes.sum()).log().maximum(logits[0].log_softmax(dim=0) + UNVOTED)


def _break_tie(tied: Tensor, discarded: Tensor) -> Tensor:
    """The first tied class that a discarded view predicts, or else the one that the first of them prefers: → 1"""
    preferred = discarded[:1].where(tied, -torch.inf).argmax(dim=1)
    candidates = torch.cat([discarded.argmax(dim=1), preferred])
    return candidates[tied[candidates].byte().argmax(dim=0, keepdim=True)]
