"""Parsing options and configs."""

import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from inspect import isabstract, signature
from pydoc import locate
from typing import Any, NoReturn

from jsonargparse import Namespace, set_parsing_settings
from lightning.pytorch.cli import LightningArgumentParser
from omegaconf.errors import OmegaConfBaseException

from lightning_tta import data, methods
from lightning_tta.errors import InputError, log, suggestion
from lightning_tta.methods.base import ENCODER_OPTIONS

PROGRAM = "python -m lightning_tta"
CONFIG_OPTIONS = ("-c", "--config")
MODEL_OPTIONS = ("--model", "--model.class_path")
CHOICES = {"model": methods, "data": data}


class Parser(LightningArgumentParser):
    """Reads configs with OmegaConf, raises InputError, and lets no method inherit another's values."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
        super().__init__(*args, **{"parser_mode": "omegaconf+", **kwargs})

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        # The parser of a class's arguments is nested in the command's, which words the message.
        nested = not self.prog.startswith(PROGRAM)
        raise InputError(message if nested else _plain_message(message, self.prog)) from ex

    def parse_command_line(self, args: list[str]) -> Namespace:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="jsonargparse")
            try:
                return self.parse_args(self._without_inheritance(args))
            except (OmegaConfBaseException, UnicodeDecodeError) as error:
                raise InputError(f"Cannot read a config: {error}. Mend it, and save it as UTF-8.") from error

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
        with suppress(InputError, OmegaConfBaseException):  # no model yet, or a fault that will show again
            return self.parse_args(
                [arg for arg in args if not arg.startswith("--print_config")], _skip_validation=True
            ).get("model")
        return None


def _report_dropped(class_path: str, values: dict[str, Any]) -> None:
    method: Any = locate(class_path)
    defaults = {k: v.default for base in method.__mro__[::-1] for k, v in signature(base.__init__).parameters.items()}
    dropped = [f"{name}={value}" for name, value in values.items() if value != defaults.get(name)]
    if dropped:
        log.warning(f"The method changed, so {method.__name__}'s {', '.join(dropped)} no longer applies.")


@contextmanager
def instantiating() -> Iterator[None]:
    """Unwraps a constructor's refusal from jsonargparse's report."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"{cause_of(str(error))}.") from error


def cause_of(message: str) -> str:
    """jsonargparse reports a fault once for each level and each alternative type. Keep the innermost of the first."""
    flat = " ".join(message.split())
    flat = re.sub(r"Does not validate against any of the Union subtypes Subtypes: .*? Errors: - ", "", flat)
    cause = re.split(r" - Expected a <class 'NoneType'>| Given value type: ", flat)[0]
    return re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", cause).replace("typing.Literal", "choice from ").rstrip(".")


def _plain_message(message: str, program: str) -> str:
    """One line, with a remedy for the usual mistakes."""
    cause = cause_of(message)
    key = r'Parser key "([^"]+)": '
    option = ".".join(re.findall(key, cause))
    cause = re.sub(r"^- Expected a path but .*? - ", "", re.sub(key, "", cause))
    group = option.partition(".")[0]
    if cause.endswith(("required: model", "Method is abstract")):
        return "No method was chosen. Give --model=NAME or --config FILE, before the method's options."
    if group not in CHOICES:
        return f"{f'--{option}: ' if option else ''}{cause}. See `{program} --help`."
    if unknown := re.search(r"Expected a dot import path string: (\S+)", cause):
        known = [name for name, candidate in vars(CHOICES[group]).items() if _is_choice(candidate)]
        return f"Unknown {group} {unknown[1]!r}.{suggestion(unknown[1], known)} Choose from {', '.join(known)}."
    return f"--{option}: {cause}. Options follow --{group}=NAME; `{program} --{group}.help=NAME` lists them."


def _is_choice(candidate: Any) -> bool:
    is_part = isinstance(candidate, type) and issubclass(candidate, (methods.Method, data.Benchmark))
    return is_part and not isabstract(candidate)
