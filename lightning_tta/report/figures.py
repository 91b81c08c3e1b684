"""All the figures of one benchmark, as files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_tta.report.canvas import drawing, save
from lightning_tta.report.embeddings import embeddings
from lightning_tta.report.plots import PLOTS, Series

EMBEDDING_PLOTS = 4


def save_figures(
    title: str, series: Series, episodes: dict[str, dict[str, Any]], stem: Path, formats: Sequence[str] = ()
) -> dict[str, Path]:
    """Each PNG file, by its plot's name. `episodes` holds the embeddings' points of the methods that have them."""
    with drawing():
        figures = {name: plot(title, series) for name, plot in PLOTS.items()}
        for number, label in enumerate(list(episodes)[:EMBEDDING_PLOTS], 1):
            figures[f"embeddings{number}"] = embeddings(label, episodes[label])
        for name, figure in figures.items():
            for suffix in ("png", *formats):
                save(figure, Path(f"{stem}_{name}.{suffix}"))
    return {name: Path(f"{stem}_{name}.png") for name in figures}
