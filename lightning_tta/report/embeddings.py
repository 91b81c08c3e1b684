"""The plot of one sample's embeddings before and after adaptation."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lightning_tta.report.canvas import COLOURS, GREY, legend, panels, shortened

BEFORE, AFTER = COLOURS[:2]


def embeddings(title: str, points: dict[str, Any]) -> Figure:
    """`points` is what `evaluation.embeddings` saved."""
    names = [shortened(name, 24) for name in points["classes"]]
    sample = f"sample {points['index']}, labelled {shortened(points['label'], 24)}"
    figure, (left, right) = panels(f"Embeddings before and after: {title}, {sample}")
    before, after = ({name: np.array(values) for name, values in points[when].items()} for when in ("before", "after"))
    for axes, kind in ((left, "views"), (right, "cosines")):
        for colour, views in _coloured(before[kind], after[kind]):
            axes.plot(*views[1:].T, ".", color=colour, alpha=0.45, markeredgewidth=0, markersize=7)
            axes.plot(*views[0], "*", color=colour, markersize=14, markeredgecolor="white", zorder=3)
        _arrow(axes, before[kind][0], after[kind][0])
    for old, new in zip(before["prototypes"], after["prototypes"], strict=True):
        _arrow(left, old, new)
    for colour, prototypes in _coloured(before["prototypes"], after["prototypes"]):
        left.plot(*prototypes.T, linestyle="")  # text alone does not widen the axes
        box = {"boxstyle": "square,pad=0.2", "facecolor": colour, "edgecolor": "white", "linewidth": 0.5}
        for number, (x, y) in reversed(list(enumerate(prototypes, 1))):  # the rivals on top
            left.text(x, y, number, color="white", size=7, weight="bold", ha="center", va="center", bbox=box)
    left.margins(0.12)
    left.set(title="Views and the nearest classes", xlabel="First principal component", ylabel="Second component")
    middle = before["cosines"].mean()
    boundary = right.axline((middle, middle), slope=1, color=GREY, linestyle=":", linewidth=1)
    right.set(
        title="Views between the two rival classes", xlabel=f"Cosine to {names[0]}", ylabel=f"Cosine to {names[1]}"
    )
    right.margins(0.1)
    right.locator_params(nbins=6)

    def mark(marker: str, colour: str = GREY, size: int = 7) -> Line2D:
        return Line2D([], [], marker=marker, color=colour, linestyle="", markersize=size)

    entries = [(mark("o", BEFORE), "before"), (mark("o", AFTER), "after"), (mark("o"), "unchanged")]
    entries += [(mark("*", size=10), "plain view"), (mark("."), "other views"), (boundary, "decision boundary")]
    legend(figure, entries + [(mark("s", size=5), f"{number + 1} {name}") for number, name in enumerate(names)])
    return figure


def _coloured(before: np.ndarray, after: np.ndarray) -> list[tuple[str, np.ndarray]]:
    return [(GREY, before)] if np.allclose(before, after) else [(BEFORE, before), (AFTER, after)]


def _arrow(axes: Any, start: np.ndarray, end: np.ndarray) -> None:
    if not np.allclose(start, end):
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": GREY, "shrinkA": 5, "shrinkB": 5})
