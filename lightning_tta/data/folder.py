"""The user's own images."""

import os
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from lightning_tta.data.base import ImageBenchmark, Listing, Task
from lightning_tta.data.classnames import comparable, read_classnames
from lightning_tta.data.images import as_shown
from lightning_tta.data.label_table import Entry, read_label_table
from lightning_tta.errors import InputError, require, suggestion

IMAGE_SUFFIXES = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|bmp|gif|tiff?|p[bgpn]m|avif|jp2)$", re.IGNORECASE)
STRAY = re.compile(r"\..*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini", re.IGNORECASE)
NUMBER = re.compile(r"(\d+)(?:[.,]0+)?")
WORDNET_ID = re.compile(r"n\d{8}")


class OwnImages(ImageBenchmark):
    to_rgb = staticmethod(as_shown)

    def __init__(self, root: str, classnames: list[str] | str | None = None, **kwargs: Any) -> None:
        """
        Args:
            root: A folder of class folders, or a CSV file with the columns `path` and `label`.
            classnames: All the classes in label order: a list, or a file of one a line. By default those that occur.
        """
        super().__init__(**kwargs)
        self.root = Path(root).expanduser()
        self.classnames = None if classnames is None else read_classnames(classnames)


class ImageFolder(OwnImages):
    """Your own labelled images, in class folders or listed in a CSV file."""

    def list_samples(self) -> Listing:
        require(self.root.exists(), f"{self.root} does not exist. Set --data.root to a folder or a CSV file.")
        if self.root.is_file():
            folder, notes, empty_classes = self.root.parent, list[str](), list[str]()
            entries = _located(read_label_table(self.root), folder)
        else:
            folder, (paths, notes) = self.root, find_images(self.root)
            loose = [path for path in paths if "/" not in path]
            require(
                not loose, f"{loose[:1]} in {folder} is in no class folder. Move it, or use `predict` or a CSV file."
            )
            entries = [Entry(path, path.partition("/")[0], str(folder / path.partition("/")[0])) for path in paths]
            empty_classes = [each.name for each in folder.iterdir() if each.is_dir() and not STRAY.fullmatch(each.name)]
        classnames = self.classnames or _occurring([entry.label for entry in entries] + empty_classes, self.root)
        labels = _class_numbers(entries, classnames)
        return Listing(Task(classnames), [entry.path for entry in entries], labels, folder, notes)


def find_images(folder: Path) -> tuple[list[str], list[str]]:
    """The relative paths of the images at any depth, sorted, and a note on any other files."""
    require(folder.is_dir(), f"{folder} is not a folder. Give the folder that holds the images.")
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [n for n in sorted(folders) if not STRAY.fullmatch(n) and Path(parent, n).resolve() not in visited]
        prefix = Path(parent).relative_to(folder)
        files += [(prefix / name).as_posix() for name in names if not STRAY.fullmatch(name)]
    images = sorted(filter(IMAGE_SUFFIXES.search, files))
    require(images, f"No images in {folder}. JPEG, PNG, WebP, BMP, GIF, TIFF, PPM, AVIF and JPEG 2000 are read.")
    others = sorted(set(files) - set(images))
    return images, [
        f"Left out {len(others)} files that are not in a known image format, such as {others[0]}."
    ] if others else []


def _raise(error: OSError) -> None:
    raise error


def _located(entries: list[Entry], folder: Path) -> list[Entry]:
    """The entries with their paths as the file system spells them: macOS decomposes accents."""
    found: dict[str, Entry] = {}
    for entry in entries:
        spellings = (entry.path, unicodedata.normalize("NFC", entry.path), unicodedata.normalize("NFD", entry.path))
        path = next((Path(spelling).as_posix() for spelling in spellings if (folder / spelling).is_file()), None)
        if path is None:
            raise InputError(f"{entry.place}: no file {folder / entry.path}. Give paths from the table's own folder.")
        require(path not in found, f"{entry.place}: {path} is listed twice. Delete one of the rows.")
        found[path] = Entry(path, entry.label, entry.place)
    return list(found.values())


def _occurring(labels: list[str], root: Path) -> list[str]:
    require(
        not all(NUMBER.fullmatch(label) or WORDNET_ID.fullmatch(label) for label in labels),
        f"The labels in {root} are codes such as {labels[0]}, and CLIP needs words. Name the classes in "
        "--data.classnames, or for ImageNet's use --data=ImageNet --data.subset=true.",
    )
    spellings = {comparable(label): label for label in reversed(labels)}
    return [spellings[name] for name in sorted(spellings)]


def _class_numbers(entries: list[Entry], classnames: list[str]) -> np.ndarray:
    """A label is a class's name or, if no class is called that, its number."""
    numbers = {comparable(name): number for number, name in enumerate(classnames)}
    uses = Counter(map(comparable, classnames))

    def number_of(entry: Entry) -> int:
        name = comparable(entry.label)
        require(uses[name] < 2, f"{entry.place}: several classes are called {entry.label!r}. Label by number, from 0.")
        if name in numbers:
            return numbers[name]
        if (number := NUMBER.fullmatch(name)) and int(number[1]) < len(classnames):
            return int(number[1])
        remedy = f"Use a name in --data.classnames, or a number from 0 to {len(classnames) - 1}."
        raise InputError(f"{entry.place}: unknown class {entry.label!r}.{suggestion(name, classnames)} {remedy}")

    return np.array([number_of(entry) for entry in entries])
