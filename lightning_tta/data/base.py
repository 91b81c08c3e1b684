"""What every benchmark is: a list of labelled samples, and an order to stream them in."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from PIL import Image

from lightning_tta.data.images import as_in_papers, read_image
from lightning_tta.data.orders import Order, arrange, fixed_subset, long_tailed, some_classes
from lightning_tta.errors import InputError, require


@dataclass(frozen=True)
class Task:
    """All that a method may know of a benchmark."""

    classnames: list[str]
    benchmark: str | None = None  # selects the bank, the templates and the published settings
    stored_views: int | None = None  # how many views there are, where they cannot be drawn afresh
    origins: "list[tuple[Task, int]] | None" = None  # in a chain, each class's own task and its number there


@dataclass(frozen=True)
class Listing:
    """A benchmark's samples in its own order. A row of it is a sample's `index`."""

    task: Task
    paths: list[str]  # relative to the benchmark, so that they survive a move
    labels: np.ndarray
    folder: Path = Path()
    notes: list[str] = field(default_factory=list)  # how this differs from the standard set


class Benchmark(LightningDataModule, ABC):
    reset = False  # whether a method starts afresh with each of the parts

    def __init__(
        self,
        limit: int | None = None,
        order: Order = "shuffled",
        concentration: float = 0.1,
        present_classes: int | list[int] | None = None,
        imbalance: float = 1.0,
    ) -> None:
        """
        Args:
            limit: Use a random subset of this size, the same for every seed.
            order: The stream's order. All but `file` are drawn from --seed_everything.
            concentration: Of the dirichlet order: the smaller, the more a class's samples come together.
            present_classes: Stream only these classes, or this many drawn from the seed. The method is still given all.
            imbalance: Thin the classes into a long tail, with the rarest keeping one sample in this many.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        require(limit is None or limit >= 1, f"limit must be at least 1, not {limit}.")
        require(order in get_args(Order), f"order must be one of {get_args(Order)}, not {order!r}.")
        require(0 < concentration < math.inf, f"concentration must be above 0, not {concentration}.")
        require(1 <= imbalance < math.inf, f"imbalance must be 1 or more, not {imbalance}.")
        self.limit, self.order, self.concentration = limit, order, concentration
        self.present_classes, self.imbalance = present_classes, imbalance
        self.loader: Iterable[Any] | None = None

    @abstractmethod
    def list_samples(self) -> Listing:
        """List and check the samples, without reading them."""

    @cached_property
    def listing(self) -> Listing:
        return self.list_samples()

    @property
    def title(self) -> str:
        return self.listing.task.benchmark or type(self).__name__

    def rows(self, views: int) -> np.ndarray:
        """The rows to stream, in file order, for a method that takes this many views."""
        return fixed_subset(np.arange(len(self.listing.paths)), self.limit)

    def stream(self, views: int, seed: int) -> np.ndarray:
        """The rows in the order in which a method meets them."""
        rows, labels = self.rows(views), self.listing.labels
        if (present := self.present_classes) is not None:
            occurring = np.unique(labels[rows])
            drawn = isinstance(present, int) and 1 <= present <= len(occurring)
            require(
                drawn or (not isinstance(present, int) and present and np.isin(present, occurring).all()),
                f"present_classes must be a count up to {len(occurring)}, or numbers of classes that have samples.",
            )
            kept = some_classes(occurring, present, seed) if isinstance(present, int) else present
            rows = rows[np.isin(labels[rows], kept)]
        if self.imbalance > 1:
            rows = rows[long_tailed(labels[rows], self.imbalance, seed)]
        return rows[arrange(labels[rows], self.order, self.concentration, seed)]

    @property
    def parts(self) -> list["Benchmark"]:
        """The benchmarks whose rows, one after another, are this one's."""
        return [self]

    def part_starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(part.listing.paths) for part in self.parts[:-1])])

    def part_of(self, rows: np.ndarray) -> np.ndarray:
        return self.part_starts().searchsorted(rows, side="right") - 1

    def rows_by_part(self, rows: np.ndarray) -> list[tuple["Benchmark", np.ndarray]]:
        """Each part with its share of these rows, in its own numbering."""
        owners, starts = self.part_of(rows), self.part_starts()
        return [(part, rows[owners == number] - starts[number]) for number, part in enumerate(self.parts)]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # features arrive on the device, a chunk at a time

    def test_dataloader(self) -> Iterable[Any]:
        # What to load depends on the method's views and backbone, so the method's callback supplies it.
        if self.loader is None:
            raise InputError("A benchmark streams only to a method: pass both to Trainer().test(method, benchmark).")
        return self.loader


class ImageBenchmark(Benchmark):
    to_rgb = staticmethod(as_in_papers)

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
        return read_image(self.source(row), self.to_rgb)
