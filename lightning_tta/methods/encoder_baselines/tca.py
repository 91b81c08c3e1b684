"""TCA: Wang et al., "Is Less More? Exploring Token Condensation as Training-free Test-time Adaptation", ICCV 2025."""

import math
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.encoders.vit import attend, by_head, feed_forward, project
from lightning_tta.errors import require
from lightning_tta.methods.encoder_baselines.pixel_method import PixelMethod
from lightning_tta.methods.functional import entropy

CENTRES = 4
PUBLISHED = {  # capacity, depth_temperature, weight, beta
    "FGVCAircraft": (3, 0.02, 2.0, 2.0),
    "Caltech101": (3, 1.0, 7.0, 6.0),
    "StanfordCars": (3, 0.1, 1.5, 8.0),
    "DTD": (3, 1.0, 2.0, 6.0),
    "EuroSAT": (2, 5.0, 8.0, 7.0),
    "Flowers102": (3, 0.01, 7.0, 7.0),
    "Food101": (3, 0.01, 2.0, 5.0),
    "OxfordPets": (3, 5.5, 2.0, 6.0),
    "SUN397": (3, 0.01, 4.0, 3.0),
    "UCF101": (3, 0.01, 6.0, 8.0),
    "ImageNet": (3, 0.1, 3.0, 5.0),
    "ImageNetA": (3, 0.01, 3.0, 5.0),
    "ImageNetV2": (3, 0.1, 4.0, 9.0),
    "ImageNetR": (3, 0.1, 3.0, 8.0),
    "ImageNetSketch": (3, 0.1, 4.0, 8.0),
}


class TCA(PixelMethod):
    """Condense the patches that the class token neglects, guided by a store of earlier samples' class tokens."""

    def __init__(
        self,
        drop_rate: float = 0.035,
        capacity: int | None = None,
        depth_temperature: float | None = None,
        weight: float | None = None,
        beta: float | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            drop_rate: r, the share of the patches that each condensing block folds into one token.
            capacity: M, the samples stored for each class. It and the next three default to the benchmark's values.
            depth_temperature: s. The smaller it is, the more the last blocks decide how alike two samples are.
            weight: λ, the weight of the store's logits.
            beta: β, the sharpness of the store's affinities.
        """
        super().__init__(**kwargs)
        require(0 <= drop_rate <= 0.3, f"drop_rate must be from 0 to 0.3, not {drop_rate}.")
        for name, value in {"capacity": capacity, "depth_temperature": depth_temperature}.items():
            require(value is None or value > 0, f"{name} must be above 0, not {value}.")
        for name, value in {"weight": weight, "beta": beta}.items():
            require(value is None or value >= 0, f"{name} must be 0 or more, not {value}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        values = PUBLISHED.get(benchmark or "", PUBLISHED["ImageNet"])
        named = dict(zip(("capacity", "depth_temperature", "weight", "beta"), values, strict=True))
        return {"prompts": "ensemble" if benchmark in IMAGENET_FAMILY else "dataset", **named}

    def check(self) -> None:
        require(self.settings.views == 1, "TCA takes one view of each image. Drop --model.views.")
        self.condensing = sorted({min(self.depth, 12) * quarter // 4 for quarter in (1, 2, 3)} - {0})  # 3, 6 and 9

    def reset(self) -> None:
        state, slots = self.state, (len(self.prototypes), self.settings.capacity)
        state.entropies = self.prototypes.new_full(slots, math.inf)  # which marks an empty slot
        # Each stored sample's class tokens Q, one from each block, as directions and lengths.
        state.directions = self.prototypes.new_zeros(*slots, self.depth, self.vit.width)
        state.lengths = self.prototypes.new_zeros(*slots, self.depth, 1)
        state.anchors = self.prototypes.new_zeros(slots[0], self.depth, self.vit.width)
        state.seen = 0  # with the seed, it decides a sample's random draws

    def adapt(self, views: Tensor, logits: Tensor) -> Tensor:
        state, settings = self.state, self.settings
        class_tokens = self.encode(views, Random(f"{self.seed}/{state.seen}"))
        state.seen += 1
        logits = self.zero_shot(self.vit.features(class_tokens[-1]))
        self.remember(class_tokens, logits)

        depths = torch.linspace(0, 1, self.depth, device=self.device)
        query = (depths / settings.depth_temperature).softmax(dim=0)[:, None] * normalize(class_tokens, dim=1)
        affinities = state.directions.flatten(2) @ query.flatten()  # C × M
        votes = (settings.beta * (affinities - 1)).exp() * state.entropies.isfinite()
        return logits + settings.weight * votes.sum(dim=1)

    def encode(self, views: Tensor, draws: Random) -> Tensor:
        """The class token as it leaves each block: depth × width"""
        class_tokens = []
        with self.vit.arithmetic():
            tokens = self.vit.embed(views)
            for number, block in enumerate(self.vit.blocks):
                if number in self.condensing:
                    tokens = self.condensed(number, tokens, draws)
                else:
                    needed = 1 if block is self.vit.blocks[-1] else tokens.shape[1]
                    tokens = attend(block, tokens, *project(block, block.ln_1(tokens), needed))
                tokens = feed_forward(block, tokens)
                class_tokens.append(tokens[0, 0].float())
        return torch.stack(class_tokens)

    def condensed(self, number: int, tokens: Tensor, draws: Random) -> Tensor:
        """A block's attention, with the nearest anchor as one more key, and then fewer patches."""
        block, anchors, length = self.vit.blocks[number], self.state.anchors[:, number - 1], tokens.shape[1]
        nearest = (normalize(anchors, dim=1) * tokens[0, 0]).sum(dim=1).argmax(dim=0, keepdim=True)
        normed = block.ln_1(torch.cat([tokens, anchors[nearest][None].to(tokens)], dim=1))
        queries, keys, values = project(block, normed, length)
        # Anchors count once every class holds two samples. A mask says so without a wait for the device.
        mask = queries.new_zeros(1, length + 1)
        mask[0, -1] = torch.where(self.state.entropies.isfinite().sum(dim=1).min() >= 2, 0, -math.inf)
        tokens = attend(block, tokens, queries, keys, values, mask)[0]

        count = length - 1
        left = math.ceil((1 - self.settings.drop_rate) * count)  # K
        if left == count:
            return tokens[None]
        attention = by_head(block, queries[:, :1]) @ by_head(block, keys).mT * block.attn.scale + mask
        scores, order = attention.float().softmax(dim=-1)[0, :, 0, 1:-1].mean(dim=0).sort(descending=True)
        patches, kept = tokens[1:][order], max(left - 2 * (length - left), 0)
        merged = merge(patches[kept:left].float(), draws.randrange(left - kept))
        summed = scores[None, left:] @ patches[left:].float()
        return torch.cat([tokens[:1], patches[:kept], merged.to(tokens), summed.to(tokens)])[None]

    def remember(self, class_tokens: Tensor, logits: Tensor) -> None:
        """Add the sample to its class, and evict the entry that is most unsure and most like the others."""
        state, label = self.state, logits.argmax(dim=0, keepdim=True)
        stored = torch.cat([(state.directions[label] * state.lengths[label])[0], class_tokens[None]])
        entropies = torch.cat([state.entropies[label][0], entropy(logits)[None]])
        means = normalize(stored.mean(dim=1), dim=1)
        likeness = (means @ means.T).fill_diagonal_(0).sum(dim=1) / self.settings.capacity
        survivors = (entropies + likeness).argsort(stable=True)[:-1]  # an empty slot goes first
        stored, entropies = stored[survivors], entropies[survivors]
        state.directions[label], state.lengths[label] = normalize(stored, dim=2), stored.norm(dim=2, keepdim=True)
        state.entropies[label], state.anchors[label] = entropies, stored.sum(dim=0) / entropies.isfinite().sum()


def merge(tokens: Tensor, first: int) -> Tensor:
    """Average the tokens by nearness, in groups around centres chosen farthest first: n × width → 4 × width"""
    distances = torch.cdist(tokens, tokens, compute_mode="donot_use_mm_for_euclid_dist")
    to_centres = distances[first : first + 1]
    for _ in range(CENTRES - 1):
        to_centres = torch.cat([to_centres, distances[to_centres.amin(dim=0).argmax(dim=0, keepdim=True)]])
    nearest, group = to_centres.min(dim=0)
    members = group == torch.arange(CENTRES, device=tokens.device)[:, None]
    return normalize(members * torch.where(nearest > 0, 1 / nearest, 1), p=1, dim=1) @ tokens
