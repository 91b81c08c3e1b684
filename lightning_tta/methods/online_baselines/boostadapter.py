"""BoostAdapter: "Improving Vision-Language Test-Time Adaptation via Regional Bootstrapping" (Zhang et al.,
NeurIPS 2024)."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_tta.data.names import IMAGENET_SHIFTS
from lightning_tta.methods.functional import entropy
from lightning_tta.methods.online_baselines.stores import Sample, affinity, confident, summarise
from lightning_tta.methods.online_baselines.tda import TDA

EXTRA_CAPACITY = {
    **dict.fromkeys(["DTD", "EuroSAT", "Flowers102", "OxfordPets", "UCF101"], 0),
    **dict.fromkeys(["SUN397", "ImageNetV2", "ImageNetSketch"], 1),
    **dict.fromkeys(["FGVCAircraft", "Caltech101"], 2),
    **dict.fromkeys(["StanfordCars", "Food101", "ImageNetA", "ImageNetR"], 3),
}


class BoostAdapter(TDA):
    """TDA, with the sample's own confident views in the positive cache while it is scored."""

    def __init__(
        self,
        extra_capacity: int | None = None,
        pooled: bool | None = None,
        recent_negatives: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            extra_capacity: δ, the slots that a class gains for the views. By default the benchmark's published value.
            pooled: Whether the sample is its pooled confident views or its plain one. By default pooled on the shifted
                ImageNets.
            recent_negatives: The negative cache keeps the latest samples, as the official code's does. False keeps
                those of lowest entropy, as TDA's does.
        """
        super().__init__(**kwargs)
        self.require_range("extra_capacity")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return super().published(benchmark) | {
            "views": 1 if benchmark in ("ImageNet", "ImageNetC") else 64,
            "augment": "crop",
            "extra_capacity": EXTRA_CAPACITY.get(benchmark or "", 3),
            "pooled": benchmark in IMAGENET_SHIFTS,
        }

    def reset(self) -> None:
        super().reset()
        self.state.steps = 0

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        views = confident(features, logits)
        sample = summarise(*views) if self.settings.pooled else summarise(features[:1], logits[:1])
        self.state.steps += 1
        self.remember(
            sample, logits.new_full((), -self.state.steps) if self.settings.recent_negatives else sample.entropy
        )
        return self.final_logits(
            sample, self.boosted_votes(sample, *views) if len(features) > 1 else self.votes(sample)
        )

    def boosted_votes(self, sample: Sample, views: Tensor, logits: Tensor) -> Tensor:
        """The votes of each class's lowest entropies among its slots and its views, with no copy of the cache."""
        settings = self.settings
        own = torch.arange(logits.shape[1], device=logits.device)[:, None] == logits.argmax(dim=1)  # C × views
        entropies = torch.cat([self.state.entropies, entropy(logits).where(own, math.inf)], dim=1)
        votes = torch.cat([self.votes(sample), affinity(views @ sample.feature, settings.beta) * own], dim=1)
        kept = entropies.argsort(dim=1, stable=True)[:, : settings.capacity + settings.extra_capacity]
        return votes.gather(1, kept)
