"""One method on one benchmark: what it is, how far it has come, and what it gave."""

import hashlib
import json
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device

from lightning_tta.data import Benchmark, Features
from lightning_tta.encoders.store import key_of
from lightning_tta.errors import require
from lightning_tta.evaluation.costs import Clock, peak_memory
from lightning_tta.evaluation.folder import FORMAT_VERSION, versions
from lightning_tta.evaluation.records import Records
from lightning_tta.methods.base import SPEED_OPTIONS, Method

CSV_COLUMNS = (
    "prediction",
    "confidence",
    "zero_shot_prediction",
    "zero_shot_confidence",
    "zero_shot_entropy",
    "pooled_prediction",
)
PLACE_OPTIONS = ("root", "workers")  # a benchmark's options that do not make it another benchmark


class Run:
    def __init__(self, method: Method, benchmark: Benchmark, device: torch.device, seed: int) -> None:
        """Make every check that is quick."""
        self.method, self.benchmark, self.seed = method, benchmark, seed
        self.listing = benchmark.listing
        method.configure(self.listing.task, device, seed)
        if isinstance(benchmark, Features) and (made_with := benchmark.file.backbone):
            require(
                method.backbone.is_called(made_with),
                f"{benchmark.root} was made with {made_with}, not {method.backbone.name}. Change --model.backbone.",
            )
        self.rows = benchmark.stream(method.recipe.count, seed)
        self.records = Records(self.listing.labels[self.rows])
        self.clock = Clock(device)
        self.name = self.listing.task.benchmark or type(benchmark).__name__

    def start(self) -> None:
        with self.clock.encoding(), torch.no_grad():
            self.method.start()
        if isinstance(self.benchmark, Features):
            held, needed = self.benchmark.file.features.shape[-1], self.method.prototypes.shape[-1]
            widths = (
                f"{self.benchmark.root} has features of width {held}, and {self.method.backbone.name}'s have {needed}"
            )
            require(held == needed, f"{widths}. Set --model.backbone to the one that made them.")

    def notes(self) -> list[str]:
        whole = len(self.listing.paths)
        subset = [f"This is a subset: {len(self.rows):,} of {whole:,} samples."] if len(self.rows) < whole else []
        return [*self.listing.notes, *subset, *self.method.notes]

    def config(self) -> dict[str, Any]:
        """What the `test` command needs to repeat the run."""
        return {
            "seed_everything": self.seed,
            "model": _class_config(self.method),
            "data": _class_config(self.benchmark),
        }

    def identity(self) -> dict[str, Any]:
        """All that decides the predictions, for telling whether an unfinished run is this one."""
        method, listing, context = self.method, self.listing, self.method.prompts.context
        settings = {f"model.{k}": v for k, v in vars(method.settings).items() if k not in SPEED_OPTIONS}
        options = {f"data.{k}": v for k, v in self.benchmark.hparams.items() if k not in PLACE_OPTIONS}
        stored = np.ascontiguousarray(self.benchmark.file.features) if isinstance(self.benchmark, Features) else b""
        digests = {
            "encoder": method.encoder.identity,
            "prompts": key_of(method.prompts.sentences, None if context is None else context.tolist()),
            "samples": key_of(listing.paths, listing.labels.tolist(), self.rows.tolist()),
            "features": hashlib.sha256(np.frombuffer(stored, np.uint8).data).digest(),
        }
        described = {"model": type(method).__name__, "data": self.name, "seed": self.seed, **settings, **options}
        return {name: str(value) for name, value in described.items()} | {
            f"the digest of the {name}": digest[:8].hex() for name, digest in digests.items()
        }

    def progress(self) -> dict[str, Any]:
        # Copies, since torch would save a slice with all of its storage.
        columns = {name: torch.tensor(values) for name, values in self.records.filled().items()}
        state = move_data_to_device(vars(self.method.state), torch.device("cpu"))
        return {"columns": columns, "state": state, "seconds": self.clock.seconds}

    def resume(self, progress: dict[str, Any]) -> None:
        # An online method that keeps its state elsewhere can only be brought to this point by going there again.
        if progress and (self.method.episodic or progress["state"]):
            self.records.extend([{name: values.numpy() for name, values in progress["columns"].items()}])
            self.method.state = SimpleNamespace(**move_data_to_device(progress["state"], self.clock.device))
            for name, seconds in progress["seconds"].items():
                self.clock.seconds[name] += seconds

    def metrics(self) -> dict[str, float]:
        measured = self.records.metrics(len(self.listing.task.classnames))
        return {**measured, "samples": len(self.rows), **self.clock.seconds, **peak_memory(self.clock.device)}

    def description(self) -> dict[str, Any]:
        method, device = self.method, self.clock.device
        return {
            "format_version": FORMAT_VERSION,
            "method": type(method).__name__,
            "backbone": method.backbone.name,
            "benchmark": self.name,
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
        }


def _class_config(part: Method | Benchmark) -> dict[str, Any]:
    arguments = json.loads(json.dumps(dict(part.hparams), default=str))  # paths and tuples, as YAML can hold them
    return {"class_path": f"{type(part).__module__}.{type(part).__qualname__}", "init_args": arguments}
