"""Test-time adaptation of CLIP on PyTorch Lightning."""

from lightning_tta.classifier import Classifier
from lightning_tta.data import *
from lightning_tta.errors import InputError
from lightning_tta.evaluation import Evaluation
from lightning_tta.methods import *
from lightning_tta.version import __version__
