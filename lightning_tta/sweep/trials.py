"""Running a sweep's points in this process, each in a folder of its own."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from lightning_tta.compare.identity import Identities, code_digest
from lightning_tta.data import Benchmark, Features
from lightning_tta.encoders.store import key_of
from lightning_tta.errors import InputError, log, require
from lightning_tta.evaluation.folder import RESULTS
from lightning_tta.report.runs import read_results
from lightning_tta.sweep.command import InvalidSettings, TrialCommand
from lightning_tta.sweep.options import Point, describe, trial_options

TRIALS = "trials"


@dataclass
class Trial:
    point: Point
    config: Namespace
    status: str = "pending"  # then finished, reused, skipped or failed
    reason: str = ""
    views: int = 0
    samples: int = 0
    labels: list[str] = field(default_factory=list)  # whose labels score it, in words
    folder: Path | None = None
    results: dict[str, Any] = field(default_factory=dict)


class Trials:
    def __init__(self, options: list[str], points: list[Point]) -> None:
        """Check every point. Nothing is encoded."""
        self._command = TrialCommand()
        self.all = [Trial(point, self._command.parse(trial_options(options, point))) for point in points]
        for trial in sorted(self.all, key=lambda trial: str(trial.config.data)):
            self._check(trial)
        self._valid = [trial for trial in self.all if trial.status == "pending"]
        require(self._valid, f"No point of the sweep can run. With {describe(points[0])}: {self.all[0].reason}")

    def run(self, output: Path) -> None:
        by_data: dict[str, list[Trial]] = {}
        for trial in self._valid:
            by_data.setdefault(str(trial.config.data), []).append(trial)
        done = 0
        with _each_warning_once(), _quick_collections():
            for trials in by_data.values():
                _on_the_same_samples(trials)
                identities = Identities()
                # The store serves fewer views from the start of more.
                for trial in sorted(trials, key=lambda trial: -trial.views):
                    done += 1
                    self._complete(trial, identities, output, f"[{done}/{len(self._valid)}] {describe(trial.point)}")

    def _check(self, trial: Trial) -> None:
        try:
            run = self._command.prepare(trial.config)
        except InvalidSettings as error:
            trial.status, trial.reason = "skipped", str(error)
            return
        one_process = self._command.trainer.world_size == 1 and self._command.trainer.strategy.launcher is None
        require(one_process, "A local sweep runs in one process. Drop --trainer.devices, or use `wandb agent`.")
        trial.views, trial.samples = run.method.recipe.count, len(run.benchmark.rows(run.method.recipe.count))
        trial.labels = [_labels_of(part) for part in run.benchmark.parts]

    def _complete(self, trial: Trial, identities: Identities, output: Path, place: str) -> None:
        run = self._command.prepare(trial.config)
        gc.collect()  # the last trial's method and trainer hold each other, and with that its tensors and weights
        # The name holds a digest of all that decides the result, so other settings never meet this folder.
        identity = sorted(identities.of(run).items()), code_digest(type(run.method).__module__), trial.config.save
        folder = output / TRIALS / f"{type(run.method).__name__}_{key_of(*identity).hex()[:16]}"
        status = "reused" if (folder / RESULTS).exists() else "finished"
        print(f"{place}{' is done' * (status == 'reused')}", file=sys.stderr)
        try:
            if status != "reused":
                self._command.config.output = str(folder)
                self._command.evaluate()
            trial.results, trial.folder, trial.status = read_results(folder), folder, status
        except InputError as error:  # such as a learning rate that diverges: the other points still count
            trial.status, trial.reason = "failed", str(error)
            print(f"{place} failed: {error}", file=sys.stderr)


def _on_the_same_samples(trials: list[Trial]) -> None:
    """Digits gives fewer samples to more views, and points on different samples cannot be compared."""
    sizes = {trial.samples for trial in trials}
    for trial in trials if len(sizes) > 1 else []:
        trial.config.data.init_args.limit = min(sizes)


def _labels_of(part: Benchmark) -> str:
    if split := part.hparams.get("split"):
        return f"{part.title}'s {split} split"
    if isinstance(part, Features):
        return f"{part.root.name} (split not recorded)"
    return f"the whole of {part.title} (no validation split)"


@contextmanager
def _quick_collections() -> Iterator[None]:
    """Spares each collection the libraries' objects, which would cost a trial 0.4 seconds."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _each_warning_once() -> Iterator[None]:
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in seen
        seen.add(record.getMessage())
        return new

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)
