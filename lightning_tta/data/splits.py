"""Benchmarks whose samples are listed in a file: CoOp's splits (Zhou et al.), and FGVCAircraft's own."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from platformdirs import user_cache_path

from lightning_tta.data.download import Remote, fetch
from lightning_tta.data.layouts import contents, is_home, plain
from lightning_tta.data.standard import Found, StandardBenchmark, some
from lightning_tta.errors import InputError, require
from lightning_tta.files import read_json, read_text

PINNED = (
    "https://raw.githubusercontent.com/mariodoebler/test-time-adaptation/"
    "8b2ed63255d906b6b0afaefc6ae630b9ec4bdaa1/classification/datasets"
)
PARTS = ("train", "val", "test")


def cached(remote: Remote) -> Path:
    """A list of samples, kept in the user's cache since the data root may be read-only."""
    return fetch(remote, user_cache_path("lightning_tta") / "splits" / remote.name)


@dataclass(frozen=True)
class SplitFile(Remote):
    coop_name: str

    def is_called(self, name: str) -> bool:
        return plain(name) in (plain(self.name), plain(self.coop_name))

    def has_content(self, content: dict[str, list]) -> bool:
        """Whether this is the split, however it was saved: CoOp's own way of saving it gives the checksum."""
        saved = json.dumps({part: content.get(part) for part in PARTS}, indent=4).encode()
        return self.matches(len(saved), [saved])


def split_file(coop_name: str, pinned_name: str, checksum: str) -> SplitFile:
    return SplitFile(f"{PINNED}/other_lists/split_zhou_{pinned_name}.json", checksum, f"split_zhou_{coop_name}.json")


@dataclass(frozen=True)
class Split:
    classnames: list[str]
    labels: dict[str, int]
    differences: list[str]


def present(split: Split, folder: Path) -> Found:
    parents = {path.rpartition("/")[0] for path in split.labels}
    held = {f"{parent}/{name}".lstrip("/") for parent in parents for name in contents(folder / parent).files}
    missing = [path for path in split.labels if path not in held]
    lack = [f"{len(missing):,} of {len(split.labels):,} images are missing ({some(missing)})"] if missing else []
    labels = {path: label for path, label in split.labels.items() if path in held}
    return Found(folder, split.classnames, labels, split.differences + lack)


class CoOpBenchmark(StandardBenchmark):
    split_file: ClassVar[SplitFile]

    def scan(self, folder: Path) -> Found:
        # A root that nothing marks as the benchmark's is not worth fetching the split for.
        marked = folder != self.root or is_home(folder, self.name) or self._root_holds_images() or self._own_file()
        return present(self._split, folder) if marked else Found(folder)

    def _root_holds_images(self) -> bool:
        return self.root.name in self.image_places()

    def _own_file(self) -> Path | None:
        below_root = (
            parent
            for folder in self.image_folders()
            for parent in (folder, *folder.parents[:2])
            if self.root in parent.parents
        )
        above = [self.root.parent] if self._root_holds_images() else []
        folders = dict.fromkeys([*below_root, self.root, self.root / "data_splits", *above])
        files = (
            folder / name for folder in folders for name in contents(folder).files if self.split_file.is_called(name)
        )
        return next(files, None)

    @cached_property
    def _split(self) -> Split:
        path = self._own_file() or cached(self.split_file)
        content = read_json(path)
        remedy = "Move it away, and the standard one is fetched."
        try:
            standard = self.split_file.is_in(path) or self.split_file.has_content(content)
            names = sorted({(label, name) for part in PARTS for _, label, name in content.get(part, [])})
            labels = {image: label for image, label, _ in content[self.split]}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a CoOp split file with a {self.split} part. {remedy}") from error
        require(
            standard or self.subset,
            f"{path} is not CoOp's split of {self.name}; CoOp's code draws another when the file is missing. {remedy} "
            "Or add --data.subset=true to use it.",
        )
        require(
            all(label == rank and (type(label), type(name)) == (int, str) for rank, (label, name) in enumerate(names)),
            f"{path} does not give one name to each label from 0 up. {remedy}",
        )
        require(all(isinstance(image, str) for image in labels), f"{path} has a path that is not text. {remedy}")
        return Split([name for _, name in names], labels, [] if standard else [f"{path.name} is not CoOp's split"])


class AircraftBenchmark(StandardBenchmark):
    size: ClassVar[int]

    def scan(self, folder: Path) -> Found:
        if not any(Path(name).stem.isdecimal() for name in contents(folder).images):
            return Found(folder)
        lists = (place / f"images_variant_{self.split}.txt" for place in (folder.parent, folder))
        path = next((path for path in lists if path.is_file()), None)
        if path is None:
            require(
                not any(is_home(place, self.name) for place in (folder, *folder.parents[:2])),
                f"{folder.parent} lacks images_variant_{self.split}.txt. Copy it from {self.name}'s archive.",
            )
            return Found(folder)
        return present(self._read(path), folder)

    def _read(self, path: Path) -> Split:
        classnames = read_text(Path(__file__).with_name("aircraft.txt")).splitlines()
        rows = [words for line in read_text(path).splitlines() if (words := line.split())]
        variants = {f"{image}.jpg": " ".join(variant) for image, *variant in rows}
        counts = Counter(variants.values())
        unknown = [repr(variant) for variant in counts if variant not in classnames]
        require(not unknown, f"{path} has unknown variants ({some(unknown)}). Copy it from {self.name}'s archive.")
        whole = len(variants) == self.size and len(counts) == len(classnames)
        listed = f"{path.name} lists {len(variants):,} images of {len(counts)} classes"
        differences = [] if whole else [f"{listed}, not {self.size:,} of {len(classnames)}"]
        return Split(classnames, {image: classnames.index(name) for image, name in variants.items()}, differences)
