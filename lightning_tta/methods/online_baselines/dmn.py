"""DMN: "Dual Memory Networks: A Versatile Adaptation Approach for Vision-Language Models" (Zhang et al., CVPR 2024),
in its zero-shot form."""

import math
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor
from torch.linalg import vecdot

from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.data.views import Recipe
from lightning_tta.methods.online_baselines.base import MAX_CAPACITY, OnlineBaseline
from lightning_tta.methods.online_baselines.stores import as_logits, confident, empty_store, offer, summarise
from lightning_tta.prompts.templates import SEVEN

MIN_CROP_AREA = 0.5


class DMN(OnlineBaseline):
    """Each sample reads its own classifier out of a memory of confident samples, by attention."""

    own_templates: ClassVar = {
        "StanfordCars": ["a photo of a {}, a type of car."],
        "ImageNetR": SEVEN,
        "ImageNetSketch": SEVEN,
    }

    def __init__(self, alpha: float = 1.0, beta: float = 5.5, capacity: int = 50, **kwargs: Any) -> None:
        """
        Args:
            alpha: The memory's weight. The official code picks it with the test labels, so here it is 1 everywhere.
            beta: The sharpness of the attention.
            capacity: How many samples a class's memory holds.
        """
        super().__init__(**kwargs)
        self.require_range("alpha", "beta")
        self.require_range("capacity", low=1, high=MAX_CAPACITY)

    def published(self, benchmark: str | None) -> dict[str, Any]:
        augment = "crop" if benchmark in IMAGENET_FAMILY else "augmix"
        return {"prompts": "templates+attributes", "views": 32, "augment": augment}

    @property
    def recipe(self) -> Recipe:
        return replace(super().recipe, min_area=MIN_CROP_AREA)

    def reset(self) -> None:
        state = self.state
        state.entropies, state.features = empty_store(self.prototypes, self.settings.capacity + 1)
        state.entropies[:, 0], state.features[:, 0] = -math.inf, self.prototypes  # a slot that nothing can take
        state.gram = state.features @ state.features.mT

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, sample = self.state, summarise(*confident(features, logits))
        label = sample.probabilities.argmax(dim=0, keepdim=True)
        offer(state.entropies, label, sample.entropy, (state.features, features[0]))
        memory = state.features[label]
        state.gram[label] = memory @ memory.mT

        similarities = state.features @ features[0]
        # Normalising cancels a class's common factor, so a softmax stands for exp(−β(1 − s)) and cannot underflow.
        attention = (self.settings.beta * similarities).masked_fill_(state.entropies == math.inf, -math.inf).softmax(1)
        # ‖Σ a·x‖ comes from the Gram matrix, which saves a second pass over the memory.
        norms = vecdot((attention[:, None] @ state.gram)[:, 0], attention).sqrt()
        recalled = (self.scale * vecdot(attention, similarities) / norms).softmax(dim=0)
        return as_logits(logits[0].softmax(dim=0) + self.settings.alpha * recalled)
