"""Measurements, and the table that shows them."""

import logging
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from lightning import Trainer

from lightning_tta import Benchmark, Evaluation, Method
from lightning_tta.data import ImageBenchmark, views
from lightning_tta.encoders import images
from lightning_tta.encoders.towers import Towers

HEADER = "| Work | Usual way | lightning_tta | Ratio | Target | Equal predictions |\n|---|---|---|---|---|---|"
STAGES = {
    "load": [(Towers, "__init__")],
    "decode": [(ImageBenchmark, "image"), (Towers, "plain_view")],
    "views": [(images, "finished_views"), (views, "interpolate")],
    "encoder": [(Towers, "encode_images")],
}


@dataclass(frozen=True)
class Row:
    work: str
    usual: float | None  # seconds
    ours: float
    target: str = ""
    agreement: str = ""
    detail: str = ""

    def __str__(self) -> str:
        usual, ratio = (_duration(self.usual), f"{self.usual / self.ours:.2f}×") if self.usual else ("", "")
        return f"| {self.work} | {usual} | {_duration(self.ours)} | {ratio} | {self.target} | {self.agreement} |"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def agreement(ours: Any, theirs: Any) -> str:
    equal = np.asarray(ours) == np.asarray(theirs)
    return f"{equal.sum()} of {equal.size}"


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def in_turns(rounds: int, *works: Callable[[], Any]) -> list[float]:
    """Each one's median time, after a round to warm up. Taking turns spreads a busy spell over all of them."""
    times = [[timed(work)[0] for work in works] for _ in range(rounds + 1)]
    return [statistics.median(each) for each in zip(*times[1:], strict=True)]


def quiet_trainer(device: str, **options: Any) -> Trainer:
    for name in ("lightning.pytorch", "lightning.fabric", "lightning_tta"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    return Trainer(accelerator=device, devices=1, logger=False, enable_progress_bar=False, **options)


def evaluate(method: Method, benchmark: Benchmark, device: str) -> Evaluation:
    evaluation = Evaluation()
    quiet_trainer(device, callbacks=[evaluation]).test(method, benchmark, verbose=False)
    return evaluation


@contextmanager
def stage_times() -> Iterator[dict[str, float]]:
    """Seconds by stage. Decoding overlaps the rest in other threads, so it counts as those threads' CPU time."""
    seconds = dict.fromkeys(STAGES, 0.0)

    def counted(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        clock = time.thread_time if stage == "decode" else time.perf_counter

        def wrapper(*args: Any) -> Any:
            start, result = clock(), function(*args)
            seconds[stage] += clock() - start
            return result

        return wrapper

    with ExitStack() as stack:
        for stage, places in STAGES.items():
            for owner, name in places:
                stack.enter_context(patch.object(owner, name, counted(stage, getattr(owner, name))))
        yield seconds


def shares(stages: dict[str, float], results: dict[str, Any], total: float) -> str:
    rest = total - results["encode_seconds"] - results["adapt_seconds"]
    parts = stages | {"adaptation": results["adapt_seconds"], "Lightning and records": rest}
    return ", ".join(f"{name} {seconds / total:.1%}" for name, seconds in parts.items())
