"""Tables as text, Markdown and LaTeX. Names and notes are users' text, and stay text in each."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from string import ascii_lowercase

LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*!?"},  # they could continue a command, or form a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "Δ": r"$\Delta$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "²": r"$^2$",
    "−": "$-$",
    "–": "--",
    "\0": "{}",  # put between hyphens, which would join into a dash
}


@dataclass(frozen=True)
class Text:
    """One cell of a table, with the footnotes that apply to it."""

    text: str
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    rows: list[list[Text]]  # the header first
    labels: int  # how many columns name the row, before those with figures

    def marks(self) -> dict[str, str]:
        """Each note's letter: a to z, then a2 to z2, and so on."""
        notes = dict.fromkeys(note for row in self.rows for cell in row for note in cell.notes)
        return {note: f"{ascii_lowercase[at % 26]}{at // 26 + 1 if at >= 26 else ''}" for at, note in enumerate(notes)}

    def written(self, escape: Callable[[str], str], mark: str) -> tuple[list[list[str]], list[str]]:
        """The rows and the footnotes. `mark` has %s where the letters go."""
        marks = self.marks()

        def cell(content: Text) -> str:
            letters = ",".join(letter for note, letter in marks.items() if note in content.notes)
            return escape(_one_line(content.text)) + (mark % letters if letters else "")

        footnotes = [f"{(mark % letter).strip()} {escape(_one_line(note))}" for note, letter in marks.items()]
        return [[cell(content) for content in row] for row in self.rows], footnotes


def plain(table: Table) -> tuple[list[list[str]], list[str]]:
    return table.written(str, " [%s]")


def as_text(table: Table) -> str:
    rows, footnotes = plain(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "", _one_line(table.caption), *footnotes])


def as_markdown(table: Table) -> str:
    (header, *rows), footnotes = table.written(markdown_text, "<sup>%s</sup>")
    rule = ["---" if column < table.labels else "---:" for column in range(len(header))]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    return "\n\n".join([f"## {markdown_text(table.title)}", markdown_text(_one_line(table.caption)), grid, *footnotes])


def as_latex(table: Table) -> str:
    """It needs the booktabs and adjustbox packages."""
    (header, *rows), footnotes = table.written(latex_text, r"\textsuperscript{%s}")
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{latex_text(_one_line(f'{table.title}. {table.caption}'))}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{('l' * table.labels).ljust(len(header), 'r')}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        *(rf"\par{{\raggedright\footnotesize {footnote}\par}}" for footnote in footnotes),
        r"\end{table*}",
    ]
    return "\n".join(lines)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)


def latex_text(text: str) -> str:
    return "".join(map(_latex_symbol, re.sub(r"-(?=-)", "-\0", text)))


def _latex_symbol(symbol: str) -> str:
    """pdfLaTeX knows accented letters, but not the Greek ones that name settings."""
    greek = re.fullmatch(r"GREEK SMALL LETTER (?!OMICRON)([A-Z]+)", unicodedata.name(symbol, ""))
    return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$" if greek else LATEX.get(symbol, symbol)


def _one_line(text: str) -> str:
    return " ".join("".join(symbol if symbol.isprintable() else " " for symbol in text).split())
