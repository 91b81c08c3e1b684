"""Baselines that tune the prompt's context through the text encoder."""

from lightning_tta.methods.prompt_baselines.ctpt import CTPT
from lightning_tta.methods.prompt_baselines.dynaprompt import DynaPrompt
from lightning_tta.methods.prompt_baselines.rlcf import RLCF
from lightning_tta.methods.prompt_baselines.rtpt import RTPT
from lightning_tta.methods.prompt_baselines.tpt import TPT

__all__ = ["CTPT", "RLCF", "RTPT", "TPT", "DynaPrompt"]
