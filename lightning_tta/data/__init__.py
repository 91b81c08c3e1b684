"""Benchmarks, their streams and their views."""

from lightning_tta.data.base import Benchmark, ImageBenchmark, Listing, Task
from lightning_tta.data.benchmarks import Caltech101, EuroSAT
from lightning_tta.data.digits import Digits
from lightning_tta.data.features import Features

__all__ = ["Benchmark", "Caltech101", "Digits", "EuroSAT", "Features", "ImageBenchmark", "Listing", "Task"]
