"""Which runs belong in one figure, and which of them are repeats of one another."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from lightning_tta.methods.base import SPEED_OPTIONS

Results = dict[str, dict[str, Any]]  # by the run's name


def by_benchmark(runs: Results) -> dict[str, Results]:
    """Runs on the same data with the same backbone, under a title."""

    def options(results: dict[str, Any]) -> dict[str, Any]:
        data = {name: value for name, value in results["data"].items() if name != "workers"}
        return data | {"classnames": results["classnames"]}

    return _grouped(runs, lambda results: f"{results['benchmark']}, {results['backbone']}", options)


def by_method(runs: Results) -> dict[str, Results]:
    """Runs that differ only in their seeds, under a label. The most accurate come first."""

    def options(results: dict[str, Any]) -> dict[str, Any]:
        settings = {k: v for k, v in results["settings"].items() if k not in (*SPEED_OPTIONS, "view_seed")}
        # The notes say whether the run began from a saved state. Their counts can depend on the seed.
        return settings | {"notes": [note for note in results["notes"] if not note.startswith("This is a subset")]}

    groups = _grouped(runs, lambda results: results["method"], options)
    return dict(sorted(groups.items(), key=lambda group: -mean_of("accuracy", group[1].values())))


def mean_of(metric: str, repeats: Iterable[dict[str, Any]]) -> float:
    values = [results[metric] for results in repeats]
    return sum(values) / len(values)


def _grouped(
    runs: Results, heading: Callable[[dict[str, Any]], str], options: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, Results]:
    """Groups that share a heading are told apart by the options in which they differ, or else by a run's name."""
    variants: dict[str, dict[str, Results]] = {}
    for name, results in runs.items():
        key = json.dumps(options(results), sort_keys=True)
        variants.setdefault(heading(results), {}).setdefault(key, {})[name] = results
    labelled = []
    for head, groups in variants.items():
        every = [json.loads(key) for key in groups]
        for own, members in zip(every, groups.values(), strict=True):
            differing = [k for k, v in own.items() if not isinstance(v, list) and any(o.get(k) != v for o in every)]
            labelled.append((" ".join([head, *(f"{name}={own[name]}" for name in differing)]), members))
    uses = Counter(label for label, _ in labelled)
    return {label if uses[label] == 1 else f"{label} ({next(iter(members))})": members for label, members in labelled}
