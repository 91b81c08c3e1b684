"""From a sweep's fixed options and one of its points to a trial's command line."""

import json
import os
import shlex
from typing import Any

from lightning_tta.cli.parser import CONFIG_OPTIONS
from lightning_tta.errors import InputError, require

Point = dict[str, Any]  # by the option's dotted name
EXTRA_OPTIONS = "LIGHTNING_TTA_SWEEP_OPTIONS"
# These choose a class, so they precede its options, and follow the fixed options that could undo them.
CHOOSERS = {"config": (*CONFIG_OPTIONS, "--model", "--data"), "model": CONFIG_OPTIONS, "data": CONFIG_OPTIONS}


def extra_options() -> list[str]:
    """An agent passes nothing of its own command line to a trial, but does pass its environment."""
    try:
        return shlex.split(os.environ.get(EXTRA_OPTIONS, ""))
    except ValueError as error:
        raise InputError(f"Cannot read {EXTRA_OPTIONS} ({error}). Quote it as in a shell.") from error


def trial_options(fixed: list[str], point: Point) -> list[str]:
    """The point's values come last, so that they override any config."""
    for name in point.keys() - {"config"}:
        given = f"--{name}".replace(".init_args.", ".") in map(_name, fixed)
        require(not given, f"--{name} is swept, so it cannot be fixed too. Drop the option or the parameter.")
    options = list(fixed)
    for name in [name for name in CHOOSERS if name in point]:
        ends = [at + (1 if "=" in arg else 2) for at, arg in enumerate(options) if _name(arg) in CHOOSERS[name]]
        options.insert(max(ends, default=0), f"--{name}={text_of(point[name])}")
    return options + [f"--{name}={text_of(value)}" for name, value in point.items() if name not in CHOOSERS]


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def describe(point: Point) -> str:
    return " ".join(f"{name}={text_of(value)}" for name, value in point.items())


def _name(option: str) -> str:
    return option.partition("=")[0].replace(".init_args.", ".")
