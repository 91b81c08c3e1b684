"""A²Memory: "Learning to Memorize with Attributive and Associative Memory for Online Test-time Adaptation of
Vision-Language Models". docs/a2memory.md says how its equations are read.

Class c's memory M_c (D × D) starts at zero, so its columns stay in the span of the class's L attribute features T_c.
It is therefore held exactly as M_c = T_cᵀ A_c, with A_c of size L × D.
"""

from dataclasses import replace
from random import Random
from typing import Any, Literal

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import normalize, silu

from lightning_tta.data.base import Task
from lightning_tta.data.names import IMAGENET_SHIFTS
from lightning_tta.errors import require
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import certainty, mean_prototypes, pool, require_poolable
from lightning_tta.prompts import Prompts, find_prompts

CANDIDATES, ATTRIBUTES = 15, 5


class A2Memory(Method):
    """Online adaptation with attribute descriptions and a class-wise associative memory."""

    def __init__(
        self,
        num_candidates: int = CANDIDATES,
        num_attributes: int = ATTRIBUTES,
        balance: float = 0.3,
        lr: float = 0.01,
        surrogates: bool = True,
        memory: bool = True,
        retention: Literal["adaptive", "cumulative", "random"] | float = "adaptive",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            num_candidates: N, how many of the bank's first attributes are candidates.
            num_attributes: L, how many of them are selected.
            balance: λ, the weight of representativeness against diversity in the selection.
            lr: η, the memory's learning rate.
            surrogates: False makes every key φ(f), as in Table 3.
            memory: False compares the surrogates with the attributes directly, as in Table 3.
            retention: The rule for α, or a fixed value from 0 to 1, as in Table 4.
        """
        super().__init__(**kwargs)
        require(
            1 <= num_attributes <= num_candidates,
            f"num_attributes (L = {num_attributes}) must be from 1 to num_candidates (N = {num_candidates}).",
        )
        require(0 <= balance <= 1, f"balance (λ) must be from 0 to 1, not {balance}.")
        require(0 <= lr <= 1, f"lr (η) must be from 0 to 1, above which the memory diverges, not {lr}.")
        require(
            retention in ("adaptive", "cumulative", "random") if isinstance(retention, str) else 0 <= retention <= 1,
            f"retention must be adaptive, cumulative, random or a number from 0 to 1, not {retention}.",
        )

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"prompts": "attributes", "views": 64 if benchmark in IMAGENET_SHIFTS else 1}

    def choose_prompts(self, task: Task) -> Prompts:
        settings, count = self.settings, self.settings.num_candidates
        prompts = find_prompts(settings.prompts, task, attributes=count)
        if not prompts.descriptive:  # Table 3's "without T": one prototype stands for the attributes
            require(
                count in (1, CANDIDATES) and settings.num_attributes in (1, ATTRIBUTES),
                f"The prompts {settings.prompts!r} have no attributes. Drop num_candidates and num_attributes.",
            )
            settings.num_candidates = settings.num_attributes = 1
            return prompts
        held = min(map(len, prompts.sentences))
        require(count <= held, f"The bank has {held} attributes, not N = {count}. Lower --model.num_candidates.")
        return replace(prompts, sentences=[sentences[:count] for sentences in prompts.sentences])

    def check(self) -> None:
        require_poolable(self.settings.views)

    def prepare(self, text: list[Tensor]) -> Tensor:
        candidates = torch.stack(text) if self.prompts.descriptive else mean_prototypes(text)[:, None]
        self.settings.selected = select_attributes(candidates, self.settings.num_attributes, self.settings.balance)
        self.attributes = candidates[:, self.settings.selected]  # T, C × L × D (Eq. 8)
        self.keys = torch.empty_like(
            self.attributes
        )  # rewritten at each step: allocating it costs as much as filling it
        return self.attributes.mean(dim=1)  # not renormalised

    def reset(self) -> None:
        self.state.memory = torch.zeros_like(self.attributes)  # A
        self.state.retention = self.attributes.new_zeros(())  # α
        self.state.steps = 0

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        feature, clip_logits = pool(features, logits)
        memory_logits = self.scale * self.read(feature)
        final = certainty(clip_logits) * clip_logits + certainty(memory_logits) * memory_logits  # Eq. 15
        self.state.steps += 1
        if self.settings.memory:
            self.write(feature)
        self.state.retention.lerp_(certainty(final), 1 / self.state.steps)  # Eq. 13
        return final

    def read(self, feature: Tensor) -> Tensor:
        """Eq. 14, p_c = ⟨M_c φ(f), f⟩: D → C"""
        if not self.settings.memory:
            return (self.surrogates(feature) * self.attributes).sum(dim=-1).mean(dim=-1)
        return ((self.attributes @ feature) * (self.state.memory @ normalize(silu(feature), dim=0))).sum(dim=-1)

    def write(self, feature: Tensor) -> None:
        """Eqs. 11 and 12, A ← α·A − η·(2/L)·(A Kᵀ − I)·K, with keys K = φ(surrogates)"""
        memory, count = self.state.memory, self.settings.num_attributes
        keys = silu(self.surrogates(feature), inplace=True)
        # Normalising the L × L error in place of the keys saves a pass over C × L × D numbers.
        norms = vector_norm(keys, dim=-1)[:, None]  # C × 1 × L
        error = torch.bmm(memory, keys.mT).div_(norms)
        error.diagonal(dim1=1, dim2=2).sub_(1)
        memory.mul_(self.retention()).baddbmm_(error.div_(norms), keys, alpha=-2 * self.settings.lr / count)

    def surrogates(self, feature: Tensor) -> Tensor:
        """Eq. 9, I = unit(f + unit(f ⊙ σ(f ⊙ T))): D → C × L × D, in `self.keys`"""
        if not self.settings.surrogates:
            return self.keys.copy_(feature)
        gated = torch.mul(self.attributes, feature, out=self.keys).sigmoid_().mul_(feature)
        summed = torch.addcmul(feature, gated, vector_norm(gated, dim=-1, keepdim=True).reciprocal_(), out=gated)
        return summed.mul_(vector_norm(summed, dim=-1, keepdim=True).reciprocal_())

    def retention(self) -> Tensor | float:
        """The α of this step's write."""
        rule, step = self.settings.retention, self.state.steps
        if rule == "adaptive":
            return self.state.retention
        if rule == "cumulative":
            return (step - 1) / step
        return Random(f"{self.seed}/{step}").random() if rule == "random" else rule


def select_attributes(candidates: Tensor, count: int, balance: float) -> list[int]:
    """Eqs. 5 to 7, greedy selection by marginal gain among C × N × D candidates."""
    similarity = torch.bmm(candidates, candidates.mT).double().mean(dim=0).fill_diagonal_(0).cpu()  # N × N
    remaining, selected = list(range(len(similarity))), list[int]()
    while len(selected) < count:
        gain = similarity[remaining][:, remaining].mean(dim=1)  # representativeness
        if selected:
            diversity = 1 - similarity[remaining][:, selected].mean(dim=1)
            gain = balance * gain + (1 - balance) * diversity
        selected.append(remaining.pop(int(gain.argmax())))
    return selected
