"""Running a plan's cells, each in a folder of its own."""

import gc
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch import Trainer, seed_everything

from lightning_tta.cli.test import TRAINER_DEFAULTS
from lightning_tta.compare.identity import Identities, code_digest
from lightning_tta.compare.plan import Cell, Plan, naming
from lightning_tta.compare.published import benchmark_key
from lightning_tta.data import Benchmark
from lightning_tta.encoders.store import key_of
from lightning_tta.errors import InputError, require
from lightning_tta.evaluation import Evaluation
from lightning_tta.evaluation.folder import RESULTS
from lightning_tta.evaluation.run import Run
from lightning_tta.files import read_json, write_text
from lightning_tta.methods import PixelMethod
from lightning_tta.report.runs import read_run

FORMAT_VERSION = 1
CELLS, IDENTITY = "cells", "cell.json"
KEPT_ERROR_BYTES = 20_000
# A method and its trainer hold each other, and the weights. Collecting them takes longer than many a warm cell.
COLLECTION_SECONDS = 2.0


@dataclass(frozen=True)
class Outcome:
    folder: Path | None = None  # of a finished run
    failure: str | None = None
    reused: bool = False


class Runner:
    def __init__(self, plan: Plan, output: Path, trainer: dict[str, Any], cold: bool) -> None:
        """Refuse a plan with a cell that cannot start. Nothing is encoded."""
        self.plan, self.output, self.cold = plan, output, cold
        self.trainer: dict[str, Any] = {**TRAINER_DEFAULTS, **trainer}
        try:
            probe = Trainer(**self.trainer)
        except ValueError as error:
            raise InputError(f"--trainer: {error}") from error
        self.device, self.devices = probe.strategy.root_device, probe.num_devices
        self._first_device = {"devices": 1 if self.device.type == "cpu" else probe.device_ids[:1]}
        # Taken now: an edit made while the cells run does not reach this process.
        self._code = {name: code_digest(entry.kind.__module__) for name, entry in plan.methods.items()}
        self.keys: dict[str, str] = {}  # what the published tables call each benchmark
        self._options: dict[str, dict[str, Any]] = {}
        for name, cells in self._by_benchmark():
            self._check(name, cells)

    def run(self) -> dict[Cell, Outcome]:
        outcomes: dict[Cell, Outcome] = {}
        collected_at = time.monotonic()
        for name, cells in self._by_benchmark():
            benchmark, identities = self.plan.benchmarks[name].build(**self._options[name]), Identities()
            for cell in cells:
                place = f"[{len(outcomes) + 1}/{len(self.plan.cells)}] {cell}"
                try:
                    outcomes[cell] = self._complete(cell, benchmark, identities, place)
                except Exception as error:  # a method can fail in any way, and the other cells still count
                    outcomes[cell] = Outcome(failure=_cause(error))
                    print(f"{place} failed: {outcomes[cell].failure}", file=sys.stderr)
                if time.monotonic() > collected_at + COLLECTION_SECONDS:
                    gc.collect()
                    collected_at = time.monotonic()
        return outcomes

    def _by_benchmark(self) -> Iterator[tuple[str, list[Cell]]]:
        """One benchmark is held at a time, since a features file can take gigabytes."""
        return ((name, list(cells)) for name, cells in groupby(self.plan.cells, lambda cell: cell.benchmark))

    def _check(self, name: str, cells: list[Cell]) -> None:
        with naming(name):
            benchmark = self.plan.benchmarks[name].build()
            benchmark.prepare_data()
            self.keys[name] = benchmark_key(benchmark.title, dict(benchmark.hparams))
        sizes = set()
        for cell in cells:
            if cell.seed == self.plan.seeds[0]:
                with naming(f"{cell.method} with {cell.backbone} on {name}"):
                    method = self._prepared(cell, benchmark).method
                sizes.add(len(benchmark.rows(method.recipe.count)))
        # Digits gives fewer samples to a method with more views, and a column must hold the same ones for all.
        self._options[name] = {"limit": min(sizes)} if len(sizes) > 1 else {}

    def _prepared(self, cell: Cell, benchmark: Benchmark) -> Run:
        return Run(self.plan.method(cell), benchmark, self.device, cell.seed)

    def _complete(self, cell: Cell, benchmark: Benchmark, identities: Identities, place: str) -> Outcome:
        run = self._prepared(cell, benchmark)
        identity = identities.of(run) | {"the digest of the method's code": self._code[cell.method]}
        identity |= self._conditions(run) if self.cold else {}
        folder = self.output / CELLS / _folder_name(run, identity)
        described = {"format_version": FORMAT_VERSION, "identity": identity}
        if (folder / RESULTS).exists():
            own = (folder / IDENTITY).exists() and read_json(folder / IDENTITY) == described
            require(own, f"{folder} holds another run than its name says. Move it away.")
            read_run(folder)  # a damaged one fails here, alone
            return Outcome(folder, reused=True)

        print(place, file=sys.stderr)
        if self.cold and folder.exists():
            shutil.rmtree(folder)  # a resumed run would load the model twice, and forget its peak memory
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / IDENTITY, json.dumps(described, indent=2) + "\n")
        serial = isinstance(run.method, PixelMethod) and not run.method.episodic  # even its encoding is in order
        trainer = self.trainer | (self._first_device if serial else {})
        if self.cold or (self.devices > 1 and not serial):
            _run_in_child(run, folder, trainer, self.cold)
        else:
            self._run_here(cell, benchmark, folder, trainer)
        return Outcome(folder)

    def _conditions(self, run: Run) -> dict[str, str]:
        """What decides a timed run's costs, though not its predictions."""
        workers = [getattr(part, "workers", None) for part in run.benchmark.parts]
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        timing = f"{self.devices} × {device}, {torch.get_num_threads()} threads, {workers} workers"
        return {"cold": f"{timing}, batches of {run.method.encoder.batch_size}"}

    def _run_here(self, cell: Cell, benchmark: Benchmark, folder: Path, options: dict[str, Any]) -> None:
        seed_everything(cell.seed, verbose=False)
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
        trainer = Trainer(**options, callbacks=[Evaluation(folder)])
        # The copy shares the listing, and takes the method's stream with it when it goes.
        trainer.test(self.plan.method(cell), datamodule=copy(benchmark), verbose=False)


def _run_in_child(run: Run, folder: Path, trainer: dict[str, Any], cold: bool) -> None:
    config: dict[str, Any] = run.config() | {"trainer": trainer, "output": str(folder)}
    if cold:
        config["model"]["init_args"]["store"] = False
    with tempfile.TemporaryDirectory() as temporary:
        file = Path(temporary, "config.yaml")
        write_text(file, as_config(config))
        status, errors = _call([sys.executable, "-m", "lightning_tta", "test", f"--config={file}"])
    if status or not (folder / RESULTS).exists():
        causes = re.findall(r"^(?:\[rank\d+\]: )?(?:error: |(?=[\w.]+(?:Error|Exception)\b))(.+)", errors, re.M)
        raise InputError(causes[-1] if causes else f"Its process ended with status {status}.")


def _folder_name(run: Run, identity: dict[str, str]) -> str:
    words = [type(run.method).__name__, run.benchmark.title, run.method.backbone.name, f"seed{run.seed}"]
    readable = re.sub(r"[^A-Za-z0-9_-]", "-", "_".join(words))[:100]
    return f"{readable}{'_cold' if 'cold' in identity else ''}_{key_of(sorted(identity.items())).hex()[:12]}"


def as_config(config: dict[str, Any]) -> str:
    """YAML that the parser reads back as it is, with nothing interpolated a second time."""
    return re.sub(r"\$\{", r"\\${", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _call(command: list[str]) -> tuple[int, str]:
    """The status of a child process, and the end of its error stream, which the user sees as it comes."""
    errors = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        assert child.stderr
        try:
            while chunk := os.read(child.stderr.fileno(), 4096):
                print(chunk.decode(errors="replace"), end="", file=sys.stderr, flush=True)
                errors = (errors + chunk)[-KEPT_ERROR_BYTES:]
        except BaseException:
            child.terminate()
            raise
    return child.returncode, errors.decode(errors="replace")


def _cause(error: Exception) -> str:
    """One line. A fault in code is also shown in full."""
    if isinstance(error, InputError | OSError):
        return " ".join(str(error).split())
    traceback.print_exception(error)
    return " ".join(f"{type(error).__name__}: {error}".split())
