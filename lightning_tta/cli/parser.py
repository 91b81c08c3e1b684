"""Parsing options and configs."""

import json
import re
import warnings
from contextlib import suppress
from inspect import isabstract, signature
from pydoc import locate
from typing import Any, NoReturn

from jsonargparse import Namespace, set_parsing_settings
from lightning.pytorch.cli import LightningArgumentParser

from lightning_tta import data, methods
from lightning_tta.errors import InputError, log, suggestion
from lightning_tta.methods.base import ENCODER_OPTIONS

CONFIG_OPTIONS = ("-c", "--config")
MODEL_OPTIONS = ("--model", "--model.class_path")
CHOICES = {"model": methods, "data": data}


class Parser(LightningArgumentParser):
    """Reads configs with OmegaConf, raises InputError, and lets no method inherit another's values."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        super().__init__(*args, **{"parser_mode": "omegaconf+", **kwargs})

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise InputError(_plain_message(message, self.prog)) from ex

    def parse_command_line(self, args: list[str]) -> Namespace:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="jsonargparse")
            return self.parse_args(self._without_inheritance(args))

    def _without_inheritance(self, args: list[str]) -> list[str]:
        """On a change of class jsonargparse keeps every value whose name both classes have, such as `lr`."""
        starts = [at for at, arg in enumerate(args) if arg.partition("=")[0] in CONFIG_OPTIONS + MODEL_OPTIONS]
        for start in reversed(starts[1:]):
            end = start + (1 if "=" in args[start] else 2)
            before, after = self._model_of(args[:start]), self._model_of(args[:end])
            if before and after and before.class_path != after.class_path:
                old = before.init_args.as_dict()
                kept = {name: old[name] for name in ENCODER_OPTIONS if name in old}
                _report_dropped(before.class_path, {name: old[name] for name in old if name not in kept})
                fresh = json.dumps({"class_path": after.class_path, "init_args": kept})
                return [*args[:start], f"--model:discard={fresh}", *args[start:]]
        return args

    def _model_of(self, args: list[str]) -> Namespace | None:
        with suppress(InputError):  # no model yet, or a fault that the whole command line will show again
            return self.parse_args([arg for arg in args if not arg.startswith("--print_config")]).model
        return None


def _report_dropped(class_path: str, values: dict[str, Any]) -> None:
    method = locate(class_path)
    assert isinstance(method, type)
    defaults = {k: v.default for base in method.__mro__[::-1] for k, v in signature(base.__init__).parameters.items()}
    dropped = [f"{name}={value}" for name, value in values.items() if value != defaults.get(name)]
    if dropped:
        log.warning(f"The method changed, so {method.__name__}'s {', '.join(dropped)} no longer applies.")


def _plain_message(message: str, program: str) -> str:
    """jsonargparse nests its messages over many lines. Give the usual mistakes a remedy."""
    message = " ".join(message.split())
    group = next((name for name in CHOICES if f'"{name}"' in message or f"'{name}'" in message), None)
    if group and (unknown := re.search(r"Expected a dot import path string: (\S+)", message)):
        known = [name for name in CHOICES[group].__all__ if _is_choice(getattr(CHOICES[group], name))]
        return f"Unknown {group} {unknown[1]!r}.{suggestion(unknown[1], known)} Choose from {', '.join(known)}."
    if group == "model" and "required" in message and "init_args" not in message:
        return "No method was chosen. Give --model=NAME or --config FILE first."
    remedy = f"--{group}.help=NAME" if group else "--help"
    return f"{message.rstrip('.')}. See `{program} {remedy}`."


def _is_choice(candidate: Any) -> bool:
    is_part = isinstance(candidate, type) and issubclass(candidate, (methods.Method, data.Benchmark))
    return is_part and not isabstract(candidate)
