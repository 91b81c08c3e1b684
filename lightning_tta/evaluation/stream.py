"""The features of a stream's samples, one sample at a time, on the method's device."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice, zip_longest

import numpy as np
import torch
from torch import Tensor

from lightning_tta.data import Benchmark
from lightning_tta.errors import InputError
from lightning_tta.evaluation.costs import Clock
from lightning_tta.evaluation.inputs import samples_at_once, stream_inputs
from lightning_tta.evaluation.ranks import Ranks
from lightning_tta.methods import Method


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
        size = samples_at_once(self.method, self.benchmark)
        with closing(stream_inputs(self.method, self.benchmark, shard)) as inputs:
            for _ in range(0, self.longest_shard, size):
                with self.clock.encoding():
                    chunk = stacked(islice(inputs, size))
                    parts = [chunk] if self.method.episodic else self.ranks.exchange(chunk)
                    samples = [part.to(self.clock.device).float().unbind() for part in parts if part is not None]
                yield from (sample for turn in zip_longest(*samples) for sample in turn if sample is not None)
        if self.method.episodic and len(shard) < self.longest_shard:
            yield None  # every rank takes as many steps, so that they meet at the same ones


def stacked(inputs: Iterable[Tensor | InputError]) -> Tensor | None:
    samples = []
    for sample in inputs:
        if isinstance(sample, InputError):
            raise sample
        samples.append(sample)
    return torch.stack(samples) if samples else None
