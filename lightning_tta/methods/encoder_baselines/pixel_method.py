"""The base of methods that run the image encoder themselves."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from lightning_tta.data.base import Task
from lightning_tta.encoders.vit import ViT, vit_depth
from lightning_tta.errors import require
from lightning_tta.methods.base import Method


class PixelMethod(Method):
    """A method that takes the views' pixels, and has the frozen vision transformer as `self.vit`."""

    # Set it if `adapt` passes the views through the unaltered encoder anyway, to spare a second pass.
    fills_control: ClassVar[bool] = False

    @abstractmethod
    def adapt(self, views: Tensor, logits: Tensor) -> Tensor:
        """One sample's standardised views (views × 3 × height × width) and zero-shot logits (views × C) → C logits.

        With `fills_control`, `logits` arrives blank, and this writes the zero-shot logits into it.
        """

    def configure(self, task: Task, device: torch.device, seed: int = 0) -> None:
        self.depth = vit_depth(self.backbone)
        self._require_images(task, "alters the image encoder")
        require(
            self.episodic or self._trainer is None or self.trainer.world_size == 1,
            f"{type(self).__name__} encodes each image with what it learned from the last. Use --trainer.devices=1.",
        )
        super().configure(task, device, seed)

    def start(self) -> None:
        self.vit = ViT(self.encoder)
        super().start()

    def test_step(self, sample: Tensor | None) -> dict[str, Tensor] | None:
        """`sample` has a row for each view: its frozen features, unless `fills_control`, and then its pixels."""
        if sample is None:
            return None
        classes, width = self.prototypes.shape
        shape = (3, *self.encoder.towers.pixels.size)
        views = sample[:, -math.prod(shape) :].unflatten(1, shape)
        if self.fills_control:
            control = sample.new_full((len(sample), classes), torch.nan)
            return {"logits": self.adapt(views, control), "control": control}
        control = self.zero_shot(sample[:, :width])
        return {"logits": self.adapt(views, control.clone()), "control": control}
