"""ECALP: "Efficient and Context-Aware Label Propagation for Zero-/Few-Shot Training-Free Adaptation of
Vision-Language Model" (Li et al., ICLR 2025), in its zero-shot form.

The graph's nodes are the classes, the images so far, and a copy of the newest one, which lives for one step.
"""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from lightning_tta.methods.online_baselines.base import MAX_CAPACITY, OnlineBaseline
from lightning_tta.methods.online_baselines.dmn import DMN

CARRIED_SHARE = 0.2
OUTPUT_SCALE = 1e4


class ECALP(OnlineBaseline):
    """Labels spread from the classes over a graph of all the images so far. A step's cost grows with the stream."""

    own_templates: ClassVar = DMN.own_templates  # its authors' features were made with DMN's code

    def __init__(
        self, image_neighbours: int = 8, text_neighbours: int = 3, gamma: int = 10, iterations: int = 3, **kwargs: Any
    ) -> None:
        """
        Args:
            image_neighbours: How many images each image links to, itself included.
            text_neighbours: How many classes it links to.
            gamma: The power of a similarity that is a link's weight.
            iterations: How many times the labels spread for each sample.
        """
        super().__init__(**kwargs)
        self.require_range("image_neighbours", "text_neighbours", "iterations", low=1, high=MAX_CAPACITY)
        self.require_range("gamma", low=1, high=20)

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return {"prompts": "templates+attributes"}

    def check(self) -> None:
        """It averages all views, so any number will do."""

    def prepare(self, text: list[Tensor]) -> Tensor:
        prototypes = super().prepare(text)
        self.variances = prototypes.var(dim=0)
        return prototypes

    def reset(self) -> None:
        state, new = self.state, self.prototypes.new_zeros
        images, classes = self.settings.image_neighbours, min(self.settings.text_neighbours, len(self.prototypes))
        state.keys = new(1, self.prototypes.shape[1])  # with room to grow
        state.similarities, state.neighbours = new(0, images), new(0, images, dtype=torch.long)
        state.class_weights, state.classes = new(0, classes), new(0, classes, dtype=torch.long)
        state.carried, state.labels = new(0, 1), new(0, 1, dtype=torch.long)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, feature, newest = self.state, features.mean(dim=0), len(self.state.labels)
        if newest == len(state.keys):
            state.keys = torch.cat([state.keys, torch.zeros_like(state.keys)])
        state.keys[newest] = normalize(self.variances * feature, dim=0)
        to_newest = state.keys[: newest + 1] @ normalize(feature, dim=0)

        width = self.settings.image_neighbours
        nearest, neighbours = torch.cat([to_newest, to_newest.new_full((width,), -math.inf)]).topk(width)
        similarities, neighbours_of_all = link(state.similarities, state.neighbours, to_newest[:-1], newest)
        state.similarities = torch.cat([similarities, nearest[None]])
        state.neighbours = torch.cat([neighbours_of_all, neighbours.clamp(max=newest)[None]])
        cosines, classes = (logits.mean(dim=0, keepdim=True) / self.scale).topk(state.classes.shape[1])
        state.class_weights = torch.cat([state.class_weights, cosines**self.settings.gamma])
        state.classes = torch.cat([state.classes, classes])

        scores = self.propagate(*map(with_copy, link(state.similarities, state.neighbours, to_newest, newest + 1)))
        best, state.labels = scores[:-1].max(dim=1, keepdim=True)
        state.carried = CARRIED_SHARE * best
        return OUTPUT_SCALE * scores[-1]

    def propagate(self, similarities: Tensor, neighbours: Tensor) -> Tensor:
        """Y ← D^−½·(B + Bᵀ)·D^−½·Y with the classes' rows fixed, from each image's links: images × C"""
        state, (images, width), count = self.state, neighbours.shape, len(self.prototypes)
        weights = similarities.nan_to_num(neginf=0) ** self.settings.gamma
        class_weights, classes = with_copy(state.class_weights), with_copy(state.classes)
        scales = 1 / ((weights.sum(1) + class_weights.sum(1) + received(weights, neighbours, images)).sqrt() + 1e-6)
        class_scales = 1 / (received(class_weights, classes, count).sqrt() + 1e-6)
        weights = weights * scales[:, None] * scales.take(neighbours)
        class_weights = class_weights * scales[:, None] * class_scales.take(classes)

        targets, order = neighbours.flatten().sort(stable=True)  # Bᵀ, as lists of the links into each image
        starts = torch.searchsorted(targets, torch.arange(images, device=targets.device))
        sources, weights_in = order // width, weights.take(order)
        scores = weights.new_zeros(images, count).scatter_(1, state.labels, state.carried)
        for _ in range(self.settings.iterations):
            spread = embedding_bag(neighbours, scores, mode="sum", per_sample_weights=weights)
            spread += embedding_bag(sources, scores, starts, mode="sum", per_sample_weights=weights_in)
            scores = spread.scatter_add_(1, classes, class_weights)
        return scores


def link(similarities: Tensor, neighbours: Tensor, to_node: Tensor, node: int) -> tuple[Tensor, Tensor]:
    """Each image's links, with `node` in place of the weakest where it is more similar."""
    weakest, slots = similarities.min(dim=1, keepdim=True)
    linked = neighbours.gather(1, slots).masked_fill_(to_node[:, None] > weakest, node)
    return similarities.scatter(1, slots, weakest.maximum(to_node[:, None])), neighbours.scatter(1, slots, linked)


def with_copy(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows[-1:]])


def received(weights: Tensor, targets: Tensor, nodes: int) -> Tensor:
    """The weight of the links into each node."""
    return weights.new_zeros(nodes).scatter_add_(0, targets.flatten(), weights.flatten())
