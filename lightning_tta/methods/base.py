"""What every method is: a function of one sample's features, with the plumbing done for it."""

import math
import os
from abc import ABC, abstractmethod
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, get_args

import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor

from lightning_tta.data.base import Task
from lightning_tta.data.views import Augment, Recipe
from lightning_tta.encoders.backbone import find_backbone
from lightning_tta.encoders.encoder import Encoder, Precision
from lightning_tta.encoders.store import Store, default_folder
from lightning_tta.errors import require
from lightning_tta.linear import linear
from lightning_tta.methods.functional import mean_prototypes
from lightning_tta.prompts import Prompts, find_prompts

SPEED_OPTIONS = ("batch_size", "store", "store_gb")  # they never change a prediction
ENCODER_OPTIONS = ("backbone", "pretrained", "precision", *SPEED_OPTIONS)  # they belong to a run, not to its method
MAX_VIEWS = 1024


class Method(LightningModule, ABC):
    """A subclass supplies `adapt`. Every argument of its constructor is in `self.settings` by then."""

    episodic: ClassVar[bool] = False  # set it only if `adapt` keeps nothing: the stream may then be split over devices

    def __init__(
        self,
        backbone: str = "ViT-B-16",
        pretrained: str | None = None,
        prompts: str | None = None,
        views: int | None = None,
        augment: Augment | None = None,
        view_seed: int = 0,
        temperature: float | None = None,
        precision: Precision = "auto",
        batch_size: int | None = None,
        store: bool | str = True,
        store_gb: float = 50.0,
    ) -> None:
        """
        Args:
            backbone: ViT-B-16, ViT-B-32 or RN50 (OpenAI's, with QuickGELU), or any other open_clip model.
            pretrained: An open_clip tag or a checkpoint file. By default OpenAI's weights.
            prompts: photo, dataset, ensemble, attributes, or a file: a .json bank, .txt templates or a CoOp checkpoint.
                By default the method's published choice.
            views: How many views of each image, the plain one included. By default the published number.
            augment: How the other views are drawn. By default the published recipe.
            view_seed: The seed of the views.
            temperature: The softmax temperature τ. By default the checkpoint's, which is 0.01 for OpenAI's.
            precision: The encoders' arithmetic; auto is float16 on a GPU. Adaptation is always in float32.
            batch_size: How many views are encoded at once.
            store: Where features are kept: true for the user's cache folder, a folder, or false for nowhere.
            store_gb: The size at which the store drops what was least recently used.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        require(views is None or 1 <= views <= MAX_VIEWS, f"views must be from 1 to {MAX_VIEWS}, not {views}.")
        require(augment in (None, *get_args(Augment)), f"augment must be one of {get_args(Augment)}.")
        require(precision in get_args(Precision), f"precision must be one of {get_args(Precision)}.")
        for name, value in {"temperature": temperature, "batch_size": batch_size, "store_gb": store_gb}.items():
            require(value is None or value > 0, f"{name} must be above 0, not {value}.")
        for name, value in self.hparams.items():
            require(not isinstance(value, float) or math.isfinite(value), f"{name} must be finite, not {value}.")
        self.backbone = find_backbone(backbone, pretrained)
        self.state = SimpleNamespace()

    # What a method supplies.

    @abstractmethod
    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        """One sample's unit features (views × D, the plain view first) and zero-shot logits (views × C) → C logits."""

    def published(self, benchmark: str | None) -> dict[str, Any]:
        """Values for the options that were left unset."""
        return {}

    def check(self) -> None:
        """Refuse settings that cannot work, before anything is encoded."""

    def choose_prompts(self, task: Task) -> Prompts:
        return find_prompts(self.settings.prompts, task)

    def prepare(self, text: list[Tensor]) -> Tensor:
        """Each class's unit text features (sentences × D) → its prototype (C × D), which the control uses too."""
        return mean_prototypes(text)

    def reset(self) -> None:
        """Put all that changes along the stream, and nothing else, in `self.state`: tensors, numbers and lists."""

    # The plumbing.

    def configure(self, task: Task, device: torch.device, seed: int = 0) -> None:
        """Settle and check the settings for a task. This is quick."""
        require(len(task.classnames) >= 2, "Classification needs at least two classes.")
        defaults = {"prompts": "photo", "views": 1, "augment": "augmix", **self.published(task.benchmark)}
        given = {name: os.fspath(value) if isinstance(value, Path) else value for name, value in self.hparams.items()}
        settings = self.settings = SimpleNamespace(
            **given | {k: v for k, v in defaults.items() if given.get(k) is None}
        )
        self.task, self.seed, self.notes = task, seed, list[str]()
        if task.stored_views is not None and settings.views > task.stored_views:
            held = f"The features have {task.stored_views} of the {settings.views} views"
            require(given["views"] is None, f"{held} asked for. Lower --model.views.")
            self.notes.append(f"{held} that {type(self).__name__} was published with.")
            settings.views = task.stored_views
        self.prompts = self.choose_prompts(task)
        self.notes += self.prompts.notes
        self.check()

        folder = default_folder() if settings.store is True else Path(settings.store) if settings.store else None
        store = Store(folder, settings.store_gb * 1e9)
        self.encoder = Encoder(self.backbone, store, device, settings.precision, settings.batch_size)
        self.extra_encoders = list[Encoder]()  # their features follow the main encoder's, on the last axis
        self.to(device)

    def encoder_for(self, backbone: str, pretrained: str | None = None) -> Encoder:
        """Another model for `extra_encoders`, with this run's store, device and precision."""
        self._require_images(self.task, "encodes the images with a second model")
        main, found = self.encoder, find_backbone(backbone, pretrained)
        return Encoder(found, main.store, main.device, self.settings.precision, self.settings.batch_size)

    def _require_images(self, task: Task, reason: str) -> None:
        refusal = f"{type(self).__name__} {reason}, so it cannot run on a features file"
        require(task.stored_views is None, f"{refusal}. Give --data a benchmark of images.")

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.settings.views, self.settings.augment, self.settings.view_seed)

    def start(self) -> None:
        """Encode the prompts, and stand at the start of a stream."""
        sentences = self.prompts.sentences
        text = self.encoder.encode_text([sentence for each in sentences for sentence in each], self.prompts.context)
        self.scale = 1 / self.settings.temperature if self.settings.temperature else self.encoder.scale
        self.prototypes = self.prepare(list(text.split([len(each) for each in sentences])))
        self.restart()

    def restart(self) -> None:
        self.state = SimpleNamespace()
        self.reset()

    def zero_shot(self, features: Tensor) -> Tensor:
        """… × D → … × C"""
        return linear(features, self.prototypes).mul_(self.scale)

    def test_step(self, features: Tensor | None) -> dict[str, Tensor] | None:
        if features is None:  # this device's shard is a sample shorter than the others
            return None
        control = self.zero_shot(features[:, : self.prototypes.shape[1]] if self.extra_encoders else features)
        return {"logits": self.adapt(features, control.clone()), "control": control}

    def configure_callbacks(self) -> list[Callback]:
        from lightning_tta.evaluation import Evaluation  # which imports this module

        installed = any(isinstance(callback, Evaluation) for callback in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [] if installed else [Evaluation()]
