"""Baselines that forget after each sample and need only features."""

from lightning_tta.methods.episodic_baselines.mta import MTA
from lightning_tta.methods.episodic_baselines.tps import TPS
from lightning_tta.methods.episodic_baselines.zero import ZERO

__all__ = ["MTA", "TPS", "ZERO"]
