"""What a sweep found."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from lightning_tta.errors import require
from lightning_tta.evaluation.folder import write_csv
from lightning_tta.files import write_text
from lightning_tta.sweep.distributions import is_number
from lightning_tta.sweep.file import Sweep
from lightning_tta.sweep.options import Point, describe, text_of
from lightning_tta.sweep.trials import Trial

FORMAT_VERSION = 1
JSON, CSV, PLOT = "sweep.json", "sweep.csv", "sweep.png"
SEEDS = ("seed_everything", "model.view_seed")
COLUMNS = ("accuracy", "zero_shot_accuracy", "calibration_error", "samples", "adapt_seconds")
ADVICE = (
    "The best figure is optimistic if these are the labels you report on. Tune with --data.split=val where it exists."
)


@dataclass(frozen=True)
class Setting:
    """One choice of the tuned options, with its means over seeds and data."""

    point: Point
    score: float
    control: float
    repeats: int


class Summary:
    def __init__(self, sweep: Sweep, trials: list[Trial]) -> None:
        self.sweep, self.trials = sweep, trials
        scored = [trial for trial in trials if sweep.metric in trial.results]
        reason = next((trial.reason for trial in trials if trial.status == "failed"), "Choose another metric.")
        require(scored, f"No trial gave {sweep.metric}. {reason}")
        names = list(trials[0].point)
        varied = [name for name in names if len({text_of(trial.point[name]) for trial in trials}) > 1] or names
        # A luckier seed or an easier benchmark is no better a setting.
        self.tuned = [name for name in varied if not _is_repeat(name)] or varied
        self.averaged = [name for name in varied if name not in self.tuned]
        self.settings = self._settings(scored)
        # A grid's setting that lacks a repeat may lack the hardest one.
        most = max(setting.repeats for setting in self.settings)
        rivals = [setting for setting in self.settings if setting.repeats == most or sweep.method == "random"]
        self.best = (max if sweep.goal == "maximize" else min)(rivals, key=lambda setting: setting.score)
        self.ties = sum(abs(setting.score - self.best.score) < 1e-9 for setting in rivals) - 1
        self.labels = list(dict.fromkeys(labels for trial in scored for labels in trial.labels))
        self.notes = list(dict.fromkeys(note for trial in scored for note in trial.results["notes"]))
        first = scored[0].results
        ran = ({trial.results[name] for trial in scored} for name in ("method", "backbone", "benchmark"))
        self.title = "{} with {} on {}".format(*(", ".join(sorted(each)) for each in ran))
        self.title += f", {first['samples']:,} samples" * all(t.results["samples"] == first["samples"] for t in scored)

    def _settings(self, scored: list[Trial]) -> list[Setting]:
        groups: dict[str, list[Trial]] = {}
        for trial in scored:
            groups.setdefault(describe({name: trial.point[name] for name in self.tuned}), []).append(trial)
        return [
            Setting(
                {name: group[0].point[name] for name in self.tuned},
                fmean(trial.results[self.sweep.metric] for trial in group),
                fmean(trial.results["zero_shot_accuracy"] for trial in group),
                len(group),
            )
            for group in groups.values()
        ]

    def text(self) -> str:
        metric, best = self.sweep.metric, self.best
        width = max(len(describe(setting.point)) for setting in self.settings)
        lines = [self.title, f"  {'':{width}}  {metric}  zero-shot control"]
        lines += [
            f"  {describe(s.point):{width}}  {s.score:{len(metric)}.2f}  {s.control:17.2f}" for s in self.settings
        ]
        lines += [f"Each is a mean over {', '.join(self.averaged)}."] if self.averaged else []
        lines += [f"{t.status.capitalize()} {describe(t.point)}: {t.reason}" for t in self.trials if t.reason]
        ties = f", tied with {self.ties} more" if self.ties else ""
        lines.append(f"Best: {describe(best.point)} ({metric} {best.score:.2f}{ties})")
        lines.append(f"Tuned on the labels of {' and '.join(self.labels)}.")
        lines += [] if all(labels.endswith(" val split") for labels in self.labels) else [ADVICE]
        return "\n".join(lines)

    def write(self, output: Path) -> None:
        metric, rows = self.sweep.metric, [self._row(trial, output) for trial in self.trials]
        content = {
            "format_version": FORMAT_VERSION,
            "title": self.title,
            "metric": metric,
            "goal": self.sweep.goal,
            "tuned_on": self.labels,
            "notes": self.notes,
            "averaged_over": self.averaged,
            "best": {"point": self.best.point, metric: self.best.score, "ties": self.ties},
            "trials": [{"point": trial.point, **row} for trial, row in zip(self.trials, rows, strict=True)],
        }
        write_text(output / JSON, json.dumps(content, indent=2, default=str) + "\n")
        cells = [
            {name: value if is_number(value) else text_of(value) for name, value in trial.point.items()} | row
            for trial, row in zip(self.trials, rows, strict=True)
        ]
        write_csv(output / CSV, {name: [row[name] for row in cells] for name in cells[0]})

    def _row(self, trial: Trial, output: Path) -> dict[str, Any]:
        return {
            **{name: trial.results.get(name) for name in (self.sweep.metric, *COLUMNS)},
            "best": bool(trial.results) and all(trial.point[name] == self.best.point[name] for name in self.tuned),
            "status": trial.status,
            "reason": trial.reason,
            "tuned_on": " and ".join(trial.labels),
            "folder": trial.folder and trial.folder.relative_to(output).as_posix(),
        }


def _is_repeat(name: str) -> bool:
    return name.replace(".init_args.", ".") in SEEDS or name.partition(".")[0] == "data"
