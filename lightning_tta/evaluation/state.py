"""What an online method has learned, as a file."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device

from lightning_tta.encoders.store import key_of
from lightning_tta.errors import require
from lightning_tta.files import read_tensors, write_tensors
from lightning_tta.methods.base import ENCODER_OPTIONS, Method

FORMAT_VERSION = 1


def identity_of(method: Method) -> dict[str, str]:
    """All that makes a started method the one it is, wherever it runs and wherever its files lie."""
    context = method.prompts.context
    settings = {k: v for k, v in vars(method.settings).items() if k not in (*ENCODER_OPTIONS, "prompts")}
    return {
        "model": type(method).__name__,
        **{f"model.{name}": str(value) for name, value in settings.items()},
        "the digest of the backbone": method.encoder.model_identity[:8].hex(),
        "the digest of the classes' prompts": key_of(
            method.prompts.sentences, None if context is None else context.tolist()
        )[:8].hex(),
    }


def first_difference(before: dict[str, str], now: dict[str, str]) -> str | None:
    """An option that only one side knows came or went with a release, and is no difference."""
    changed = [name for name in now if before.get(name, now[name]) != now[name]]
    return f"{changed[0]} was {before[changed[0]]} and is now {now[changed[0]]}" if changed else None


def state_of(method: Method) -> dict[str, Any]:
    return move_data_to_device(vars(method.state), torch.device("cpu"))


def restore(method: Method, state: dict[str, Any]) -> None:
    method.state = SimpleNamespace(**move_data_to_device(state, method.device))


def require_state(method: Method) -> None:
    require(vars(method.state), f"{type(method).__name__} keeps no state to save or load. Use an online method.")


def save_state(method: Method, path: Path) -> None:
    require_state(method)
    write_tensors(path, FORMAT_VERSION, {"identity": identity_of(method), "state": state_of(method)})


def load_state(method: Method, path: Path) -> None:
    require_state(method)
    content = read_tensors(path, FORMAT_VERSION)
    require("state" in content, f"{path} is not a saved state. Give a file written by --save=[state] or --save_state.")
    difference = first_difference(content["identity"], identity_of(method))
    require(not difference, f"{path} was adapted differently: {difference}. Use the same method, options and classes.")
    restore(method, content["state"])
