"""Reading finished runs."""

import csv
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_tta.errors import InputError, require
from lightning_tta.evaluation.embeddings import EMBEDDINGS
from lightning_tta.evaluation.folder import FORMAT_VERSION, PREDICTIONS, RESULTS
from lightning_tta.files import read_json, read_text

FIELDS = (
    *("method", "backbone", "benchmark", "seed", "settings", "data", "notes", "classnames", "samples"),
    *("accuracy", "zero_shot_accuracy", "calibration_error", "encode_seconds", "adapt_seconds"),
)
CLASS_COLUMNS = ("label", "prediction", "zero_shot_prediction")
WHOLE_COLUMNS = ("index", "pooled_prediction", "part", *CLASS_COLUMNS)
REAL_COLUMNS = ("confidence", "zero_shot_confidence", "zero_shot_entropy")
REMEDY = "Restore the file, or repeat the run."


class FinishedRun(NamedTuple):
    results: dict[str, Any]  # as in results.json
    predictions: dict[str, np.ndarray]  # as in predictions.csv, by column and in stream order


def read_run(folder: str | Path) -> FinishedRun:
    results = read_results(folder)
    return FinishedRun(results, _read_predictions(Path(folder) / PREDICTIONS, results))


def read_results(folder: str | Path) -> dict[str, Any]:
    path = Path(folder) / RESULTS
    require(path.is_file(), f"{folder} holds no finished run. Give a folder with a {RESULTS}, or let the run finish.")
    results = _read_versioned(path)
    missing = [name for name in FIELDS if name not in results]
    require(not missing, f"{path} lacks {', '.join(missing)}. {REMEDY}")
    return results


def read_embeddings(folder: str | Path) -> dict[str, Any] | None:
    """The 2-D points that IMA and TMA leave."""
    path = Path(folder) / EMBEDDINGS
    return _read_versioned(path) if path.is_file() else None


def _read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    require(isinstance(content, dict) and "format_version" in content, f"lightning_tta did not write {path}.")
    found = content["format_version"]
    require(found == FORMAT_VERSION, f"{path} has format version {found}. Upgrade lightning_tta to read it.")
    return content


def _read_predictions(path: Path, results: dict[str, Any]) -> dict[str, np.ndarray]:
    header, *rows = [row for row in csv.reader(io.StringIO(read_text(path))) if any(row)] or [[]]
    missing = [name for name in ("index", *CLASS_COLUMNS, *REAL_COLUMNS) if name not in header]
    require(not missing, f"{path} has no comma-separated column {', '.join(missing)}. {REMEDY}")
    require(len(rows) == results["samples"], f"{path} has {len(rows)} rows for {results['samples']} samples. {REMEDY}")
    types = dict.fromkeys(WHOLE_COLUMNS, np.int64) | dict.fromkeys(REAL_COLUMNS, np.float64)
    try:
        cells = zip(header, zip(*rows, strict=True), strict=True)
        columns = {name: np.array(values, types.get(name, object)) for name, values in cells}
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). {REMEDY}") from error
    known = np.arange(len(results["classnames"]))
    require(all(np.isin(columns[name], known).all() for name in CLASS_COLUMNS), f"{path} has unknown classes. {REMEDY}")
    return columns
