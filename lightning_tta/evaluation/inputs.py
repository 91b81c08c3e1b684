"""What a method's `test_step` takes for a sample, on the CPU: its features, views × D."""

from collections.abc import Generator

import numpy as np
import open_clip
import torch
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
    if not method.extra_encoders:
        return stream_features(method, benchmark, rows)
    return _side_by_side(method, benchmark, rows)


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
    encoders, recipe = [method.encoder, *method.extra_encoders], method.recipe
    features = [encode_samples([decode(image, name, each.towers, recipe)], each, recipe)[0] for each in encoders]
    return torch.cat(features, dim=-1)


def _side_by_side(method: Method, benchmark: Benchmark, rows: np.ndarray) -> Inputs:
    """The features of the main encoder, then those of each extra one."""
    encoders = [method.encoder, *method.extra_encoders]
    widths = [open_clip.get_model_config(each.backbone.architecture)["embed_dim"] for each in encoders]
    for part, chunks in _chunks_by_part(method, benchmark, rows):
        assert isinstance(part, ImageBenchmark)
        streams = [
            image_features(part, chunks, each, method.recipe, width)
            for each, width in zip(encoders, widths, strict=True)
        ]
        for sample in zip(*streams, strict=True):
            errors = [each for each in sample if isinstance(each, InputError)]
            yield errors[0] if errors else torch.cat(sample, dim=-1)


def _chunks_by_part(method: Method, benchmark: Benchmark, rows: np.ndarray) -> list[tuple[Benchmark, list[np.ndarray]]]:
    owners, chunks = benchmark.part_of(rows), []
    for number, (part, start) in enumerate(zip(benchmark.parts, benchmark.part_starts(), strict=True)):
        own, size = rows[owners == number] - start, samples_at_once(method, part)
        chunks.append((part, [own[at : at + size] for at in range(0, len(own), size)]))
    return chunks
