"""Rehearsal: this project's own online method, from neither paper."""

from typing import Any

import torch
from torch import Tensor

from lightning_tta.data.names import IMAGENET_SHIFTS
from lightning_tta.errors import require
from lightning_tta.linear import linear
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import pool, require_selectable

MIN_INTERVAL = 16
ROUNDS = 4


class Rehearsal(Method):
    """Online adaptation with a least-squares memory that re-reads its past."""

    def __init__(self, capacity: int = 8192, **kwargs: Any) -> None:
        """
        Args:
            capacity: How many of the latest samples are kept to be re-read.
        """
        super().__init__(**kwargs)
        require(capacity >= MIN_INTERVAL, f"capacity must be at least {MIN_INTERVAL}, not {capacity}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"prompts": "attributes", "views": 64 if benchmark in IMAGENET_SHIFTS else 1}

    def check(self) -> None:
        if self.settings.views > 1:
            require_selectable(self.settings.views)

    def reset(self) -> None:
        self.state.keys = self.prototypes.new_zeros(self.settings.capacity, self.prototypes.shape[1])
        self.state.weight = torch.zeros_like(self.prototypes)
        self.state.bias = self.prototypes.new_zeros(len(self.prototypes))
        self.state.seen, self.state.due = 0, MIN_INTERVAL

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state = self.state
        feature, clip_logits = pool(features, logits)
        final = clip_logits + linear(feature, state.weight, state.bias)
        state.keys[state.seen % len(state.keys)] = feature
        state.seen += 1
        if state.seen == state.due:
            keys = state.keys[: state.seen]
            state.weight, state.bias = fit(keys, self.zero_shot(keys))
            state.due += max(MIN_INTERVAL, len(keys) // 4)
        return final


def fit(keys: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """The linear map that corrects the zero-shot logits: n × D, n × C → C × D, C"""
    (count, width), strength = keys.shape, 15 / logits.shape[1]
    centre = keys.mean(dim=0)
    centred = keys - centre
    scatter = centred.T @ centred
    scatter.diagonal().add_(0.3 * scatter.trace() / count + 1e-4)
    whitened = centred @ torch.linalg.inv(scatter / (count + 0.3 * width))
    own = (whitened * centred).sum(dim=1, keepdim=True)
    bias, adapted = balance(logits), logits
    for _ in range(ROUNDS):
        shares = (adapted + bias).softmax(dim=1)
        mass = shares.sum(dim=0) + 2
        sums, whitened_sums = shares.T @ centred, shares.T @ whitened
        products, norms = linear(centred, whitened_sums), (sums * whitened_sums).sum(dim=1)
        others = mass - shares
        left_out_norms = norms - 2 * shares * products + shares**2 * own
        adapted = logits + strength * ((products - shares * own) / others - left_out_norms / (2 * others**2))
        bias = balance(adapted)
    weight = strength * whitened_sums / mass[:, None]
    return weight, bias - weight @ centre - strength * norms / (2 * mass**2)


def balance(logits: Tensor) -> Tensor:
    """A bias that moves the classes' masses part of the way to equal: n × C → C"""
    count, classes = logits.shape
    bias = logits.new_zeros(classes)
    for _ in range(5):
        bias = 0.5 * (bias - (((logits + bias).softmax(dim=1).sum(dim=0) + 1) / (count / classes + 1)).log())
    return bias
