"""What all figures share: their look, their text and their files."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from lightning_tta.files import replacing

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#7f4f24")
GREY = "#666666"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 1.5,
    "legend.labelspacing": 0.35,
    "lines.markersize": 4,
    "savefig.dpi": 120,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}


@contextmanager
def drawing() -> Iterator[None]:
    """Figures are made and saved within this."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def panels(title: str, count: int = 2, gap: float = 0.25, **options: Any) -> tuple[Figure, Any]:
    """Axes side by side, with room for a legend on the right. Fitting the layout to the text takes twice as long."""
    figure = Figure(figsize=(11, 3.9))
    figure.suptitle(shortened(title, 125), x=0.065, ha="left", weight="bold", size=10)
    margins = {"left": 0.065, "right": 0.77, "bottom": 0.13, "top": 0.85, "wspace": gap}
    return figure, figure.subplots(1, count, gridspec_kw=margins, **options)


def legend(figure: Figure, entries: Sequence[tuple[Any, str]]) -> None:
    wrap = len(entries) <= len(COLOURS) + 2
    labels = [_two_lines(text, 30) if wrap else shortened(text, 34) for _, text in entries]
    size = 8 if wrap else 7
    handles = [handle for handle, _ in entries]
    figure.legend(handles, labels, loc="center left", bbox_to_anchor=(0.775, 0.48), fontsize=size)


def _two_lines(text: str, width: int) -> str:
    first, *rest = textwrap.wrap(shortened(text, 4 * width), width)
    return f"{first}\n{shortened(' '.join(rest), width)}".rstrip()


def shortened(text: str, length: int) -> str:
    """On one line, and cut in the middle, since long names tend to differ at an end."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"


def save(figure: Figure, path: Path) -> Path:
    with replacing(path) as temporary:
        figure.savefig(temporary)
    return path
