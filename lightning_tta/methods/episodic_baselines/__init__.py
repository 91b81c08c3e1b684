"""Baselines that forget after each sample and need only features."""

from lightning_tta.methods.episodic_baselines.mta import MTA
from lightning_tta.methods.episodic_baselines.tps import TPS
from lightning_tta.methods.episodic_baselines.zero import ZERO
from lightning_tta.methods.prompt_baselines import CTPT, RLCF, RTPT, TPT, DynaPrompt

__all__ = ["CTPT", "MTA", "RLCF", "RTPT", "TPS", "TPT", "ZERO", "DynaPrompt"]
