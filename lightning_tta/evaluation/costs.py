"""Time and memory."""

import re
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch


class Clock:
    """Splits the time between encoding and adapting, without making each step wait for the device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = {"encode_seconds": 0.0, "adapt_seconds": 0.0, "run_seconds": 0.0}
        self._began = time.perf_counter()

    def readings(self) -> dict[str, float]:
        return self.seconds | {"run_seconds": self.seconds["run_seconds"] + time.perf_counter() - self._began}

    def adapted_since(self, start: float) -> None:
        self.seconds["adapt_seconds"] += time.perf_counter() - start

    def finish_adapting(self) -> None:
        """Wait for the steps that the device still has queued."""
        start = time.perf_counter()
        torch.get_device_module(self.device).synchronize()
        self.adapted_since(start)

    @contextmanager
    def encoding(self) -> Iterator[None]:
        self.finish_adapting()
        start = time.perf_counter()
        yield
        self.seconds["encode_seconds"] += time.perf_counter() - start


def peak_memory(device: torch.device) -> dict[str, float]:
    """The most that this process has held, in MB."""
    if sys.platform == "linux":  # where ru_maxrss starts at the parent process's peak
        peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    on_gpu = {"peak_gpu_memory_mb": torch.cuda.max_memory_allocated(device) / 1e6} if device.type == "cuda" else {}
    return {"peak_memory_mb": peak / 1e6, **on_gpu}
