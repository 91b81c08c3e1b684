"""The papers' benchmarks."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lightning_tta.data.base import ImageBenchmark, Listing, Task
from lightning_tta.errors import InputError, require
from lightning_tta.files import read_json

__all__ = ["Caltech101", "EuroSAT"]


class _CoOpSplit(ImageBenchmark):
    home: ClassVar[str]
    images: ClassVar[str]

    def __init__(self, root: str = "data", **kwargs: Any) -> None:
        """
        Args:
            root: The folder that holds the benchmarks, or this benchmark's own folder.
        """
        super().__init__(**kwargs)
        self.root = Path(root).expanduser()

    def list_samples(self) -> Listing:
        name = type(self).__name__
        home = next((folder for folder in (self.root / self.home, self.root) if (folder / self.images).is_dir()), None)
        if home is None:
            raise InputError(f"No {name} in {self.root}. Set --data.root to the folder that holds {self.home}/.")
        paths, labels, names = zip(*read_json(home / f"split_zhou_{name}.json")["test"], strict=True)
        missing = [path for path in paths if not (home / self.images / path).is_file()]
        require(not missing, f"{len(missing)} images of {name} are missing from {home}, such as {missing[:1]}.")
        classnames = [name for _, name in sorted(set(zip(labels, names, strict=True)))]
        return Listing(Task(classnames, name), list(paths), np.array(labels), home / self.images)


class Caltech101(_CoOpSplit):
    """Caltech101 (Fei-Fei et al.): 100 classes, 2,465 test images."""

    home, images = "caltech-101", "101_ObjectCategories"


class EuroSAT(_CoOpSplit):
    """EuroSAT (Helber et al.): 10 classes, 8,100 test images."""

    home, images = "eurosat", "2750"
