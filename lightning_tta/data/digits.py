"""The embedded demo."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from lightning_tta.data.base import ImageBenchmark, Listing, Task
from lightning_tta.data.orders import fixed_subset
from lightning_tta.errors import require

CLASSNAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
EMBEDDED = 300
ENCODING_BUDGET = 1024  # views in a default run: a few minutes on two cores
NOTE = "This is the built-in Digits demo. For a real benchmark, add for example --data=Caltech101 --data.root=DIR."


class Digits(ImageBenchmark):
    """300 handwritten digits (Alpaydin and Kaynak, as shipped with scikit-learn): a demo that needs no download."""

    def __init__(self, size: int | None = None, **kwargs: Any) -> None:
        """
        Args:
            size: How many digits, up to 300. By default as many as make about 1,000 views, or `limit` if that is set.
        """
        super().__init__(**kwargs)
        require(size is None or 1 <= size <= EMBEDDED, f"Digits' size must be from 1 to {EMBEDDED}, not {size}.")
        self.size = size

    @cached_property
    def _table(self) -> np.ndarray:
        """A row for each digit: its label, then 8 × 8 pixels from 0 to 16."""
        return np.loadtxt(Path(__file__).with_name("digits.csv"), dtype=np.int64, delimiter=",")

    def list_samples(self) -> Listing:
        paths = [f"digit_{row:03}" for row in range(EMBEDDED)]
        return Listing(Task(CLASSNAMES, "Digits"), paths, self._table[:, 0], notes=[NOTE])

    def rows(self, views: int) -> np.ndarray:
        size = self.size or self.limit or max(ENCODING_BUDGET // views, 1)
        return fixed_subset(np.arange(EMBEDDED), min(size, self.limit or size))

    def source(self, row: int) -> bytes:
        return b"P5 8 8 16\n" + self._table[row, 1:].astype(np.uint8).tobytes()  # a PGM file
