"""Benchmarks, their streams and their views."""

from lightning_tta.data.base import Benchmark, ImageBenchmark, Listing, Task
from lightning_tta.data.benchmarks import *
from lightning_tta.data.chain import Chain
from lightning_tta.data.digits import Digits
from lightning_tta.data.features import Features
from lightning_tta.data.folder import ImageFolder
