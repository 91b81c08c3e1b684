"""The features of a stream's samples, one sample at a time, on the method's device."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import zip_longest

import numpy as np
from torch import Tensor

from lightning_tta.data import Benchmark, Features, ImageBenchmark
from lightning_tta.encoders.images import chunk_size, image_features
from lightning_tta.evaluation.costs import Clock
from lightning_tta.evaluation.ranks import Ranks
from lightning_tta.methods import Method

STORED_CHUNK_VIEWS = 1024


class Stream:
    """Rank r encodes every sample whose place is r modulo the number of ranks.

    With an episodic method it also adapts to just those. With an online one, the ranks pool their features and each
    goes through the whole stream. It is not a DataLoader, so Lightning adds no sampler that would repeat samples.
    """

    def __init__(self, benchmark: Benchmark, rows: np.ndarray, method: Method, ranks: Ranks, clock: Clock) -> None:
        self.benchmark, self.rows, self.method, self.ranks, self.clock = benchmark, rows, method, ranks, clock
        self.longest_shard = math.ceil(len(rows) / ranks.count)

    def __len__(self) -> int:
        return self.longest_shard if self.method.episodic else len(self.rows)

    def __iter__(self) -> Iterator[Tensor | None]:
        shard = self.rows[self.ranks.rank :: self.ranks.count]
        size = self._chunk_size()
        with closing(self._features(shard, size)) as chunks:
            for _ in range(0, self.longest_shard, size):
                with self.clock.encoding():
                    chunk = next(chunks, None)
                    parts = [chunk] if self.method.episodic else self.ranks.exchange(chunk)
                    samples = [part.to(self.clock.device).float().unbind() for part in parts if part is not None]
                yield from (sample for turn in zip_longest(*samples) for sample in turn if sample is not None)
        if self.method.episodic and len(shard) < self.longest_shard:
            yield None  # every rank takes as many steps, so that they meet at the same ones

    def _chunk_size(self) -> int:
        if isinstance(self.benchmark, Features):
            return max(STORED_CHUNK_VIEWS // self.method.recipe.count, 1)
        return chunk_size(self.method.encoder, self.method.recipe)

    def _features(self, rows: np.ndarray, size: int) -> Generator[Tensor, None, None]:
        method, benchmark = self.method, self.benchmark
        chunks = (rows[start : start + size] for start in range(0, len(rows), size))
        if isinstance(benchmark, Features):
            yield from (benchmark.take(chunk, method.recipe.count) for chunk in chunks)
        else:
            assert isinstance(benchmark, ImageBenchmark)
            yield from image_features(benchmark, chunks, method.encoder, method.recipe, method.prototypes.shape[1])
