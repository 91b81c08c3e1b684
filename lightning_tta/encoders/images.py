"""Image features for a stream of samples: from the store where it has them, otherwise encoded in batches."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from lightning_tta.data.base import ImageBenchmark
from lightning_tta.data.views import Crop, Recipe, finished_views, random_crops
from lightning_tta.encoders.digests import content_digests
from lightning_tta.encoders.encoder import Encoder, from_bytes
from lightning_tta.encoders.store import key_of
from lightning_tta.encoders.towers import Towers
from lightning_tta.errors import InputError

CHUNK_VIEWS = 32  # at least this many views are looked up together


@dataclass(frozen=True)
class Decoded:
    """What the views of one sample are made from, as uint8."""

    path: str
    plain: Tensor
    original: Tensor | None  # kept only if there are random views to cut from it


Entries = list[tuple[bytes, bytes | Future[Decoded | InputError]]]  # a key, with its stored value or its image


def decode(image: Image.Image, path: str, towers: Towers, recipe: Recipe) -> Decoded:
    return Decoded(path, towers.plain_view(image), pil_to_tensor(image) if recipe.count > 1 else None)


def view_batches(samples: list[Decoded], towers: Towers, recipe: Recipe, size: int) -> Iterator[Tensor]:
    """The encoder's input on its device, each sample's views in turn: up to `size` × 3 × height × width at a time.

    Made as they are needed, they take little memory, and the CPU finds them in its cache.
    """
    plain = towers.upload(torch.stack([sample.plain for sample in samples]))

    def crops_of(sample: Decoded, first: Tensor) -> Iterator[Crop]:
        yield Crop(first)
        if sample.original is not None:
            yield from random_crops(towers.upload(sample.original), sample.path, recipe, towers.pixels.size)

    crops = chain.from_iterable(map(crops_of, samples, plain))
    while batch := list(islice(crops, size)):
        yield finished_views(batch, recipe, towers.pixels)


def standardised_views(sample: Decoded, towers: Towers, recipe: Recipe) -> Tensor:
    """views × 3 × height × width"""
    return next(view_batches([sample], towers, recipe, recipe.count))


def stored_dtype(recipe: Recipe) -> torch.dtype:
    return torch.float32 if recipe.count == 1 else torch.float16


@torch.no_grad()
def encode_samples(samples: list[Decoded], encoder: Encoder, recipe: Recipe) -> Tensor:
    """Unit features at the precision that the store keeps: samples × views × D."""
    batches = view_batches(samples, encoder.towers, recipe, encoder.batch_size)
    features = torch.cat([encoder.encode_images(batch) for batch in batches])
    return features.view(len(samples), recipe.count, -1).to(stored_dtype(recipe))


def chunk_size(encoder: Encoder, recipe: Recipe, batches: int) -> int:
    return max(batches * max(encoder.batch_size, CHUNK_VIEWS) // recipe.count, 1)


def image_features(
    benchmark: ImageBenchmark, chunks: Iterable[np.ndarray], encoder: Encoder, recipe: Recipe, width: int
) -> Iterator[Tensor | InputError]:
    """Each row's features on the CPU (views × width), or why it is unreadable. The next chunk is decoded meanwhile."""
    listing, dtype = benchmark.listing, stored_dtype(recipe)
    load = partial(_load, benchmark, recipe)
    value_bytes = recipe.count * width * dtype.itemsize
    # The count is left out, so that fewer views are read from the start of more.
    views = astuple(replace(recipe, count=0)) if recipe.count > 1 else "plain"
    with (
        encoder.store.shelf("digests", listing.task.benchmark) as digests,
        encoder.store.shelf(
            "images", encoder.identity, listing.task.benchmark, benchmark.to_rgb.__name__, views
        ) as shelf,
        ThreadPoolExecutor(benchmark.workers) as pool,
    ):

        def begin(rows: np.ndarray) -> Entries:
            keys = content_digests([benchmark.source(row) for row in rows], digests, pool.map)
            if recipe.count > 1:
                keys = [key_of(digest, listing.paths[row]) for digest, row in zip(keys, rows, strict=True)]
            stored = [(shelf.get(key) or b"")[:value_bytes] for key in keys]
            return [
                (key, value if len(value) == value_bytes else pool.submit(load, row, encoder.towers))
                for row, key, value in zip(rows, keys, stored, strict=True)
            ]

        def finish(entries: Entries) -> Iterator[Tensor | InputError]:
            loaded = [(key, entry.result() if isinstance(entry, Future) else entry) for key, entry in entries]
            values = {key: entry for key, entry in loaded if isinstance(entry, bytes)}
            if pending := {key: entry for key, entry in loaded if isinstance(entry, Decoded)}:
                encoded = encoder.as_bytes(encode_samples(list(pending.values()), encoder, recipe))
                shelf.put(zip(pending, encoded, strict=True))
                values.update(zip(pending, encoded, strict=True))
            for key, entry in loaded:
                yield entry if isinstance(entry, InputError) else from_bytes([values[key]], dtype).view(-1, width)

        current: Entries = []
        for rows in chunks:
            following = begin(rows)
            yield from finish(current)
            current = following
        yield from finish(current)


def image_views(
    benchmark: ImageBenchmark, chunks: Iterable[np.ndarray], towers: Towers, recipe: Recipe
) -> Iterator[Tensor | InputError]:
    """Each row's standardised views on the device, or why it is unreadable. The next chunk is decoded meanwhile."""
    with ThreadPoolExecutor(benchmark.workers) as pool:
        begun = ([pool.submit(_load, benchmark, recipe, row, towers) for row in rows] for rows in chunks)
        for current, _ in pairwise(chain(begun, [[]])):
            for sample in (future.result() for future in current):
                yield sample if isinstance(sample, InputError) else standardised_views(sample, towers, recipe)


def _load(benchmark: ImageBenchmark, recipe: Recipe, row: int, towers: Towers) -> Decoded | InputError:
    try:
        return decode(benchmark.image(row), benchmark.listing.paths[row], towers, recipe)
    except InputError as error:
        return error
