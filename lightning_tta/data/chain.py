"""Several benchmarks in one stream."""

from collections import Counter
from inspect import isabstract, signature
from pydoc import locate
from typing import Any

import numpy as np

from lightning_tta.data.base import Benchmark, Listing, Task
from lightning_tta.data.classnames import comparable
from lightning_tta.data.names import GROUPS
from lightning_tta.errors import InputError, require


class Chain(Benchmark):
    """Benchmarks or corruptions, one after another. Its root and stream options apply to each of them."""

    def __init__(
        self, parts: list[str | dict[str, Any]], root: str | None = None, reset: bool = False, **kwargs: Any
    ) -> None:
        """
        Args:
            parts: Each is a --data name, a group (cross_dataset, imagenet_shifts, corruptions), or a class_path with
                init_args.
            root: The folder that holds the benchmarks.
            reset: Whether the method forgets all that it learned when a part ends.
        """
        super().__init__(**kwargs)
        require(parts, "Give --data.parts at least one benchmark.")
        common = {name: value for name, value in self.hparams.items() if name not in ("parts", "reset", "root")}
        specs = [member for part in parts for member in (GROUPS.get(part, [part]) if isinstance(part, str) else [part])]
        self._parts = [_instantiated(spec, root, common) for spec in specs]
        self.reset = reset

    @property
    def parts(self) -> list[Benchmark]:
        return self._parts

    def prepare_data(self) -> None:
        for part in self.parts:
            part.prepare_data()

    def list_samples(self) -> Listing:
        listings = [part.listing for part in self.parts]
        tasks = [listing.task for listing in listings]
        joint: dict[tuple[str, int], tuple[int, int, int]] = {}  # a name and which of its namesakes → number, origin
        labels = []
        for part, listing in enumerate(listings):
            numbers, seen = [], Counter[str]()
            for row, name in enumerate(map(comparable, listing.task.classnames)):
                seen[name] += 1
                numbers.append(joint.setdefault((name, seen[name]), (len(joint), part, row))[0])
            labels.append(np.array(numbers)[listing.labels])

        origins = [(tasks[part], row) for _, part, row in joint.values()]
        notes = list(dict.fromkeys(note for listing in listings for note in listing.notes))
        if any(len(task.classnames) != len(joint) for task in tasks):
            notes.append(f"The parts differ in their classes, so each sample is classified among all {len(joint)}.")
        if len({task.benchmark for task in tasks}) > 1:
            notes.append(f"Unset options take the published values for the first part, {self.parts[0].title}.")
        views = min((task.stored_views for task in tasks if task.stored_views), default=None)
        task = Task([origin.classnames[row] for origin, row in origins], tasks[0].benchmark, views, origins)
        return Listing(
            task, [path for listing in listings for path in listing.paths], np.concatenate(labels), notes=notes
        )

    @property
    def title(self) -> str:
        return "Chain"

    def stream(self, views: int, seed: int) -> np.ndarray:
        starts = self.part_starts()
        return np.concatenate(
            [start + part.stream(views, seed) for start, part in zip(starts, self.parts, strict=True)]
        )


def _instantiated(spec: str | dict[str, Any], root: str | None, common: dict[str, Any]) -> Benchmark:
    spec = {"class_path": spec} if isinstance(spec, str) else spec
    require(set(spec) <= {"class_path", "init_args"}, f"Give a part as class_path and init_args, not {spec}.")
    name = str(spec.get("class_path"))
    kind = locate(name if "." in name else f"lightning_tta.{name}")
    if not (isinstance(kind, type) and issubclass(kind, Benchmark)) or isabstract(kind) or kind is Chain:
        raise InputError(f"Unknown part {name!r}. Use a --data name or one of {', '.join(GROUPS)}.")
    takes_root = any(
        "root" in signature(vars(base)["__init__"]).parameters for base in kind.__mro__ if "__init__" in vars(base)
    )
    try:
        return kind(**common | ({"root": root} if root and takes_root else {}) | spec.get("init_args", {}))
    except TypeError as error:
        raise InputError(f"The part {name}: {error}. Check its init_args.") from error
