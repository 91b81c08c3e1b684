"""From class names and the `prompts` option to the sentences that stand for each class."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import Tensor

from lightning_tta.data.base import Task
from lightning_tta.errors import require
from lightning_tta.files import read_text
from lightning_tta.prompts import templates
from lightning_tta.prompts.bank import descriptions_for, shipped_bank
from lightning_tta.prompts.coop import read_context

DEFAULT_ATTRIBUTES = 15
GENERIC_NOTE = "These classes have no attribute bank, so generic attribute prompts stand in for one."


@dataclass(frozen=True)
class Prompts:
    sentences: list[list[str]]  # for each class
    descriptive: bool = False  # whether each sentence describes an attribute, or all are wordings of the name
    context: Tensor | None = None  # learned embeddings for the sentences' first words
    notes: list[str] = field(default_factory=list)


def find_prompts(choice: str, task: Task, attributes: int = DEFAULT_ATTRIBUTES) -> Prompts:
    """The prompts that `choice` names. A shipped bank gives its first `attributes` sentences."""
    if task.origins:
        return for_each_origin(task, lambda origin: find_prompts(choice, origin, attributes))
    names = task.classnames
    named = {
        "photo": templates.PHOTO,
        "dataset": templates.DATASET.get(task.benchmark or "", templates.PHOTO),
        "ensemble": templates.ENSEMBLE,
    }
    if choice in named:
        return Prompts(templates.fill(named[choice], names))
    if choice == "attributes":
        bank = shipped_bank(task.benchmark)
        sentences = descriptions_for(names, bank) if bank else templates.fill(templates.GENERIC_ATTRIBUTES, names)
        return Prompts([each[:attributes] for each in sentences], True, notes=[] if bank else [GENERIC_NOTE])

    path = Path(choice).expanduser()
    require(path.is_file(), f"Unknown prompts {choice!r}. Use {', '.join(named)}, attributes or the path of a file.")
    if path.suffix.lower() == ".json":
        return Prompts(descriptions_for(names, path), descriptive=True)
    if path.suffix.lower() == ".txt":
        lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
        require(lines and all("{}" in line for line in lines), f"Put {{}} for the class name in every line of {path}.")
        return Prompts(templates.fill(lines, names))
    context = read_context(path)
    return Prompts(templates.fill(["X " * len(context) + "{}."], names), context=context)


def for_each_origin(task: Task, prompts_of: Callable[[Task], Prompts]) -> Prompts:
    """In a chain, each class has the prompts that it has in the first part that holds it."""
    assert task.origins
    found = {key: prompts_of(origin) for key, origin in {id(origin): origin for origin, _ in task.origins}.items()}
    notes = list(dict.fromkeys(note for prompts in found.values() for note in prompts.notes))
    sentences = [found[id(origin)].sentences[row] for origin, row in task.origins]
    return replace(next(iter(found.values())), sentences=sentences, notes=notes)
