"""The papers' own figures, by paper and table: the tables disagree, even on zero-shot CLIP."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning_tta.data.names import CORRUPTIONS, CROSS_DATASET, IMAGENET_SHIFTS
from lightning_tta.errors import require, suggestion
from lightning_tta.files import read_json

# The sets of benchmarks that the papers average.
SUITES = {
    "cross_dataset": frozenset(CROSS_DATASET),
    "imagenet_shifts": frozenset(IMAGENET_SHIFTS),
    "imagenet_and_shifts": frozenset({"ImageNet", *IMAGENET_SHIFTS}),
    "corruptions": frozenset(f"ImageNetC {name} 5" for name in CORRUPTIONS),
}
ROUNDING = 0.0101  # how far a printed mean can lie from the mean of printed figures


@dataclass(frozen=True)
class Figure:
    accuracy: float
    notes: tuple[str, ...] = ()


class PublishedTable:
    def __init__(self, key: str) -> None:
        known = tables()
        require(key in known, f"Unknown published table {key!r}.{suggestion(key, known)} Use {', '.join(known)}.")
        self.key, self._rows = key, known[key]

    def figure(self, backbone: str, method: str, benchmarks: list[str]) -> Figure | None:
        """On one benchmark, or the mean over several: as printed where it is, and otherwise from the figures."""
        row = self._row(backbone, method)
        computed = fmean(row[name] for name in benchmarks) if row.keys() >= set(benchmarks) else None
        suite = next((name for name, members in SUITES.items() if sorted(members) == sorted(benchmarks)), None)
        if suite not in row:
            return None if computed is None else Figure(computed)
        if computed is not None and abs(computed - row[suite]) > ROUNDING:
            return Figure(row[suite], (f"The paper prints this mean, but its figures average {computed:.2f}.",))
        return Figure(row[suite])

    def cost(self, backbone: str, method: str) -> str | None:
        """An efficiency table's time and memory, in its own units."""
        return self._row(backbone, method).get("cost")

    def _row(self, backbone: str, method: str) -> dict[str, Any]:
        return self._rows.get(backbone, {}).get(method, {})


@cache
def tables() -> dict[str, dict[str, dict[str, dict[str, Any]]]]:
    """Table → backbone → method → benchmark or suite → accuracy"""
    return read_json(Path(__file__).with_name("published.json"))["tables"]


def benchmark_key(title: str, options: dict[str, Any]) -> str:
    """What the published tables call a run's benchmark."""
    return " ".join([title, *(str(options[name]) for name in ("corruption", "severity") if name in options)])
