"""Test-time adaptation methods. Each is a LightningModule that adapts to one sample in `test_step`."""

from lightning_tta.methods.a2memory import A2Memory
from lightning_tta.methods.alignment import IMA, TMA
from lightning_tta.methods.base import Method
from lightning_tta.methods.encoder_baselines import *
from lightning_tta.methods.episodic_baselines import *
from lightning_tta.methods.online_baselines import *
from lightning_tta.methods.prompt_baselines import *
from lightning_tta.methods.rehearsal import Rehearsal
from lightning_tta.methods.zero_shot import ZeroShot
