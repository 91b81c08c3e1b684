"""What the online baselines share: their published prompts, views and per-benchmark settings."""

import math
from dataclasses import replace
from typing import Any, ClassVar

from lightning_tta.data.base import Task
from lightning_tta.data.names import IMAGENET_SHIFTS
from lightning_tta.errors import require
from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import require_poolable
from lightning_tta.prompts import Prompts, find_prompts, for_each_origin, templates

MAX_CAPACITY = 256


class OnlineBaseline(Method):
    """Unless a subclass says otherwise, it has TDA's protocol, which most later work follows."""

    # A benchmark that is not in `table` takes ImageNet's row.
    columns: ClassVar[tuple[str, ...]] = ()
    table: ClassVar[dict[str, tuple[float, ...]]] = {"ImageNet": ()}
    own_templates: ClassVar[dict[str, list[str]]] = {}  # where they are not those of `prompts=dataset`

    def published(self, benchmark: str | None) -> dict[str, Any]:
        row = self.table.get(benchmark or "", self.table["ImageNet"])
        protocol = {"prompts": "dataset", "views": 64 if benchmark in IMAGENET_SHIFTS else 1}
        return protocol | dict(zip(self.columns, row, strict=True))

    def check(self) -> None:
        require_poolable(self.settings.views)

    def require_range(self, *names: str, low: float = 0, high: float = math.inf) -> None:
        for name in names:
            value, span = self.hparams[name], f"from {low} to {high}" if high < math.inf else f"{low} or more"
            require(value is None or low <= value <= high, f"{name} must be {span}, not {value}.")

    def choose_prompts(self, task: Task) -> Prompts:
        """Also `templates`, the method's published ones, and `templates+X`, which adds the prompts X to them."""
        first, _, second = self.settings.prompts.partition("+")
        if first != "templates":
            return super().choose_prompts(task)
        if task.origins:
            return for_each_origin(task, self.choose_prompts)
        chosen = self.templates_of(task.benchmark or "")
        if not second:
            return Prompts(templates.fill(chosen, task.classnames))
        added = find_prompts(second, task)
        require(added.context is None, f"A learned context cannot join templates. Use --model.prompts={second}.")
        pairs = zip(task.classnames, added.sentences, strict=True)
        return replace(added, sentences=[self.combine(chosen, name, sentences) for name, sentences in pairs])

    def templates_of(self, benchmark: str) -> list[str]:
        return (templates.DATASET | self.own_templates).get(benchmark, templates.PHOTO)

    def combine(self, chosen: list[str], classname: str, sentences: list[str]) -> list[str]:
        return templates.fill(chosen, [classname])[0] + sentences
