"""The optional files of a run."""

import zipfile
from pathlib import Path
from typing import Literal

import numpy as np
from torch import Tensor

from lightning_tta.data.features import FORMAT_VERSION
from lightning_tta.evaluation.inputs import stream_features
from lightning_tta.evaluation.run import Run
from lightning_tta.evaluation.state import save_state
from lightning_tta.files import replacing

Export = Literal["probabilities", "features", "state"]
EXPORT_FILES = {"probabilities": "probabilities.npy", "features": "features.npz", "state": "state.pt"}


def export(what: Export, run: Run, folder: Path) -> None:
    path = folder / EXPORT_FILES[what]
    if what == "state":
        save_state(run.method, path)
    elif what == "probabilities":
        with replacing(path) as temporary:
            np.save(temporary, run.records.columns["probabilities"])
    else:
        with replacing(path) as temporary:
            _write_features(run, temporary)


def _write_features(run: Run, path: Path) -> None:
    """In the `Features` format and in file order. They go from the store to the file, never all being in memory."""
    rows, listing, views = np.sort(run.rows), run.listing, run.method.recipe.count
    np.savez(
        path,
        format_version=FORMAT_VERSION,
        labels=listing.labels[rows],
        classnames=listing.task.classnames,
        paths=[listing.paths[row] for row in rows],
        backbone=run.method.backbone.name,
        benchmark=listing.task.benchmark or "",
    )
    with zipfile.ZipFile(path, "a") as archive, archive.open("features.npy", "w", force_zip64=True) as file:
        dtype = None
        for sample in stream_features(run.method, run.benchmark, rows):
            if not isinstance(sample, Tensor):
                raise sample
            if dtype is None:
                dtype, shape = sample.numpy().dtype, (len(rows), *(sample.shape if views > 1 else sample.shape[1:]))
                np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            file.write(sample.numpy().astype(dtype).tobytes())
