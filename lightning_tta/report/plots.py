"""The plots that compare methods on one benchmark. Each pools a method's repeats."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from lightning_tta.evaluation.records import CALIBRATION_BINS
from lightning_tta.report.canvas import COLOURS, GREY, legend, panels, shortened
from lightning_tta.report.groups import mean_of
from lightning_tta.report.runs import FinishedRun

Series = dict[str, list[FinishedRun]]  # each method's repeats, under its label
CURVE_POINTS, NAMED_CLASSES, SMALLEST_BIN = 200, 16, 10
CONTROL: dict[str, Any] = {"linestyle": "--", "linewidth": 1}
CONTROL_ENTRY = (Line2D([], [], color=GREY, **CONTROL), "each one's zero-shot control")
GAIN = "Gain over the control (points)"


def hits(run: FinishedRun) -> np.ndarray:
    """100 where the method (first row) and its control (second row) were right, in stream order: 2 × samples"""
    columns = run.predictions
    return 100.0 * (np.stack([columns["prediction"], columns["zero_shot_prediction"]]) == columns["label"])


def binned(values: np.ndarray, bins: np.ndarray, count: int) -> np.ndarray:
    """Each row's mean in each bin, which is NaN for an empty one: rows × samples → rows × count"""
    sizes = np.bincount(bins, minlength=count)
    return np.stack([np.bincount(bins, row, count) for row in values]) / np.where(sizes, sizes, np.nan)


def accuracy_by_rank(repeats: list[FinishedRun], column: str | None, count: int) -> np.ndarray:
    """Of the method and its control, in equal shares of the samples ranked by a column or the stream: 2 × count"""
    ranked = [
        hits(run)[:, run.predictions[column].argsort(kind="stable") if column else slice(None)] for run in repeats
    ]
    bins = [np.arange(each.shape[1]) * count // each.shape[1] for each in ranked]
    return binned(np.hstack(ranked), np.hstack(bins), count)


def running_accuracy(repeats: list[FinishedRun]) -> tuple[np.ndarray, np.ndarray]:
    """Samples seen, and the accuracy so far of the method and its control. The erratic first 5% is left out."""
    seen = [np.ceil(np.linspace(0.05, 1, CURVE_POINTS) * run.results["samples"]).astype(int) for run in repeats]
    curves = [hits(run).cumsum(axis=1)[:, at - 1] / at for run, at in zip(repeats, seen, strict=True)]
    return np.mean(seen, axis=0), np.mean(curves, axis=0)


def class_gains(repeats: list[FinishedRun]) -> np.ndarray:
    """In points of each class's accuracy, and NaN for a class with no samples."""
    right = np.hstack([hits(run) for run in repeats])
    method, control = binned(right, _pooled(repeats, "label"), len(repeats[0].results["classnames"]))
    return method - control


def reliability_bins(repeats: list[FinishedRun]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean confidence, accuracy and size of the calibration error's bins."""
    confidence = _pooled(repeats, "confidence")
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    means = binned(np.stack([100 * confidence, np.hstack([hits(run)[0] for run in repeats])]), bins, CALIBRATION_BINS)
    return means[0], means[1], np.bincount(bins, minlength=CALIBRATION_BINS)


def stream(title: str, series: Series) -> Figure:
    figure, (left, right) = panels(f"Accuracy along the stream: {title}")
    for colour, repeats in zip(COLOURS, series.values(), strict=False):
        seen, (method, control) = running_accuracy(repeats)
        left.plot(seen, method, color=colour)
        left.plot(seen, control, color=colour, **CONTROL)
        method, control = accuracy_by_rank(repeats, None, 4)
        right.plot(method - control, "o-", color=colour)
    left.set(xlabel="Samples seen", ylabel="Accuracy so far (%)")
    right.axhline(0, color=GREY, **CONTROL)
    right.set(xlabel="Quarter of the stream", ylabel=GAIN)
    right.set_xticks(range(4), ["1 (early)", "2", "3", "4 (late)"])
    legend(figure, [*_entries(series, "accuracy", "{}: {:.2f}%"), CONTROL_ENTRY])
    return figure


def difficulty(title: str, series: Series) -> Figure:
    figure, (left, right) = panels(f"Easy against hard samples: {title}")
    for colour, repeats in zip(COLOURS, series.values(), strict=False):
        method, control = accuracy_by_rank(repeats, "zero_shot_entropy", 5)
        left.plot(method, "o-", color=colour)
        left.plot(control, color=colour, **CONTROL)
        right.plot(method - control, "o-", color=colour)
    right.axhline(0, color=GREY, **CONTROL)
    for axes, label in ((left, "Accuracy (%)"), (right, GAIN)):
        axes.set(xlabel="Fifth of the samples, by the control's entropy", ylabel=label)
        axes.set_xticks(range(5), ["1 (easy)", "2", "3", "4", "5 (hard)"])
    legend(figure, [*_entries(series, "accuracy", "{}: {:.2f}%"), CONTROL_ENTRY])
    return figure


def reliability(title: str, series: Series) -> Figure:
    figure, (left, right) = panels(f"Reliability: {title}")
    (diagonal,) = left.plot([0, 100], [0, 100], color=GREY, linestyle=":", linewidth=1)
    for colour, repeats in zip(COLOURS, series.values(), strict=False):
        confidence, accuracy, sizes = reliability_bins(repeats)
        shown = sizes >= min(SMALLEST_BIN * len(repeats), sizes.max() / 5)
        left.plot(confidence[shown], accuracy[shown], "o-", color=colour)
        right.stairs(100 * sizes / sizes.sum(), np.linspace(0, 100, CALIBRATION_BINS + 1), color=colour, linewidth=1.5)
    left.set(xlabel="Confidence (%), without the sparsest bins", ylabel="Accuracy (%)")
    right.set(xlabel="Confidence (%)", ylabel="Share of the samples (%)")
    legend(figure, [*_entries(series, "calibration_error", "{}: ECE {:.2f}%"), (diagonal, "perfect calibration")])
    return figure


def classes(title: str, series: Series) -> Figure:
    figure, (left, right) = panels(f"Gains and losses by class: {title}", gap=0.65)
    drawn = list(series.values())[: len(COLOURS)]
    gains = np.stack([class_gains(repeats) for repeats in drawn])
    changes = np.nan_to_num(gains)
    named = np.array([number for number in changes.sum(axis=0).argsort(kind="stable") if changes[:, number].any()], int)
    right.set_title("The classes whose accuracy changed" if len(named) else "No class's accuracy changed")
    if len(named) > NAMED_CLASSES:
        named = np.concatenate([named[: NAMED_CLASSES // 2], named[-NAMED_CLASSES // 2 :]])
        right.axhline(NAMED_CLASSES / 2 - 0.5, color=GREY, linewidth=0.5)
        right.set_title("The classes that fare best and worst")
    for number, (colour, own) in enumerate(zip(COLOURS, gains, strict=False)):
        ordered = np.sort(own[np.isfinite(own)])[::-1]
        left.stairs(ordered, color=colour, baseline=None, linewidth=1.5)
        rows = np.arange(len(named)) - 0.6 * ((number + 0.5) / len(drawn) - 0.5)
        right.hlines(rows, 0, own[named], color=colour, linewidth=0.8)
        right.plot(own[named], rows, "o", color=colour, markersize=3)
    left.axhline(0, color=GREY, **CONTROL)
    left.set(xlabel="Classes, from each method's best to its worst", ylabel=GAIN)
    left.xaxis.get_major_locator().set_params(integer=True)
    right.axvline(0, color=GREY, **CONTROL)
    right.set(xlabel=GAIN)
    names = drawn[0][0].results["classnames"]
    right.set_yticks(range(len(named)), [shortened(names[number], 24) for number in named], size=8)
    counts = [f"{(own > 0).sum()} up, {(own < 0).sum()} down" for own in gains]
    legend(figure, [(_swatch(c), f"{label}: {n}") for c, label, n in zip(COLOURS, series, counts, strict=False)])
    return figure


def time(title: str, series: Series) -> Figure:
    figure, (left, right) = panels(f"Accuracy against time: {title}", sharey=True, gap=0.1)
    looks, entries = product("os^", COLOURS), []
    for label, repeats in series.items():
        marker, colour = next(looks, (".", GREY))
        results = [run.results for run in repeats]
        adapting, encoding = (
            1000 * mean_of(name, results) / mean_of("samples", results) for name in ("adapt_seconds", "encode_seconds")
        )
        accuracy = mean_of("accuracy", results)
        (point,) = left.plot(adapting, accuracy, marker, color=colour, markersize=7)
        right.plot(adapting + encoding, accuracy, marker, color=colour, markersize=7)
        if colour != GREY:
            entries.append((point, label))
    for axes, what in ((left, "Adapting"), (right, "Adapting and encoding, as each run found the store")):
        axes.set(xscale="log", xlabel="Milliseconds a sample", title=what)
        low, high = axes.get_xlim()
        axes.set_xlim(low / 2, high * 2)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    left.set(ylabel="Accuracy (%)")
    legend(figure, entries)
    return figure


PLOTS: dict[str, Callable[[str, Series], Figure]] = {
    plot.__name__: plot for plot in (stream, difficulty, reliability, classes, time)
}


def _pooled(repeats: list[FinishedRun], column: str) -> np.ndarray:
    return np.hstack([run.predictions[column] for run in repeats])


def _swatch(colour: str) -> Line2D:
    return Line2D([], [], color=colour, marker="o")


def _entries(series: Series, metric: str, pattern: str) -> list[tuple[Line2D, str]]:
    return [
        (_swatch(colour), pattern.format(label, mean_of(metric, [run.results for run in repeats])))
        for colour, (label, repeats) in zip(COLOURS, series.items(), strict=False)
    ]
