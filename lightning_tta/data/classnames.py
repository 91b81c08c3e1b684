"""Class names, as users give them."""

import unicodedata
from pathlib import Path

from lightning_tta.errors import require
from lightning_tta.files import read_json, read_text


def readable(classname: str) -> str:
    return classname.replace("_", " ")


def comparable(classname: str) -> str:
    """The name without the differences that typing, CLIP's tokenizer or a file system make."""
    return " ".join(unicodedata.normalize("NFKC", readable(classname)).casefold().split()).removesuffix(".")


def read_classnames(given: list[str] | str | Path) -> list[str]:
    """From a list, a .json file of a list, or a text file with one name a line. Names may repeat."""
    names = given
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        require(path.is_file(), f"{path} is not a file. Give a file with a class name a line, or a list: [cat,dog].")
        is_json = path.suffix.lower() == ".json"
        names = read_json(path) if is_json else [line for line in read_text(path).splitlines() if line.strip()]
    require(
        isinstance(names, list | tuple) and len(names) > 1 and all(isinstance(n, str) and n.strip() for n in names),
        f"Give at least two class names, as text and none of them empty, not {names!s:.80}.",
    )
    return [name.strip() for name in names]  # type: ignore[union-attr]
