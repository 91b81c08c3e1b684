"""The ImageNet family: a folder for each class, or the validation set's loose files with their labels."""

import csv
import hashlib
import io
import re
import tarfile
from collections import Counter
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar

from open_clip import IMAGENET_CLASSNAMES

from lightning_tta.data.download import Remote
from lightning_tta.data.layouts import contents
from lightning_tta.data.splits import PINNED, cached
from lightning_tta.data.standard import Found, StandardBenchmark, some
from lightning_tta.errors import InputError, require
from lightning_tta.files import read_text

WNID, NUMBER = r"n\d{8}", r"\d+"
VALIDATION_IMAGE = re.compile(r"ILSVRC2012_val_\d{8}")
VALIDATION_LIST = Remote(
    f"{PINNED}/imagenet_list/imagenet_val_ids_50k.txt",
    "sha256:5896a18050258f157d075e28493e740f844e9da35a06a06cb8a74bdc86106363",
)
VALIDATION_DIGEST = "b59d73ccea4b381290781c76602b8d08e8d02b91ea78baf36564d0cf46422fd0"
DEVKIT = "ILSVRC2012_devkit_t12"
DEVKIT_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")


@cache
def classes(variant: str = "") -> dict[str, str]:
    """OpenAI's class names by WordNet id, in label order: all 1000, or those of the variant "A" or "R"."""
    lines = read_text(Path(__file__).with_name("imagenet.txt")).splitlines()
    rows = zip(map(str.split, lines), IMAGENET_CLASSNAMES, strict=True)
    return {wnid: name for (wnid, *variants), name in rows if not variant or variant in variants}


class ClassFolders(StandardBenchmark):
    splits = ("test",)
    size: ClassVar[int]
    variant: ClassVar[str] = ""
    numbered: ClassVar[bool] = False  # whether the official folders are named by label, and not by WordNet id
    balanced: ClassVar[bool] = False
    lookalike: ClassVar[str | None] = None  # matches the folders of other sets with the same classes and counts

    def scan(self, folder: Path) -> Found:
        names = classes(self.variant)
        official = [str(label) for label in range(len(names))] if self.numbered else list(names)
        label_of = {name: label for each in (names, official) for label, name in enumerate(each)}
        images = self.images_in(folder)
        if not any(class_folder in label_of for class_folder, _ in images):
            return Found(folder)
        foreign = sorted({class_folder for class_folder, _ in images} - label_of.keys())
        require(not foreign, f"{folder} has classes that {self.name} lacks ({some(foreign)}). Check --data.root.")

        rows = sorted((label_of[class_folder], name, file) for (class_folder, name), file in images.items())
        labels = {f"{official[label]}/{name}": label for label, name, _ in rows}
        files = {path: file for label, name, file in rows if (path := f"{official[label]}/{name}") != file}
        named = self.lookalike and re.search(self.lookalike, folder.resolve().as_posix())
        other = [f"by its name it is another set ({named[1]})"] if named else []
        return Found(folder, list(names.values()), labels, other + self.differences(labels, official), files)

    def images_in(self, folder: Path) -> dict[tuple[str, str], str]:
        """Each image's place in the folder, by its class and its name."""
        pattern = f"{WNID}|{NUMBER}" if self.numbered else WNID
        held = [name for name in contents(folder).folders if re.fullmatch(pattern, name)]
        return {(each, name): f"{each}/{name}" for each in held for name in contents(folder / each).images}

    def differences(self, labels: dict[str, int], class_folders: list[str]) -> list[str]:
        by_label = Counter(labels.values())
        counts = {name: by_label[label] for label, name in enumerate(class_folders)}
        each = self.size // len(counts)
        empty = [name for name, count in counts.items() if not count]
        uneven = [f"{name} has {count}" for name, count in counts.items() if self.balanced and count not in (0, each)]
        checks = {
            f"it has {len(labels):,} images, not {self.size:,}": len(labels) != self.size,
            f"{len(empty)} of {len(counts)} classes have none ({some(empty)})": empty,
            f"{len(uneven)} of the classes do not have {each} ({some(uneven)})": uneven and not empty,
        }
        return [difference for difference, holds in checks.items() if holds]


class ValidationImages(ClassFolders):
    """ILSVRC-2012's validation images, or copies that keep their names. So each one's class can be checked."""

    size, balanced = 50_000, True

    def images_in(self, folder: Path) -> dict[tuple[str, str], str]:
        loose = {name: match[0] for name in contents(folder).images if (match := VALIDATION_IMAGE.match(name))}
        wnids = _validation_wnids(folder) if loose else {}
        labelled = {(wnids[image], name): name for name, image in loose.items() if image in wnids}
        return labelled | super().images_in(folder)

    def differences(self, labels: dict[str, int], class_folders: list[str]) -> list[str]:
        if differences := super().differences(labels, class_folders):
            return differences
        wrong = "its files are not ILSVRC2012_val_00000001 and so on, each in its official class"
        return [] if validation_digest(list(labels)) == VALIDATION_DIGEST else [wrong]


def validation_digest(paths: list[str]) -> str:
    """Of the sorted paths, without whatever follows an image's number."""
    length = len("n01440764/ILSVRC2012_val_00000293")
    return hashlib.sha256("\n".join(path[:length] for path in paths).encode(errors="replace")).hexdigest()


def _validation_wnids(folder: Path) -> dict[str, str]:
    """Each validation image's class, from the labels that came with the folder, or else from the pinned list."""
    readers = {"LOC_val_solution.csv": _kaggle_wnids, VALIDATION_LIST.name: _listed_wnids}
    if find_spec("scipy"):
        readers |= {DEVKIT: _devkit_wnids, f"{DEVKIT}.tar.gz": _devkit_wnids}
    for place in (folder, *folder.parents[:4]):  # Kaggle's file is four levels up
        for name, read in readers.items():
            if (path := place / name).exists():
                try:
                    return read(path)
                except Exception as error:  # a damaged archive or MATLAB file can fail in any way
                    remedy = "Move it away, and the labels are fetched."
                    raise InputError(f"Cannot read ImageNet's labels from {path} ({error!r}). {remedy}") from error
    return _listed_wnids(cached(VALIDATION_LIST))


def _listed_wnids(path: Path) -> dict[str, str]:
    return {Path(name).stem: wnid for wnid, name in (line.split("/") for line in read_text(path).split())}


def _kaggle_wnids(path: Path) -> dict[str, str]:
    rows = csv.DictReader(read_text(path).splitlines())
    return {row["ImageId"]: row["PredictionString"].split()[0] for row in rows if row["ImageId"]}


def _devkit_wnids(path: Path) -> dict[str, str]:
    """The devkit numbers the classes in its own order, which is not that of the labels."""
    from scipy.io import loadmat

    if path.is_dir():
        meta, truth = ((path / name).read_bytes() for name in DEVKIT_FILES)
    else:
        with tarfile.open(path) as tar:
            meta, truth = (tar.extractfile(f"{DEVKIT}/{name}").read() for name in DEVKIT_FILES)  # type: ignore[union-attr]
    synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
    wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return {f"ILSVRC2012_val_{row:08}": wnids[int(number)] for row, number in enumerate(truth.split(), start=1)}
