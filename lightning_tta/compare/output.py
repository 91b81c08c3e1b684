"""A comparison's folder: its cells, its config, its tables and its page."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_tta.compare.formats import Table, as_latex, as_markdown, plain
from lightning_tta.compare.plan import Cell
from lightning_tta.compare.running import CELLS, Outcome
from lightning_tta.compare.tables import Tables
from lightning_tta.errors import InputError, require
from lightning_tta.evaluation.folder import CONFIG, ELSEWHERE, write_csv
from lightning_tta.files import write_text
from lightning_tta.report.page import write_report

MARKDOWN, LATEX, CSV, RUNS, PAGE = "tables.md", "tables.tex", "results.csv", "runs.csv", "report.html"
LATEX_HEAD = r"% Needs \usepackage{booktabs,adjustbox}"


def require_ours(folder: Path) -> None:
    """An earlier comparison's tables are replaced, and nobody else's files."""
    require(not folder.is_file(), f"{folder} is a file, not a folder. {ELSEWHERE}")
    if not (folder / CELLS).is_dir():
        taken = [name for name in (CONFIG, MARKDOWN, LATEX, CSV, RUNS, PAGE) if (folder / name).exists()]
        require(not taken, f"{folder} already holds {' and '.join(taken)}, which would be lost. {ELSEWHERE}")


@contextmanager
def claimed(folder: Path, config: str) -> Iterator[None]:
    (folder / CELLS).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / CELLS / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another comparison is writing to {folder}. {ELSEWHERE}") from error
    try:
        # If this one is interrupted, the last one's tables must not pass for those of this config.
        for name in (MARKDOWN, LATEX, CSV, RUNS, PAGE):
            (folder / name).unlink(missing_ok=True)
        write_text(folder / CONFIG, config)
        yield
    finally:
        lock.release()


def write_all(folder: Path, tables: Tables, outcomes: dict[Cell, Outcome]) -> None:
    each = tables.for_a_paper()
    write_text(folder / MARKDOWN, "\n\n".join(map(as_markdown, each)) + "\n")
    write_text(folder / LATEX, "\n\n".join([LATEX_HEAD, *map(as_latex, each)]) + "\n")
    write_csv(folder / CSV, tables.csv_columns())
    write_csv(
        folder / RUNS,
        {name: [getattr(cell, name) for cell in outcomes] for name in ("backbone", "method", "benchmark", "seed")}
        | {"folder": [run.folder and f"{CELLS}/{run.folder.name}" for run in outcomes.values()]}
        | {"failure": [run.failure for run in outcomes.values()]},
    )
    # Entries that are the same run share a folder, which must not count as two repeats.
    names = {run.folder: str(cell) for cell, run in reversed(outcomes.items()) if run.folder}
    folders = {name: path for path, name in reversed(names.items())}
    write_report(folders, folder / PAGE, dict(part for table in each for part in _for_the_page(table)))


def _for_the_page(table: Table) -> list[tuple[str, list[list[str]]]]:
    rows, footnotes = plain(table)
    return [(table.title, rows), (f"{table.title}: notes", [[line] for line in (table.caption, *footnotes)])]
