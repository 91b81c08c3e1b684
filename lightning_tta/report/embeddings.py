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
        for colour, state in ((BEFORE, before), (AFTER, after)):
            axes.plot(*state[kind][1:].T, ".", color=colour, alpha=0.45, markeredgewidth=0, markersize=7)
            axes.plot(*state[kind][0], "*", color=colour, markersize=13, markeredgecolor="white", zorder=3)
        _arrow(axes, before[kind][0], after[kind][0])
    for colour, state, size in ((BEFORE, before, 7), (AFTER, after, 4)):
        left.plot(*state["prototypes"].T, "s", color=colour, markersize=size)
    for number, (old, new) in enumerate(zip(before["prototypes"], after["prototypes"], strict=True)):
        _arrow(left, old, new)
        left.annotate(str(number + 1), old, (-6, 0), textcoords="offset points", ha="right", va="center", size=8)
    left.margins(0.12)
    left.set(title="Views and the nearest classes", xlabel="First principal component", ylabel="Second")
    middle = before["cosines"].mean()
    boundary = right.axline((middle, middle), slope=1, color=GREY, linestyle=":", linewidth=1)
    right.set(
        title="Views between the two rival classes", xlabel=f"Cosine to {names[0]}", ylabel=f"Cosine to {names[1]}"
    )
    right.locator_params(nbins=6)

    def mark(marker: str, colour: str = GREY, size: int = 7) -> Line2D:
        return Line2D([], [], marker=marker, color=colour, linestyle="", markersize=size)

    entries = [(mark("o", BEFORE), "before"), (mark("o", AFTER), "after"), (mark("*", size=10), "plain view")]
    entries += [(mark("."), "other views"), (boundary, "decision boundary")]
    legend(figure, entries + [(mark("s", size=5), f"{number + 1} {name}") for number, name in enumerate(names)])
    return figure


def _arrow(axes: Any, start: np.ndarray, end: np.ndarray) -> None:
    if not np.allclose(start, end):
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": GREY, "shrinkA": 3, "shrinkB": 3})
