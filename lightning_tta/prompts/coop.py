"""Reading the context vectors that CoOp (Zhou et al.) learned."""

from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_tta.errors import InputError, require


class _Inert:
    """Takes the place of the optimiser and scheduler objects in a checkpoint, so that none of their code runs."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def read_context(path: Path) -> Tensor:
    """The context, words × width, in float32."""
    try:
        stand_ins: list[Any] = [(_Inert, name) for name in torch.serialization.get_unsafe_globals_in_checkpoint(path)]
        with torch.serialization.safe_globals(stand_ins):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        context = checkpoint.get("state_dict", checkpoint)["ctx"].detach().float()
    except Exception as error:  # a file of another kind can fail in any way
        remedy = "Prompts come from a .json bank, a .txt file of templates or CoOp's model.pth.tar."
        raise InputError(f"{path} is not a CoOp checkpoint with a `ctx`. {remedy}") from error
    require(context.ndim == 2, f"{path} has a context for each class. Use one that was trained with CSC=False.")
    return context
