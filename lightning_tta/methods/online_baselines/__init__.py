"""Baselines that carry state along the stream and need only features."""

from lightning_tta.methods.online_baselines.adapt import ADAPT
from lightning_tta.methods.online_baselines.bca import BCA
from lightning_tta.methods.online_baselines.boostadapter import BoostAdapter
from lightning_tta.methods.online_baselines.dmn import DMN
from lightning_tta.methods.online_baselines.dota import DOTA
from lightning_tta.methods.online_baselines.dpe import DPE
from lightning_tta.methods.online_baselines.ecalp import ECALP
from lightning_tta.methods.online_baselines.oga import OGA
from lightning_tta.methods.online_baselines.onzeta import OnZeta
from lightning_tta.methods.online_baselines.tda import TDA

__all__ = ["ADAPT", "BCA", "DMN", "DOTA", "DPE", "ECALP", "OGA", "TDA", "BoostAdapter", "OnZeta"]
