"""Where people keep each benchmark's images: CoOp's, TPT's and torchvision's layouts, and the official archives'."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
SHELF = "few-shot-datasets"  # TTA-VLM keeps ten of the benchmarks one level down
V2 = "imagenetv2-matched-frequency-format-val"


@dataclass(frozen=True)
class Layout:
    homes: tuple[str, ...]  # names of the benchmark's own folder, besides the benchmark's name; CoOp's is first
    images: tuple[str, ...]  # where the images can be within it


def _layout(homes: str, images: str) -> Layout:
    return Layout(tuple(homes.split()), tuple(images.split()))


LAYOUTS = {
    "ImageNet": _layout(
        "imagenet imagenet2012 imagenet-1k ILSVRC2012 ILSVRC imagenet-object-localization-challenge",
        "images/val val validation ILSVRC2012_img_val ILSVRC/Data/CLS-LOC/val Data/CLS-LOC/val .",
    ),
    "ImageNetV2": _layout(f"imagenetv2 {V2} imagenetv2-matched-frequency", f"{V2} images ."),
    "ImageNetA": _layout("imagenet-adversarial", "imagenet-a images ."),
    "ImageNetR": _layout("imagenet-rendition", "imagenet-r images ."),
    "ImageNetSketch": _layout("imagenet-sketch sketch", "images sketch imagenet-sketch/sketch ."),
    "ImageNetC": _layout("imagenet-c", "{corruption}/{severity} {group}/{corruption}/{severity}"),
    "Caltech101": _layout("caltech-101", "101_ObjectCategories caltech-101/101_ObjectCategories images ."),
    "OxfordPets": _layout("oxford_pets oxford-iiit-pet pets", "images ."),
    "StanfordCars": _layout("stanford_cars cars", ". cars_test cars_train"),  # Kaggle's folders are doubled
    "Flowers102": _layout("oxford_flowers flower102 oxford_flowers102 102flowers flowers", "jpg ."),
    "Food101": _layout("food-101", "images food-101/images ."),
    "FGVCAircraft": _layout(
        "fgvc_aircraft fgvc-aircraft-2013b aircraft", "images data/images fgvc-aircraft-2013b/data/images ."
    ),
    "SUN397": _layout("sun397", "SUN397 images ."),
    "DTD": _layout("dtd", "images dtd/images ."),
    "EuroSAT": _layout("eurosat EuroSAT_RGB", "2750 EuroSAT_RGB images ."),
    "UCF101": _layout("ucf101", "UCF-101-midframes images ."),
}


def plain(name: str) -> str:
    """ImageNet-A, imagenet_a and ImageNetA are one name."""
    return re.sub(r"[-_ ]", "", name.lower())


def is_home(folder: Path, benchmark: str) -> bool:
    return plain(folder.name) in map(plain, (benchmark, *LAYOUTS[benchmark].homes))


def homes_in(root: Path, benchmark: str) -> list[Path]:
    children = (shelf / name for shelf in (root, root / SHELF) for name in contents(shelf).folders)
    return [child for child in children if is_home(child, benchmark)]


@dataclass(frozen=True)
class Contents:
    """A folder's entries by name, sorted, without the hidden ones."""

    folders: list[str]
    files: list[str]

    @property
    def images(self) -> list[str]:
        return [name for name in self.files if name.lower().endswith(IMAGE_SUFFIXES)]


def contents(folder: Path) -> Contents:
    # One call a folder: asking after each file takes minutes on a network disk.
    if not folder.is_dir():
        return Contents([], [])
    with os.scandir(folder) as listed:
        entries = [entry for entry in listed if not entry.name.startswith(".")]
    return Contents(sorted(e.name for e in entries if e.is_dir()), sorted(e.name for e in entries if e.is_file()))
