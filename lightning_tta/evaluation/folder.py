"""A run's folder. `results.json` is written last, so it exists only once the run is complete."""

import csv
import json
import time
import uuid
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lightning_tta.encoders.store import key_of
from lightning_tta.errors import InputError, require
from lightning_tta.evaluation.state import first_difference
from lightning_tta.files import read_tensors, replacing, spreadsheet_text, write_tensors, write_text
from lightning_tta.version import __version__

FORMAT_VERSION = 1
CONFIG, RESULTS, PREDICTIONS, CHECKPOINT = "config.yaml", "results.json", "predictions.csv", "checkpoint.pt"
LIBRARIES = ("torch", "torchvision", "lightning", "open_clip_torch", "torchmetrics", "pillow", "numpy")
ELSEWHERE = "Choose another --output."


class RunFolder:
    def __init__(self, path: Path, exports: list[str]) -> None:
        self.path, self.exports = path, exports
        self._lock = FileLock(path / ".lock", timeout=0)

    def require_unfinished(self) -> None:
        require(not self.path.is_file(), f"{self.path} is a file, not a folder. {ELSEWHERE}")
        require(not (self.path / RESULTS).exists(), f"{self.path} already holds a finished run. {ELSEWHERE}")
        if not (self.path / CHECKPOINT).exists():
            taken = [name for name in (CONFIG, PREDICTIONS, *self.exports) if (self.path / name).exists()]
            require(not taken, f"{self.path} already holds {' and '.join(taken)}, which would be lost. {ELSEWHERE}")

    def claim(self, identity: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
        """Take the folder for the run that `identity` describes. Return that run's progress here, if any."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout as error:
            raise InputError(f"Another run is writing to {self.path}. {ELSEWHERE}") from error
        self.require_unfinished()
        self._identity = identity
        progress = self._stored_progress() if (self.path / CHECKPOINT).exists() else {}
        if not progress:
            self.save_progress({})
        write_text(self.path / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        return progress

    def release(self) -> None:
        self._lock.release()

    def save_progress(self, progress: dict[str, Any]) -> None:
        write_tensors(self.path / CHECKPOINT, FORMAT_VERSION, {"identity": self._identity, "progress": progress})

    def finish(self, results: dict[str, Any], predictions: dict[str, list[Any]]) -> None:
        write_csv(self.path / PREDICTIONS, predictions)
        write_text(self.path / RESULTS, json.dumps(results, indent=2, default=str) + "\n")
        for leftover in (self.path / CHECKPOINT, self.path / ".lock", *self.path.glob(f".*.{CHECKPOINT}")):
            leftover.unlink(missing_ok=True)

    def _stored_progress(self) -> dict[str, Any]:
        checkpoint = read_tensors(self.path / CHECKPOINT, FORMAT_VERSION)
        if difference := first_difference(checkpoint["identity"], self._identity):
            remedy = "Repeat its command to resume it, or choose another --output."
            raise InputError(f"{self.path} holds another, unfinished run: {difference}. {remedy}")
        return checkpoint["progress"]


def write_csv(path: Path, columns: dict[str, list[Any]]) -> None:
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in zip(*columns.values(), strict=True):
            writer.writerow([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row])


def new_folder(*words: str) -> Path:
    """A name under runs/ that no other run has, or will get."""
    return Path("runs") / "_".join([time.strftime("%Y%m%d-%H%M%S"), *words, uuid.uuid4().hex[:4]])


def versions() -> dict[str, str]:
    """Of the code and its libraries. The digest tells apart any two states of the source."""
    package = Path(__file__).parents[1]
    source = key_of([file.read_bytes() for file in sorted(package.rglob("*.py"))]).hex()[:12]
    found = {"lightning_tta": __version__, "source_digest": source, "python": python_version()}
    return found | {name: version(name) for name in LIBRARIES}
