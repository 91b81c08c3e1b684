"""Image features computed elsewhere."""

import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_tta.data.base import Benchmark, Listing, Task
from lightning_tta.data.names import BENCHMARKS
from lightning_tta.errors import InputError, require, suggestion

FORMAT_VERSION = 1
FIELDS = ("features", "labels", "classnames", "paths", "backbone", "benchmark", "format_version")
UNIT_TOLERANCE = 1e-3  # half precision's rounding: such vectors are used exactly as they were saved


@dataclass(frozen=True)
class FeatureFile:
    listing: Listing
    features: np.ndarray  # n × views × D
    backbone: str | None


class Features(Benchmark):
    """Image features from an .npz file, with `features`, `labels` and `classnames`."""

    def __init__(self, root: str, **kwargs: Any) -> None:
        """
        Args:
            root: The .npz file.
        """
        super().__init__(**kwargs)
        self.root = Path(root).expanduser()

    @cached_property
    def file(self) -> FeatureFile:
        require(self.root.is_file(), f"{self.root} is not a file. Set --data.root to an .npz file of features.")
        require(zipfile.is_zipfile(self.root), f"{self.root} is not a whole .npz file. Save it with numpy.savez.")
        try:
            with np.load(self.root, allow_pickle=False) as archive:
                arrays = {name: archive[name] for name in FIELDS if name in archive}
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            remedy = "Save it again with numpy.savez, from arrays of numbers and strings."
            raise InputError(f"Cannot read {self.root} ({error}). {remedy}") from error
        try:
            return _checked(arrays)
        except InputError as error:
            raise InputError(f"{self.root}: {error}") from error

    def list_samples(self) -> Listing:
        return self.file.listing

    def take(self, rows: np.ndarray, views: int) -> Tensor:
        """Unit features of these rows: rows × views × D."""
        features = torch.from_numpy(self.file.features[rows, :views].astype(np.float32))
        norms = features.norm(dim=-1, keepdim=True)
        return torch.where((norms - 1).abs() > UNIT_TOLERANCE, features / norms, features)


def _checked(arrays: dict[str, np.ndarray]) -> FeatureFile:
    for name in FIELDS[:3]:
        require(name in arrays, f"`{name}` is missing. Save features, labels and classnames under those names.")
    version = _text(arrays, "format_version") or str(FORMAT_VERSION)
    require(version == str(FORMAT_VERSION), f"it has format version {version}. Upgrade lightning_tta to read it.")

    features = _checked_features(arrays["features"])
    count = len(features)
    require(arrays["classnames"].ndim == 1 and arrays["classnames"].dtype.kind in "US", "list classnames as strings.")
    classnames = _strings(arrays["classnames"])
    labels = arrays["labels"]
    require(labels.size == count and labels.dtype.kind in "iuf", f"labels must be {count} numbers, one for each row.")
    require(
        np.isin(labels, np.arange(len(classnames))).all(),
        f"labels run from {labels.min()} to {labels.max()}. Use whole numbers from 0 to {len(classnames) - 1}.",
    )
    paths = _strings(arrays["paths"]) if "paths" in arrays else [""] * count
    require(len(paths) == count, f"it has {len(paths)} paths for {count} rows. Give one for each row, or none.")
    benchmark = _text(arrays, "benchmark")
    if benchmark is not None and benchmark not in BENCHMARKS:
        raise InputError(f"unknown benchmark {benchmark!r}.{suggestion(benchmark, BENCHMARKS)} Use a --data name.")

    task = Task(classnames, benchmark, stored_views=features.shape[1])
    return FeatureFile(Listing(task, paths, labels.ravel().astype(np.int64)), features, _text(arrays, "backbone"))


def _checked_features(features: np.ndarray) -> np.ndarray:
    require(
        features.dtype.kind == "f" and features.ndim in (2, 3) and features.size,
        f"features must be floats of shape n × D or n × views × D, not {features.dtype} {features.shape}.",
    )
    features = features[:, None] if features.ndim == 2 else features
    for start in range(0, len(features), 1024):  # in blocks, to need no second copy
        norms = torch.from_numpy(features[start : start + 1024].astype(np.float32)).norm(dim=-1)
        bad_rows = (~norms.isfinite() | (norms == 0)).any(dim=1).nonzero()
        if len(bad_rows):
            raise InputError(f"row {start + int(bad_rows[0])} of features is NaN, infinite or zero. Encode it again.")
    return features


def _strings(array: np.ndarray) -> list[str]:
    return (np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array.astype(str)).ravel().tolist()


def _text(arrays: dict[str, np.ndarray], name: str) -> str | None:
    if name not in arrays:
        return None
    require(arrays[name].size == 1, f"`{name}` must be a single value.")
    return _strings(arrays[name])[0] or None
