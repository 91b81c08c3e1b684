"""One method on one benchmark: what it is, how far it has come, and what it gave."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_tta.data import Benchmark, Features
from lightning_tta.encoders.store import key_of
from lightning_tta.errors import require
from lightning_tta.evaluation.costs import Clock, peak_memory
from lightning_tta.evaluation.folder import FORMAT_VERSION, versions
from lightning_tta.evaluation.records import Records
from lightning_tta.evaluation.state import identity_of, load_state, restore, state_of
from lightning_tta.methods import Method

CSV_COLUMNS = (
    "prediction",
    "confidence",
    "zero_shot_prediction",
    "zero_shot_confidence",
    "zero_shot_entropy",
    "pooled_prediction",
)
PLACE_OPTIONS = ("root", "workers")  # a benchmark's options that do not make it another benchmark


def global_seed() -> int:
    """The one that `seed_everything` last set."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


class Run:
    def __init__(
        self, method: Method, benchmark: Benchmark, device: torch.device, seed: int, state: Path | None = None
    ) -> None:
        """Make every check that is quick."""
        self.method, self.benchmark, self.seed, self.state = method, benchmark, seed, state
        self.listing = benchmark.listing
        method.configure(self.listing.task, device, seed)
        self._feature_files = [part for part in benchmark.parts if isinstance(part, Features)]
        for part in self._feature_files:
            require(
                not part.file.backbone or method.backbone.is_called(part.file.backbone),
                f"{part.root} was made with {part.file.backbone}, not {method.backbone.name}. Change --model.backbone.",
            )
        self.rows = benchmark.stream(method.recipe.count, seed)
        self.owners = benchmark.part_of(self.rows)
        self.resets = set((np.flatnonzero(np.diff(self.owners)) + 1).tolist() if benchmark.reset else [])
        self.records = Records(self.listing.labels[self.rows])
        self.clock = Clock(device)

    def start(self) -> None:
        with self.clock.encoding(), torch.no_grad():
            self.method.start()
        if self.state:
            load_state(self.method, self.state)
        for part in self._feature_files:
            held, needed = part.file.features.shape[-1], self.method.prototypes.shape[-1]
            widths = f"{part.root} has features of width {held}, and {self.method.backbone.name}'s have {needed}"
            require(held == needed, f"{widths}. Set --model.backbone to the one that made them.")

    def restart(self) -> None:
        self.method.restart()
        if self.state:
            load_state(self.method, self.state)

    def notes(self) -> list[str]:
        whole = len(self.listing.paths)
        subset = [f"This is a subset: {len(self.rows):,} of {whole:,} samples."] if len(self.rows) < whole else []
        adapted = [f"The method starts from the adapted state in {self.state}."] if self.state else []
        return [*self.listing.notes, *subset, *self.method.notes, *adapted]

    def config(self) -> dict[str, Any]:
        """What the `test` command needs to repeat the run."""
        return {
            "seed_everything": self.seed,
            "model": _class_config(self.method),
            "data": _class_config(self.benchmark),
        }

    def identity(self) -> dict[str, str]:
        """All that decides the predictions, for telling whether an unfinished run is this one."""
        listing, stored = self.listing, hashlib.sha256(self.state.read_bytes() if self.state else b"")
        for part in self._feature_files:
            stored.update(np.ascontiguousarray(part.file.features).data)
        return {
            "data": self.benchmark.title,
            **{
                f"data.{name}": str(value)
                for name, value in self.benchmark.hparams.items()
                if name not in PLACE_OPTIONS
            },
            **identity_of(self.method),
            "model.precision": self.method.encoder.precision,
            "seed_everything": str(self.seed),
            "the digest of the samples": key_of(listing.paths, listing.labels.tolist(), self.rows.tolist())[:8].hex(),
            "the digest of the features and starting state": stored.digest()[:8].hex(),
        }

    def progress(self) -> dict[str, Any]:
        # Copies, since torch would save a slice with all of its storage.
        columns = {name: torch.tensor(values) for name, values in self.records.filled().items()}
        return {"columns": columns, "state": state_of(self.method), "seconds": self.clock.readings()}

    def resume(self, progress: dict[str, Any]) -> None:
        # An online method that keeps its state elsewhere can only be brought to this point by going there again.
        if progress and (self.method.episodic or progress["state"]):
            self.records.extend([{name: values.numpy() for name, values in progress["columns"].items()}])
            restore(self.method, progress["state"])
            for name, seconds in progress["seconds"].items():
                self.clock.seconds[name] += seconds

    def metrics(self) -> dict[str, float]:
        measured = self.records.metrics(len(self.listing.task.classnames))
        return {**measured, "samples": len(self.rows), **self.clock.readings(), **peak_memory(self.clock.device)}

    def by_part(self) -> dict[str, Any]:
        """The metrics of each part of a chain."""
        classes, parts = len(self.listing.task.classnames), []
        for number, part in enumerate(self.benchmark.parts if len(self.benchmark.parts) > 1 else []):
            own = self.owners == number
            described = {"benchmark": part.title, "data": dict(part.hparams), "samples": int(own.sum())}
            parts.append(described | self.records.metrics(classes, own))
        return {"parts": parts} if parts else {}

    def description(self) -> dict[str, Any]:
        method, device = self.method, self.clock.device
        return {
            "format_version": FORMAT_VERSION,
            "method": type(method).__name__,
            "backbone": method.backbone.name,
            "benchmark": self.benchmark.title,
            "seed": self.seed,
            "notes": self.notes(),
            "settings": vars(method.settings)
            | {"precision": method.encoder.precision, "temperature": 1 / method.scale},
            "data": dict(self.benchmark.hparams),
            "classnames": self.listing.task.classnames,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "versions": versions(),
        }

    def predictions(self) -> dict[str, Any]:
        columns = self.records.columns
        return {
            "index": self.rows,
            "path": [self.listing.paths[row] for row in self.rows],
            "label": self.records.labels,
            **{name: columns[name] for name in CSV_COLUMNS if name in columns},
            **({"part": self.owners} if len(self.benchmark.parts) > 1 else {}),
        }


def _class_config(part: Method | Benchmark) -> dict[str, Any]:
    arguments = json.loads(json.dumps(dict(part.hparams), default=str))  # paths and tuples, as YAML can hold them
    return {"class_path": f"{type(part).__module__}.{type(part).__qualname__}", "init_args": arguments}
