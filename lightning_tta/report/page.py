"""One HTML page that holds its own figures, with the figures also as files."""

import base64
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from lightning_tta.errors import require
from lightning_tta.files import write_text
from lightning_tta.report.groups import Results, by_benchmark, by_method
from lightning_tta.report.runs import FinishedRun, read_embeddings, read_results, read_run

Table = list[list[str]]  # rows of plain text, the header first
OPEN_SECTIONS = 3
RUN_COLUMNS = {
    "accuracy": "Accuracy",
    "zero_shot_accuracy": "Control",
    "calibration_error": "ECE",
    "encode_seconds": "Encoding (s)",
    "adapt_seconds": "Adapting (s)",
}
GENERATOR = '<meta name="generator" content="lightning_tta">'
STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1150px; margin: 2em auto; padding: 0 1em; color: #222 }
img { max-width: 100%; display: block; margin: 1em 0 }
summary { font-size: 1.15em; font-weight: 600; padding: .4em 0; cursor: pointer; border-top: 1px solid #ddd }
.table { overflow: auto; max-height: 80vh }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .7em; text-align: left; white-space: nowrap }
th { position: sticky; top: 0; background: #e8e8e8 }
tr:nth-child(odd) { background: #f6f6f6 }
"""
HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
{GENERATOR}
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Test-time adaptation results</title>
<style>{STYLE}</style>
<h1>Test-time adaptation results</h1>"""


def write_report(
    run_folders: dict[str, Path], path: Path, tables: dict[str, Table] | None = None, formats: Sequence[str] = ()
) -> None:
    """The tables, then a section for each benchmark and backbone.

    Args:
        run_folders: Finished runs, by name. Those that differ only in their seeds are pooled.
        path: The page. The figures go beside it, in the folder `<its stem>_figures`.
        tables: Rows of plain text, the header first, by title.
        formats: What to write besides PNG, such as pdf.
    """
    groups = by_benchmark({name: read_results(folder) for name, folder in run_folders.items()})
    require(not path.is_dir(), f"{path} is a folder. Name an .html file.")
    folder = path.with_name(f"{path.stem}_figures")
    folder.mkdir(parents=True, exist_ok=True)
    parts = [HEAD, *(f"<h2>{escape(title)}</h2>\n{_table(rows)}" for title, rows in (tables or {}).items())]
    parts += ["<h2>Plots</h2>"] if groups else []
    stems: set[str] = set()
    for title, runs in groups.items():
        parts.append(f"<details{' open' * (len(groups) <= OPEN_SECTIONS)}><summary>{escape(title)}</summary>")
        parts += [*_section(title, runs, run_folders, folder / _file_stem(title, stems), formats), "</details>"]
    write_text(path, "\n".join([*parts, "</html>\n"]).encode(errors="replace").decode())


def is_report(path: Path) -> bool:
    return path.is_file() and GENERATOR.encode() in path.read_bytes()


def _section(title: str, runs: Results, folders: dict[str, Path], stem: Path, formats: Sequence[str]) -> Iterator[str]:
    # Importing matplotlib takes half a second, which only drawing should cost.
    from lightning_tta.report.canvas import COLOURS
    from lightning_tta.report.figures import save_figures

    methods = by_method(runs)
    notes = dict.fromkeys(note for results in runs.values() for note in results["notes"])
    yield from (f"<p>{escape(note)}</p>" for note in notes)
    if len(methods) > len(COLOURS):
        yield f"<p>The curves show the {len(COLOURS)} most accurate of {len(methods)} methods or settings.</p>"
    series = {label: [FinishedRun(run, {}) for run in repeats.values()] for label, repeats in methods.items()}
    for label in list(methods)[: len(COLOURS)]:  # only the curves need predictions
        series[label] = [read_run(folders[name]) for name in methods[label]]
    saved = {label: read_embeddings(folders[next(iter(repeats))]) for label, repeats in methods.items()}
    episodes = {label: points for label, points in saved.items() if points}
    for name, file in save_figures(title, series, episodes, stem, formats).items():
        yield f'<img alt="Plot: {name}" src="data:image/png;base64,{base64.b64encode(file.read_bytes()).decode()}">'
    rows = [
        [name, label, str(run["seed"]), str(run["samples"]), *(f"{run[metric]:.2f}" for metric in RUN_COLUMNS)]
        for label, repeats in methods.items()
        for name, run in repeats.items()
    ]
    yield _table([["Run", "Method", "Seed", "Samples", *RUN_COLUMNS.values()], *rows])


def _table(rows: Table) -> str:
    lines = [
        "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
    ]
    return "\n".join(['<div class="table"><table>', *lines, "</table></div>"])


def _file_stem(title: str, taken: set[str]) -> str:
    """Safe on any file system, and unlike the stems so far, to which it is added."""
    stem = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80]
    while stem in taken:
        stem += f"-{len(taken) + 1}"
    taken.add(stem)
    return stem
