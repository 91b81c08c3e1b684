"""From a backbone's name to its architecture, weights and preprocessing, without loading it."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import open_clip
import torch
from huggingface_hub import try_to_load_from_cache
from open_clip.constants import HF_CONFIG_NAME, HF_SAFE_WEIGHTS_NAME
from open_clip.pretrained import download_pretrained, download_pretrained_from_hf
from torch.overrides import TorchFunctionMode

from lightning_tta.errors import InputError, require, suggestion

QUICK_GELU, GELU = "-quickgelu", "-gelu"
LOCAL, HUB = "local-dir:", "hf-hub:"
PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")


class _SkipRandomFills(TorchFunctionMode):
    """Drawing weights that the checkpoint then overwrites is most of the time that loading takes."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", None) in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else (kwargs or {})["tensor"]
        return func(*args, **(kwargs or {}))


@dataclass(frozen=True)
class Backbone:
    name: str  # as results and feature files record it
    architecture: str  # as open_clip builds it
    source: dict[str, Any] = field(default_factory=dict)  # open_clip's description of the weights

    @cached_property
    def files(self) -> list[Path]:
        """The files that the model is read from, the weights first. They are downloaded if need be."""
        if self.architecture.startswith(LOCAL):
            folder = Path(self.architecture.removeprefix(LOCAL))
            weights = sorted(file for file in folder.iterdir() if file.suffix in (".safetensors", ".bin", ".pth"))
            return [*weights, folder / HF_CONFIG_NAME]
        try:
            if self.architecture.startswith(HUB):
                repository = self.architecture.removeprefix(HUB)
                return [Path(download_pretrained_from_hf(repository, name)) for name in (None, HF_CONFIG_NAME)]
            # Asking the cache first spares a warm run the network.
            repository = self.source.get("hf_hub", "")
            cached = repository.endswith("/") and try_to_load_from_cache(repository[:-1], HF_SAFE_WEIGHTS_NAME)
            return [Path(cached if isinstance(cached, str) else download_pretrained(self.source))]
        except (OSError, RuntimeError) as error:
            remedy = "Check the name and the connection, or give a file with --model.pretrained."
            raise InputError(f"Cannot download {self.name} ({error}). {remedy}") from error

    @property
    def preprocessing(self) -> dict[str, Any]:
        return _preprocessing(self.source)

    def load(self) -> Any:
        weights = str(self.files[0]) if self.source else None
        try:
            # A warm run builds nothing, so building must leave the random generator as it was.
            with torch.random.fork_rng(devices=[]), _SkipRandomFills(), warnings.catch_warnings(action="ignore"):
                model = open_clip.create_model(
                    self.architecture, weights, force_preprocess_cfg=self.preprocessing, require_pretrained=True
                )
        except Exception as error:  # each checkpoint format fails in its own way
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            remedy = "It must be a state dict of that open_clip architecture."
            raise InputError(f"Cannot load {self.files[0]} as {self.architecture} ({cause}). {remedy}") from error
        return model.eval().requires_grad_(False)

    def is_called(self, name: str) -> bool:
        """Whether a feature file's `backbone` means this one, in any of its usual spellings."""
        return name.replace("/", "-").replace(QUICK_GELU, "").lower().removesuffix(":openai") == (
            self.name.replace("/", "-").replace(QUICK_GELU, "").lower()
        )


def find_backbone(name: str, pretrained: str | None) -> Backbone:
    if name.startswith((LOCAL, HUB)):
        return _self_described(name, pretrained)
    name = name.replace("/", "-")
    family = name.removesuffix(QUICK_GELU).removesuffix(GELU)
    known = open_clip.list_models()
    if family not in known:
        remedy = "Use ViT-B-16, ViT-B-32, RN50 or a name from open_clip.list_models()."
        raise InputError(f"Unknown backbone {name!r}.{suggestion(name, known)} {remedy}")
    architecture = name.removesuffix(GELU)
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if pretrained is not None and pretrained not in tags:
        return _from_file(name, family, Path(pretrained).expanduser(), tags)

    tag = pretrained or ("openai" if "openai" in tags else tags[0] if len(tags) == 1 else None)
    require(tag, f"Choose weights for {name} with --model.pretrained: a file, or one of {tags}.")
    source = open_clip.get_pretrained_cfg(architecture, tag)
    # The weights decide the activation. open_clip would build whichever the name says, and only warn.
    architecture = family + QUICK_GELU if source.get("quick_gelu") and family + QUICK_GELU in known else family
    return Backbone(family if tag == "openai" else f"{family}:{tag}", architecture, source)


def _self_described(name: str, pretrained: str | None) -> Backbone:
    require(pretrained is None, f"{name} holds its own weights. Drop --model.pretrained.")
    if name.startswith(HUB):
        return Backbone(name, name)
    folder = Path(name.removeprefix(LOCAL)).expanduser().absolute()
    require((folder / HF_CONFIG_NAME).is_file(), f"No {HF_CONFIG_NAME} in {folder}. Give a folder saved by open_clip.")
    return Backbone(LOCAL + folder.name, f"{LOCAL}{folder}")


def _from_file(name: str, family: str, file: Path, tags: list[str]) -> Backbone:
    require(file.is_file(), f"--model.pretrained={file} is not a file, nor one of {name}'s weights: {tags}.")
    require(
        name != family or family + QUICK_GELU not in open_clip.list_models(),
        f"A checkpoint does not record its activation. Use --model.backbone={family}{QUICK_GELU} if it descends "
        f"from OpenAI's or MetaCLIP's weights, and {family}{GELU} if not.",
    )
    architecture = name.removesuffix(GELU)
    usual = [_preprocessing(open_clip.get_pretrained_cfg(architecture, tag)) for tag in tags] or [{}]
    require(
        all(preprocessing == usual[0] for preprocessing in usual),
        f"Checkpoints of {name} differ in preprocessing. Put this one in a folder with its {HF_CONFIG_NAME}, "
        f"and use --model.backbone={LOCAL}FOLDER.",
    )
    return Backbone(f"{family}:{file.name}", architecture, {**usual[0], "file": str(file)})


def _preprocessing(source: dict[str, Any]) -> dict[str, Any]:
    return {name: source[name] for name in PREPROCESSING if name in source}
