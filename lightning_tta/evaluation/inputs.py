"""What a method's `test_step` takes for a sample: a row for each view.

A row holds the view's features, then those of any extra encoders, then its pixels if the method takes them.
Features alone are on the CPU, and with pixels on the method's device.
"""

from collections.abc import Generator, Sequence

import numpy as np
import open_clip
import torch
from PIL import Image
from torch import Tensor

from lightning_tta.data import Benchmark, Features, ImageBenchmark
from lightning_tta.encoders.encoder import Encoder
from lightning_tta.encoders.images import (
    chunk_size,
    decode,
    encode_samples,
    image_features,
    image_views,
    standardised_views,
)
from lightning_tta.errors import InputError
from lightning_tta.methods import Method, PixelMethod

STORED_CHUNK_VIEWS = 1024
QUEUED_BATCHES = 4  # before the host waits for a GPU, so that it prepares one batch while the last is encoded
Inputs = Generator[Tensor | InputError, None, None]  # an image that cannot be read gives its error in its place


def samples_at_once(method: Method, benchmark: Benchmark) -> int:
    if all(isinstance(part, Features) for part in benchmark.parts):
        return max(STORED_CHUNK_VIEWS // method.recipe.count, 1)
    queues = method.encoder.device.type != "cpu" and not isinstance(method, PixelMethod)  # pixels take much memory
    return chunk_size(method.encoder, method.recipe, QUEUED_BATCHES if queues else 1)


def stream_inputs(method: Method, benchmark: Benchmark, rows: np.ndarray) -> Inputs:
    if method.extra_encoders or isinstance(method, PixelMethod):
        return _side_by_side(method, benchmark, rows)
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
    recipe = method.recipe
    pieces = [encode_samples([decode(image, name, each.towers, recipe)], each, recipe)[0] for each in _encoders(method)]
    if isinstance(method, PixelMethod):
        towers = method.encoder.towers
        pieces.append(standardised_views(decode(image, name, towers, recipe), towers, recipe))
    return _joined(pieces)


def _encoders(method: Method) -> list[Encoder]:
    """Those whose features the method takes."""
    return [] if isinstance(method, PixelMethod) and method.fills_control else [method.encoder, *method.extra_encoders]


def _side_by_side(method: Method, benchmark: Benchmark, rows: np.ndarray) -> Inputs:
    for part, chunks in _chunks_by_part(method, benchmark, rows):
        assert isinstance(part, ImageBenchmark)
        streams = [image_features(part, chunks, each, method.recipe, _width(each)) for each in _encoders(method)]
        if isinstance(method, PixelMethod):
            streams.append(image_views(part, chunks, method.encoder.towers, method.recipe))
        for pieces in zip(*streams, strict=True):
            errors = [piece for piece in pieces if isinstance(piece, InputError)]
            yield errors[0] if errors else _joined(pieces)


def _width(encoder: Encoder) -> int:
    return open_clip.get_model_config(encoder.backbone.architecture)["embed_dim"]


def _joined(pieces: Sequence[Tensor]) -> Tensor:
    return torch.cat([piece.flatten(1).to(pieces[-1].device) for piece in pieces], dim=1)


def _chunks_by_part(method: Method, benchmark: Benchmark, rows: np.ndarray) -> list[tuple[Benchmark, list[np.ndarray]]]:
    chunks = []
    for part, own in benchmark.rows_by_part(rows):
        size = samples_at_once(method, part)
        chunks.append((part, [own[at : at + size] for at in range(0, len(own), size)]))
    return chunks
