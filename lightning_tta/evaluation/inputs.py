"""What a method's `test_step` takes for a sample, on the CPU: its features, views × D."""

from collections.abc import Generator

import numpy as np
from PIL import Image
from torch import Tensor

from lightning_tta.data import Benchmark, Features, ImageBenchmark
from lightning_tta.encoders.images import chunk_size, decode, encode_samples, image_features
from lightning_tta.errors import InputError
from lightning_tta.methods import Method

STORED_CHUNK_VIEWS = 1024
Inputs = Generator[Tensor | InputError, None, None]  # an image that cannot be read gives its error in its place


def samples_at_once(method: Method, benchmark: Benchmark) -> int:
    if all(isinstance(part, Features) for part in benchmark.parts):
        return max(STORED_CHUNK_VIEWS // method.recipe.count, 1)
    return chunk_size(method.encoder, method.recipe)


def stream_inputs(method: Method, benchmark: Benchmark, rows: np.ndarray) -> Inputs:
    return stream_features(method, benchmark, rows)


def stream_features(method: Method, benchmark: Benchmark, rows: np.ndarray) -> Inputs:
    """The frozen encoder's features of the method's views."""
    for part, chunks in _chunks_by_part(method, benchmark, rows):
        if isinstance(part, Features):
            yield from (sample for chunk in chunks for sample in part.take(chunk, method.recipe.count))
        else:
            assert isinstance(part, ImageBenchmark)
            yield from image_features(part, chunks, method.encoder, method.recipe, method.prototypes.shape[1])


def image_input(method: Method, image: Image.Image, name: str) -> Tensor:
    """For one RGB image, whose views are drawn from `name`."""
    sample = decode(image, name, method.encoder.towers, method.recipe)
    return encode_samples([sample], method.encoder, method.recipe)[0]


def _chunks_by_part(method: Method, benchmark: Benchmark, rows: np.ndarray) -> list[tuple[Benchmark, list[np.ndarray]]]:
    owners, chunks = benchmark.part_of(rows), []
    for number, (part, start) in enumerate(zip(benchmark.parts, benchmark.part_starts(), strict=True)):
        own, size = rows[owners == number] - start, samples_at_once(method, part)
        chunks.append((part, [own[at : at + size] for at in range(0, len(own), size)]))
    return chunks
