"""Attribute banks: for each class, one sentence on each of a list of shared attributes."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_tta.data.classnames import comparable
from lightning_tta.data.names import IMAGENET_FAMILY
from lightning_tta.errors import InputError, require
from lightning_tta.files import read_json, write_text

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("banks")


@dataclass(frozen=True)
class Bank:
    classnames: list[str]  # in label order, since names can repeat
    descriptions: list[list[str]]
    attributes: list[str]  # empty where the sentences follow no shared attributes
    source: str = ""

    def write(self, path: Path) -> None:
        classes = [{"name": n, "descriptions": d} for n, d in zip(self.classnames, self.descriptions, strict=True)]
        content = {"format_version": FORMAT_VERSION, "source": self.source, "attributes": self.attributes}
        write_text(path, json.dumps({**content, "classes": classes}, indent=1, ensure_ascii=False) + "\n")


def shipped_bank(benchmark: str | None) -> Path | None:
    path = SHIPPED / f"{'ImageNet' if benchmark in IMAGENET_FAMILY else benchmark}.json"
    return path if path.is_file() else None


def read_bank(path: Path) -> Bank:
    """Read our format, or an object from class names to sentences, bare or under `descriptions`."""
    content = read_json(path)
    version = content.get("format_version", FORMAT_VERSION) if isinstance(content, dict) else FORMAT_VERSION
    require(version == FORMAT_VERSION, f"{path} has format version {version}. Upgrade lightning_tta to read it.")
    try:
        bank = _parsed(content)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a bank. Map each class name to a list of sentences.") from error
    for name, sentences in zip(bank.classnames, bank.descriptions, strict=True):
        require(
            isinstance(sentences, list) and sentences and all(isinstance(s, str) and s.strip() for s in sentences),
            f"{path}: give the class {name!r} a list of sentences, none of them empty.",
        )
        require(
            not bank.attributes or len(sentences) == len(bank.attributes),
            f"{path}: {name!r} has {len(sentences)} sentences. Give one for each of {len(bank.attributes)} attributes.",
        )
    return bank


def _parsed(content: dict[str, Any]) -> Bank:
    if "format_version" in content:
        names, descriptions = ([entry[key] for entry in content["classes"]] for key in ("name", "descriptions"))
        return Bank([name.strip() for name in names], descriptions, content["attributes"], content.get("source", ""))
    if isinstance(content.get("descriptions"), dict):
        return Bank(
            list(content["descriptions"]), list(content["descriptions"].values()), content.get("attributes", [])
        )
    # Published files have the odd empty sentence. With no attributes to line up with, it can simply go.
    kept = [[s for s in each if s.strip()] if isinstance(each, list) else each for each in content.values()]
    return Bank(list(content), kept, [])


def descriptions_for(classnames: list[str], path: Path) -> list[list[str]]:
    """The sentences that the bank at `path` has for each class, matched by name."""
    bank = read_bank(path)
    rows_by_name = defaultdict(list)
    for row, name in enumerate(bank.classnames):
        rows_by_name[comparable(name)].append(row)
    missing = [name for name in classnames if comparable(name) not in rows_by_name]
    require(not missing, f"{path} lacks {len(missing)} of the classes: {missing[:5]}. Add them, or use other prompts.")

    chosen = [-1]
    for name in classnames:
        rows = rows_by_name[comparable(name)]
        # Label order tells namesakes apart, in the whole list and in any subset of it.
        later = [row for row in rows if row > chosen[-1]] if len(rows) > 1 else rows
        require(later, f"{path} has several classes called {name!r}. List the classes in the bank's order.")
        chosen.append(later[0])
    return [bank.descriptions[row] for row in chosen[1:]]
