"""OnZeta: "Online Zero-Shot Classification with CLIP" (Qian and Hu, ECCV 2024)."""

import math
from typing import Any, ClassVar

from torch import Tensor
from torch.linalg import vector_norm

from lightning_tta.errors import require
from lightning_tta.methods.functional import pool
from lightning_tta.methods.online_baselines.base import OnlineBaseline
from lightning_tta.methods.online_baselines.stores import as_logits
from lightning_tta.prompts.templates import SEVEN


class OnZeta(OnlineBaseline):
    """Zero-shot labels, pushed towards equal class frequencies, teach visual proxies that gradually take over."""

    columns: ClassVar = ("horizon",)
    table: ClassVar = {  # the sizes of the test sets
        "FGVCAircraft": (3333,),
        "Caltech101": (2465,),
        "StanfordCars": (8041,),
        "DTD": (1692,),
        "EuroSAT": (8100,),
        "Flowers102": (2463,),
        "Food101": (30300,),
        "OxfordPets": (3669,),
        "SUN397": (19850,),
        "UCF101": (3783,),
        "ImageNet": (50000,),
        "ImageNetA": (7500,),
        "ImageNetV2": (10000,),
        "ImageNetR": (30000,),
        "ImageNetSketch": (50889,),
    }

    def __init__(
        self,
        horizon: int | None = None,
        alpha: float = 1.0,
        beta: float = 0.8,
        lr: float = 0.5,
        dual_lr: float = 20.0,
        image_temperature: float = 0.04,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            horizon: After how many samples the proxies have their full share. By default the benchmark's size.
            alpha: The least frequency that each class is pushed towards, as a share of 1/C.
            beta: The proxies' full share in the prediction.
            lr: The proxies' learning rate at the first sample.
            dual_lr: That of the class frequencies' dual variables.
            image_temperature: The proxies' softmax temperature.
        """
        super().__init__(**kwargs)
        self.require_range("horizon", low=1)
        self.require_range("alpha", "beta", high=1)
        self.require_range("lr", "dual_lr")
        require(image_temperature > 0, f"image_temperature must be above 0, not {image_temperature}.")

    def published(self, benchmark: str | None) -> dict[str, Any]:
        return super().published(benchmark) | {"prompts": "templates", "views": 1}

    def templates_of(self, benchmark: str) -> list[str]:
        return SEVEN

    def reset(self) -> None:
        self.state.proxies = self.prototypes.clone()
        self.state.duals = self.prototypes.new_zeros(len(self.prototypes))  # ρ
        self.state.steps = 0

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, settings = self.state, self.settings
        feature, logits = pool(features, logits)
        state.steps += 1
        text = (logits + state.duals).softmax(dim=0)
        visual = (state.proxies @ feature).div_(settings.image_temperature).softmax(dim=0)

        decay = 1 / math.sqrt(state.steps)
        state.duals.sub_(text - settings.alpha / len(text), alpha=settings.dual_lr * decay).clamp_(min=0)
        state.proxies.addcmul_(
            (text - visual)[:, None], feature, value=settings.lr * decay / settings.image_temperature
        )
        state.proxies.mul_(vector_norm(state.proxies, dim=1, keepdim=True).reciprocal_())
        return as_logits(text.lerp(visual, settings.beta * math.sqrt(min(state.steps / settings.horizon, 1))))
