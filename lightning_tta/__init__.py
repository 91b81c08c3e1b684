"""Test-time adaptation of CLIP on PyTorch Lightning."""

from lightning_tta.data import *  # noqa: F403
from lightning_tta.errors import InputError as InputError
from lightning_tta.evaluation import Evaluation as Evaluation
from lightning_tta.methods import *  # noqa: F403
from lightning_tta.version import __version__ as __version__
