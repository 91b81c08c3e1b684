"""All that decides a cell's result. Its digest names the cell's folder, so a changed cell never meets an old result."""

import inspect
import os
import sys
from pathlib import Path
from types import ModuleType

import numpy as np

from lightning_tta.data import Benchmark, ImageBenchmark
from lightning_tta.encoders.digests import content_digests
from lightning_tta.encoders.store import Store, key_of
from lightning_tta.evaluation.run import Run
from lightning_tta.methods.base import ENCODER_OPTIONS

PACKAGE = __name__.partition(".")[0]


class Identities:
    """Of the runs on one benchmark, whose images are looked at once."""

    def __init__(self) -> None:
        self._images: dict[bytes, str] = {}

    def of(self, run: Run) -> dict[str, str]:
        """Beyond what tells an unfinished run from another: the content of every file."""
        method, rows = run.method, np.sort(run.rows)
        store, selection = method.encoder.store, key_of(rows.tobytes())
        if selection not in self._images:
            self._images[selection] = _images_digest(run.benchmark, rows, store)
        options = [value for name, value in vars(method.settings).items() if name not in (*ENCODER_OPTIONS, "prompts")]
        files = [os.path.expanduser(value) for value in options if isinstance(value, str)]  # noqa: PTH111
        with store.shelf("digests", "weights") as memory:
            contents = content_digests([Path(file) for file in filter(os.path.isfile, files)], memory)
        return run.identity() | {
            "the digest of the images": self._images[selection],
            "the digest of other files": _short(contents, [encoder.identity for encoder in method.extra_encoders]),
            "the digest of the class names": _short(run.listing.task.classnames, run.listing.task.benchmark),
        }


def code_digest(module: str) -> str:
    """Of a module's source and all that it draws on in this package and its own, so not of other methods."""
    found: dict[str, ModuleType] = {}
    waiting = [sys.modules[module]]
    while waiting:
        current = waiting.pop()
        if current.__name__ not in found and current.__name__.partition(".")[0] in (PACKAGE, module.partition(".")[0]):
            found[current.__name__] = current
            # A package's submodules are attributes of it only because something, anywhere, has imported them.
            values = [
                value
                for name, value in vars(current).items()
                if not name.startswith("__") and value is not sys.modules.get(f"{current.__name__}.{name}")
            ]
            waiting += filter(None, map(inspect.getmodule, values))
    files = [getattr(found[name], "__file__", None) for name in sorted(found)]
    return _short([Path(file).read_bytes() for file in files if file])


def _images_digest(benchmark: Benchmark, rows: np.ndarray, store: Store) -> str:
    digests = []
    for part, own in benchmark.rows_by_part(rows):
        if isinstance(part, ImageBenchmark):
            # The encoder's own shelf, so that neither reads a file that the other has.
            with store.shelf("digests", part.listing.task.benchmark) as memory:
                digests += content_digests([part.source(row) for row in own], memory)
    return _short(digests)


def _short(*parts: object) -> str:
    return key_of(*parts)[:8].hex()
