"""What every benchmark is: a list of labelled samples, and an order to stream them in."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from PIL import Image

from lightning_tta.data.images import read_image
from lightning_tta.errors import InputError, require


@dataclass(frozen=True)
class Task:
    """All that a method may know of a benchmark."""

    classnames: list[str]
    benchmark: str | None = None  # selects the bank, the templates and the published settings
    stored_views: int | None = None  # how many views there are, where they cannot be drawn afresh


@dataclass(frozen=True)
class Listing:
    """A benchmark's samples in its own order. A row of it is a sample's `index`."""

    task: Task
    paths: list[str]  # relative to the benchmark, so that they survive a move
    labels: np.ndarray
    folder: Path = Path()
    notes: list[str] = field(default_factory=list)  # how this differs from the standard set


class Benchmark(LightningDataModule, ABC):
    def __init__(self, limit: int | None = None, order: Literal["shuffled", "file"] = "shuffled") -> None:
        """
        Args:
            limit: Use a random subset of this size, the same for every seed.
            order: The stream's order. `shuffled` is drawn from `--seed_everything`.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        require(limit is None or limit >= 1, f"limit must be at least 1, not {limit}.")
        require(order in ("shuffled", "file"), f"order must be shuffled or file, not {order!r}.")
        self.limit, self.order = limit, order
        self.loader: Iterable[Any] | None = None

    @abstractmethod
    def list_samples(self) -> Listing:
        """List and check the samples, without reading them."""

    @cached_property
    def listing(self) -> Listing:
        return self.list_samples()

    def rows(self, views: int) -> np.ndarray:
        """The rows to stream, in file order, for a method that takes this many views."""
        return fixed_subset(np.arange(len(self.listing.paths)), self.limit)

    def stream(self, views: int, seed: int) -> np.ndarray:
        """The rows in the order in which a method meets them."""
        rows = self.rows(views)
        if self.order == "file":
            return rows
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed)).numpy()]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # features arrive on the device, a chunk at a time

    def test_dataloader(self) -> Iterable[Any]:
        # What to load depends on the method's views and backbone, so the method's callback supplies it.
        if self.loader is None:
            raise InputError("A benchmark streams only to a method: pass both to Trainer().test(method, benchmark).")
        return self.loader


class ImageBenchmark(Benchmark):
    reading: ClassVar[str] = "papers"  # names how `image` decodes a file, for the feature store's key

    def __init__(self, workers: int | None = None, **kwargs: Any) -> None:
        """
        Args:
            workers: Threads that read and decode images; by default one a core, up to 16. Never changes a prediction.
        """
        super().__init__(**kwargs)
        require(workers is None or workers >= 0, f"workers must be 0 or more, not {workers}.")
        self.workers = min(os.cpu_count() or 1, 16) if workers is None else max(workers, 1)

    def source(self, row: int) -> Path | bytes:
        """The sample's image file, or that file's content."""
        return self.listing.folder / self.listing.paths[row]

    def image(self, row: int) -> Image.Image:
        return read_image(self.source(row))


def fixed_subset(rows: np.ndarray, size: int | None) -> np.ndarray:
    """A random subset, in the given order. A smaller one lies within a larger one, so it reuses stored features."""
    if size is None:
        return rows
    # RandomState's stream is frozen across NumPy releases.
    return rows[np.sort(np.random.RandomState(0).permutation(len(rows))[:size])]
