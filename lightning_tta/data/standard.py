"""What the papers' benchmarks share: finding the images, fetching them if need be, and refusing another set."""

import os
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from lightning_tta.data.base import ImageBenchmark, Listing, Task
from lightning_tta.data.download import Archive, install
from lightning_tta.data.layouts import LAYOUTS, contents, homes_in, is_home
from lightning_tta.errors import InputError, require

DEFAULT_ROOT = "data"
VALIDATION_NOTE = "This is the validation split, not the test set that papers report."


@dataclass(frozen=True)
class Found:
    """What one folder holds of a benchmark."""

    folder: Path
    classnames: list[str] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)  # by path, in the benchmark's order
    differences: list[str] = field(default_factory=list)  # from the standard set
    files: dict[str, str] = field(default_factory=dict)  # where an image is, if not at its path


class StandardBenchmark(ImageBenchmark):
    archive: Archive | None = None
    by_hand: ClassVar[str] = ""  # how to get the images, where there is no public archive
    splits: ClassVar[tuple[str, ...]] = ("test", "val")

    def __init__(
        self, root: str | None = None, split: Literal["test", "val"] = "test", subset: bool = False, **kwargs: Any
    ) -> None:
        """
        Args:
            root: The folder that holds the benchmarks, or this benchmark's own folder. Unless it is given, ./data is
                read and no images are downloaded.
            split: `val` is CoOp's validation split, for tuning without the test labels.
            subset: Accept a partial or different set of images. The result then says that it is not the standard one.
        """
        super().__init__(**kwargs)
        self.name: str = next(base.__name__ for base in type(self).__mro__ if base.__name__ in LAYOUTS)
        require(split in self.splits, f"{self.name} has no {split} split. Use {' or '.join(self.splits)}.")
        # Not resolved: a link's own name says which benchmark it leads to.
        self.root = Path(os.path.abspath(Path(root or DEFAULT_ROOT).expanduser()))  # noqa: PTH100
        self.root_given, self.split, self.subset = bool(root), split, subset
        self._files: dict[str, str] = {}

    @abstractmethod
    def scan(self, folder: Path) -> Found:
        """What a folder holds of this benchmark, if it is the one with the images."""

    def image_places(self) -> Sequence[str]:
        """Where the images can be within the benchmark's own folder."""
        return LAYOUTS[self.name].images

    def unrelated(self) -> Collection[str]:
        """Entries of the benchmark's own folder that are no sign of its images."""
        return ()

    def prepare_data(self) -> None:
        """Download what is missing, and check the set."""
        self.listing  # noqa: B018

    def list_samples(self) -> Listing:
        found = self._find_or_download()
        differences = "; ".join(found.differences)
        remedy = "Put that right, or add --data.subset=true to run on it as it is."
        require(
            self.subset or not differences, f"{found.folder} is not the standard {self.name}: {differences}. {remedy}"
        )
        notes = [f"This is not the standard {self.name}: {differences}."] if differences else []
        notes += [VALIDATION_NOTE] if self.split == "val" else []
        self._files = found.files
        labels = np.array(list(found.labels.values()))
        return Listing(Task(found.classnames, self.name), list(found.labels), labels, found.folder, notes)

    def source(self, row: int) -> Path:
        path = self.listing.paths[row]
        return self.listing.folder / self._files.get(path, path)

    def image_folders(self) -> list[Path]:
        """The folders that a known layout could keep the images in."""
        homes = [*homes_in(self.root, self.name), self.root]
        folders = dict.fromkeys(home / place for home in homes for place in self.image_places())
        return [folder for folder in folders if folder.is_dir()]

    def _find_or_download(self) -> Found:
        remedy = f"Set --data.root to the folder that holds the benchmarks, or to an empty one. {self.by_hand}".strip()
        require(self.root.is_dir(), f"{self.root} is not a folder. {remedy}")
        home = self._download_home()  # before the search, during which another run may fill it
        found = self._find()
        if not found and home and self.archive:
            copies = (folder / self.archive.name for folder in (home, self.root))
            install(self.archive, home, by_hand=next((copy for copy in copies if copy.is_file()), None))
            found = self._find()
        if not found:
            raise InputError(self._absence())
        return found

    def _find(self) -> Found | None:
        """The first standard set, or else the largest."""
        partial = []
        for found in map(self.scan, self.image_folders()):
            if found.labels and not found.differences:
                return found
            partial += [found] if found.labels else []
        return max(partial, key=lambda found: len(found.labels), default=None)

    def _own_folders(self) -> list[Path]:
        return [*homes_in(self.root, self.name), *([self.root] if is_home(self.root, self.name) else [])]

    def _download_home(self) -> Path | None:
        """Where the images may be downloaded to: only a folder meant for them, and only if none could be there."""
        if not self.root_given:
            return None
        # In this order, a folder that another run creates meanwhile changes nothing.
        meant = self._is_vacant(self.root) or any(homes_in(self.root, other) for other in LAYOUTS)
        taken = any(is_home(self.root, other) for other in LAYOUTS) or set(self.image_folders()) - {self.root}
        if homes := self._own_folders():
            return homes[0] if all(map(self._is_vacant, homes)) else None
        return self.root / LAYOUTS[self.name].homes[0] if meant and not taken else None

    def _is_vacant(self, folder: Path) -> bool:
        held = contents(folder)
        harmless = {"lost+found", *self.unrelated(), self.archive and self.archive.name}
        return all(name in harmless or name.startswith("split_zhou_") for name in held.folders + held.files)

    def _absence(self) -> str:
        home, images = LAYOUTS[self.name].homes[0], self.image_places()[0]
        what = f"{self.name}'s {self.split} images"
        source = self.by_hand or f"The images are in {self.archive and self.archive.url}."
        if homes := self._own_folders():
            return f"{homes[0]} holds none of {what}. Put them in {homes[0] / images}, or change --data.root. {source}"
        download = f"To download them, create {self.root / home} and give it as --data.root."
        remedy = f"Set --data.root to the folder that holds {Path(home, images)}."
        return f"{self.root} holds none of {what}. {remedy} {self.by_hand or download}"


def some(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (" …" if len(names) > shown else "")
