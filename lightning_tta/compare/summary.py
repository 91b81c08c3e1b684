"""From finished runs to one summary for each method, backbone and column."""

from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

import numpy as np

from lightning_tta.compare.gain import Gain, Pairs, paired_gain
from lightning_tta.compare.plan import Caveat, Cell, Plan
from lightning_tta.compare.published import SUITES, Figure, PublishedTable
from lightning_tta.compare.running import Outcome
from lightning_tta.report.runs import read_run

MEASURES = (
    "accuracy",
    "zero_shot_accuracy",
    "pooled_accuracy",
    "calibration_error",
    "zero_shot_calibration_error",
    "seconds",
    "encode_seconds",
    "adapt_seconds",
    "adapt_ms_per_sample",
    "peak_memory_mb",
    "peak_gpu_memory_mb",
)
SUITE_TITLES = {"cross_dataset": "Cross-dataset", "imagenet_shifts": "Shifts", "corruptions": "Corruptions"}
UNVARIED = "Every seed gave the same predictions, so the deviation says nothing about other orders or views."


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # the sample standard deviation over repeats, if there are several


@dataclass(frozen=True)
class Summary:
    backbone: str
    method: str
    column: str
    is_mean: bool  # over several benchmarks
    notes: tuple[str, ...]
    repeats: int = 0  # 0 if a run that it needs has failed
    samples: int = 0
    measures: dict[str, Spread] = field(default_factory=dict)
    gain: Gain | None = None
    published: dict[str, Figure] = field(default_factory=dict)  # by table
    published_costs: dict[str, str] = field(default_factory=dict)
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Repeat:
    results: dict[str, Any]
    pairs: Pairs
    predictions: np.ndarray  # in the order of their indices
    is_control: bool


def summarise(
    plan: Plan,
    outcomes: dict[Cell, Outcome],
    keys: dict[str, str],
    published: list[PublishedTable],
    caveats: list[Caveat],
) -> list[Summary]:
    """Row by row. `keys` holds what the published tables call each benchmark."""
    summaries = []
    for backbone in plan.backbones:
        for method in plan.methods:
            cells = {name: [Cell(name, backbone, method, seed) for seed in plan.seeds] for name in plan.benchmarks}
            cells = {name: repeats for name, repeats in cells.items() if repeats[0] in outcomes}
            runs = {
                cell: _read(outcomes[cell]) for repeats in cells.values() for cell in repeats if outcomes[cell].folder
            }
            for column, members in columns(keys).items():
                if cells.keys() >= set(members):
                    names = [keys[name] for name in members]
                    figures = {table.key: table.figure(backbone, method, names) for table in published}
                    costs = {table.key: table.cost(backbone, method) for table in published if names == ["ImageNet"]}
                    applying = [
                        caveat.text
                        for caveat in caveats
                        if any(caveat.covers(method, each, backbone) for each in (*members, *names))
                    ]
                    summaries.append(
                        Summary(
                            backbone,
                            method,
                            column,
                            is_mean=len(members) > 1,
                            published={key: figure for key, figure in figures.items() if figure},
                            published_costs={key: cost for key, cost in costs.items() if cost},
                            caveats=tuple(applying),
                            **_measured(plan, [cells[name] for name in members], outcomes, runs),
                        )
                    )
    return summaries


def columns(keys: dict[str, str]) -> dict[str, list[str]]:
    """Each column's benchmarks: one each, then the papers' suites that are whole, then all."""
    means = {}
    for suite, title in SUITE_TITLES.items():
        members = [name for name, key in keys.items() if key in SUITES[suite]]
        if sorted(keys[name] for name in members) == sorted(SUITES[suite]) and len(members) < len(keys):
            means[f"{title} mean"] = members
    means |= {"Mean": list(keys)} if len(keys) > 1 else {}
    return {name: [name] for name in keys} | {f"{name} *" if name in keys else name: means[name] for name in means}


def _read(outcome: Outcome) -> _Repeat:
    assert outcome.folder
    results, table = read_run(outcome.folder)
    right, control_right = (table[name] == table["label"] for name in ("prediction", "zero_shot_prediction"))
    pairs = Pairs(results["benchmark"], table["index"], right.astype(np.int8) - control_right)
    results["seconds"] = results["encode_seconds"] + results["adapt_seconds"]
    results["adapt_ms_per_sample"] = 1000 * results["adapt_seconds"] / results["samples"]
    is_control = results["method"] == "ZeroShot" and results["settings"]["views"] == 1
    return _Repeat(results, pairs, table["prediction"][np.argsort(table["index"])], is_control)


def _measured(
    plan: Plan, benchmarks: list[list[Cell]], outcomes: dict[Cell, Outcome], runs: dict[Cell, _Repeat]
) -> dict[str, Any]:
    """A repeat counts only if it finished on every one of the benchmarks."""
    cells = [cell for repeats in benchmarks for cell in repeats]
    whole = [[runs[cell] for cell in repeat] for repeat in zip(*benchmarks, strict=True) if runs.keys() >= set(repeat)]
    notes = [f"Failed: {outcomes[cell].failure}" for cell in cells if cell not in runs]
    if not whole:
        return {"notes": tuple(dict.fromkeys(notes))}
    if len(whole) < len(plan.seeds):
        notes.insert(0, f"Only {len(whole)} of {len(plan.seeds)} repeats finished.")
    by_benchmark = list(zip(*whole, strict=True))
    everything = [run for repeat in whole for run in repeat]
    notes += [note for run in everything for note in run.results["notes"]]
    notes += [
        note for cell in cells for note in plan.methods[cell.method].notes + plan.benchmarks[cell.benchmark].notes
    ]
    is_control = all(run.is_control for run in everything)
    unvaried = all(np.array_equal(run.predictions, own[0].predictions) for own in by_benchmark for run in own)
    if len(whole) > 1 and unvaried and not is_control:
        notes.append(UNVARIED)

    measures = {}
    for name in MEASURES:
        if all(name in run.results for run in everything):
            over_benchmarks = max if name.startswith("peak") else fmean
            values = [over_benchmarks([run.results[name] for run in repeat]) for repeat in whole]
            measures[name] = Spread(fmean(values), stdev(values) if len(values) > 1 else None)
    return {
        "notes": tuple(dict.fromkeys(notes)),
        "repeats": len(whole),
        "samples": round(sum(run.results["samples"] for run in everything) / len(whole)),
        "measures": measures,
        "gain": None if is_control else paired_gain([[run.pairs for run in own] for own in by_benchmark]),
    }
