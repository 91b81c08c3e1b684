"""A table of image paths and labels, as spreadsheets save it."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from lightning_tta.data.classnames import comparable
from lightning_tta.errors import InputError, require
from lightning_tta.files import read_text

# The first of these that the header has is taken.
PATH_HEADINGS = ("path", "filepath", "file path", "image path", "filename", "file name", "file", "image")
LABEL_HEADINGS = ("label", "class", "classname", "class name", "category")
DELIMITERS = ",;\t"
Rows = list[tuple[int, list[str]]]  # each with its line number


@dataclass(frozen=True)
class Entry:
    path: str
    label: str
    place: str  # for messages


def read_label_table(file: Path) -> list[Entry]:
    text = read_text(file)
    try:
        rows, columns = _below_header([_rows(text, delimiter) for delimiter in DELIMITERS])
    except csv.Error as error:
        raise InputError(f"{file} is not a CSV table ({error}). Save it as CSV UTF-8.") from error
    require(rows, f"{file} has no rows under a header with the columns `path` and `label`. Add that header.")
    entries = []
    for line, cells in rows:
        path, label = ([*cells, *[""] * max(columns)][column] for column in columns[:2])
        place = f"{file}, line {line}"
        require(path and label, f"{place} lacks a {'label' if path else 'path'}. Fill it in, or delete the row.")
        require(not any(cells[columns[2] :]), f"{place} has more cells than the header. Quote a cell that has a comma.")
        entries.append(Entry(path.replace("\\", "/"), label, place))
    return entries


def _rows(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _below_header(readings: list[Rows]) -> tuple[Rows, tuple[int, int, int]]:
    """The rows under the header, and the path's column, the label's column and the number of columns."""
    for rows in readings:
        for number, (_, cells) in enumerate(rows):
            headings = [comparable(cell) for cell in cells]
            path, label = (
                [headings.index(h) for h in known if h in headings] for known in (PATH_HEADINGS, LABEL_HEADINGS)
            )
            if path and label:
                return rows[number + 1 :], (path[0], label[0], len(cells))
    # Without a header, only two columns leave no doubt.
    return next((rows for rows in readings if rows and all(len(cells) == 2 for _, cells in rows)), []), (0, 1, 2)
