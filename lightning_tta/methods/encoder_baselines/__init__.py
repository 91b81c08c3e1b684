"""Baselines that run or alter an encoder while they adapt."""

from lightning_tta.methods.encoder_baselines.pixel_method import PixelMethod
from lightning_tta.methods.encoder_baselines.tca import TCA
from lightning_tta.methods.encoder_baselines.ttl import TTL

__all__ = ["TCA", "TTL", "PixelMethod"]
