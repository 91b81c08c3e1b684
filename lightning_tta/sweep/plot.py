"""A sweep's figure: a heat map for a grid of two options, and otherwise a panel for each option."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lightning_tta.report.canvas import COLOURS, GREY, drawing, save, shortened
from lightning_tta.report.plots import CONTROL
from lightning_tta.sweep.distributions import is_number
from lightning_tta.sweep.options import text_of
from lightning_tta.sweep.summary import Summary

MAX_TICKS, PANELS_A_ROW = 12, 3


def draw(summary: Summary, path: Path) -> None:
    with drawing():
        is_map = len(summary.tuned) == 2 and summary.sweep.method == "grid"
        figure = heat_map(summary) if is_map else curves(summary)
        lines = [summary.title, f"Tuned on {' and '.join(summary.labels)}"]
        figure.suptitle("\n".join(shortened(line, 88) for line in lines), size=9)
        save(figure, path)


def heat_map(summary: Summary) -> Figure:
    down, across = summary.tuned
    rows, columns = _levels(summary, down), _levels(summary, across)

    def place(point: dict[str, Any]) -> tuple[int, int]:
        return rows.index(point[down]), columns.index(point[across])

    scores = np.full((len(rows), len(columns)), np.nan)
    for setting in summary.settings:
        scores[place(setting.point)] = setting.score
    figure = Figure(figsize=(6.4, 4.6), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(scores, origin="lower", aspect="auto")
    figure.colorbar(image, label=summary.sweep.metric)
    middle = np.mean(image.get_clim())
    if max(scores.shape) <= MAX_TICKS:
        for (row, column), score in np.ndenumerate(scores):
            colour = GREY if np.isnan(score) else "black" if score > middle else "white"
            label = "no result" if np.isnan(score) else f"{score:.2f}"
            axes.text(column, row, label, ha="center", va="center", color=colour, size=9 if len(columns) < 8 else 6)
    row, column = place(summary.best.point)
    x, y = column + np.array([-1, 1, 1, -1]) / 2, row + np.array([-1, -1, 1, 1]) / 2
    axes.fill(x, y, fill=False, edgecolor=COLOURS[1], linewidth=2.5, clip_on=False, zorder=3)
    _name_ticks(axes.yaxis, down, rows)
    _name_ticks(axes.xaxis, across, columns)
    return figure


def curves(summary: Summary) -> Figure:
    count, metric = len(summary.tuned), summary.sweep.metric
    rows, columns = math.ceil(count / PANELS_A_ROW), min(count, PANELS_A_ROW)
    figure = Figure(figsize=(3.4 + 3 * columns, 0.8 + 3.2 * rows), layout="constrained")
    for number, name in enumerate(summary.tuned, 1):
        axes, levels = figure.add_subplot(rows, columns, number), _levels(summary, name)
        numeric = all(map(is_number, levels))
        settings = sorted(summary.settings, key=lambda setting: levels.index(setting.point[name]))
        x = [setting.point[name] if numeric else levels.index(setting.point[name]) for setting in settings]
        joined = numeric and count == 1
        axes.plot(x, [setting.score for setting in settings], "o-" if joined else "o", color=COLOURS[0], label=metric)
        if metric == "accuracy":
            look = CONTROL if joined else {"marker": "_", "linestyle": "", "markersize": 9}
            axes.plot(x, [setting.control for setting in settings], color=GREY, label="zero-shot control", **look)
        best = x[settings.index(summary.best)], summary.best.score
        axes.plot(*best, "o", color=COLOURS[1], fillstyle="none", markersize=11, markeredgewidth=2, label="best")
        axes.set(xlabel=shortened(name, 40), ylabel=metric)
        if not numeric:
            _name_ticks(axes.xaxis, name, levels)
        elif levels[0] > 0 and levels[-1] >= 20 * levels[0]:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        elif len(levels) <= MAX_TICKS and summary.sweep.method == "grid":
            axes.set_xticks(levels, [f"{level:g}" for level in levels])
        else:
            axes.locator_params("x", integer=all(isinstance(level, int) for level in levels))
        low, high = axes.get_ylim()
        if metric.endswith("accuracy") and high - low < 1:  # or a single sample would look like a leap
            axes.set_ylim((low + high - 1) / 2, (low + high + 1) / 2)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _levels(summary: Summary, name: str) -> list[Any]:
    """The values that an option was given, the skipped ones too."""
    levels = list({text_of(trial.point[name]): trial.point[name] for trial in summary.trials}.values())
    return sorted(levels) if all(map(is_number, levels)) else levels


def _name_ticks(axis: Any, name: str, levels: list[Any]) -> None:
    places = range(0, len(levels), math.ceil(len(levels) / MAX_TICKS))
    labels = [shortened(text_of(levels[place]), 20) for place in places]
    crowded = axis.axis_name == "x" and sum(map(len, labels)) > 40
    axis.set_ticks(places, labels, **({"rotation": 30, "ha": "right"} if crowded else {}))
    axis.set_label_text(shortened(name, 40))
