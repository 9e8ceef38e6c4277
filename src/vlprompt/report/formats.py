"""A report as text. Names come from users' folders and logs, so each format escapes them."""

from __future__ import annotations

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tabulate import tabulate

from vlprompt.report.tables import MEASURED, Row, Table

FIELDS = ("protocol", "dataset", "method", "source", "column", "mean", "std", "n", "difference", "altered")
LEGEND = "± is the standard deviation over n seeds. Δ is measured less the method's own published figure."
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "*": "{*}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"},
    **{"±": r"$\pm$", "Δ": r"$\Delta$", "\n": " "},
}


def _grid(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The heads and the rows. `bold` formats each column's best figure."""
    compared = [column for column in table.compared if any(column in row.differences for row in table.rows)]

    def figure(row: Row, column: str) -> str:
        cell = row.cells[column]
        if cell is None:
            return "-"
        mean = (bold if table.is_best(row, column) else "{}").format(f"{cell.mean:.2f}")
        return mean if cell.std is None else mean + escape(f" ± {cell.std:.2f}")

    def line(row: Row) -> list[str]:
        counts = sorted({cell.n for cell in row.cells.values() if cell and cell.n is not None})
        n = "-".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
        deltas = [f"{row.differences[c]:+.2f}" if c in row.differences else "" for c in compared]
        return [escape(row.method), *(figure(row, c) for c in table.columns), n, *deltas, escape(row.source)]

    heads = ["Method", *table.columns, "n", *(f"Δ {column}" for column in compared), "Source"]
    return [[escape(head) for head in heads], *map(line, table.rows)]


def _tabulated(grid: list[list[str]], style: str) -> str:
    return tabulate(grid[1:], grid[0], style, disable_numparse=True)


def terminal(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = ["\n".join([t.title, _tabulated(_grid(t, str, "{}"), "simple"), *t.notes]) for t in tables]
    return "\n\n".join([*blocks, "\n".join([LEGEND, *notes] if tables else notes)]) + "\n"


def markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_|<>\[\]$&~#])", r"\\\1", text).replace("\n", " ")

    blocks = []
    for table in tables:
        blocks += [f"### {escape(table.title)}", _tabulated(_grid(table, escape, "**{}**"), "github")]
        blocks += map(escape, table.notes)
    return "\n\n".join([*blocks, *map(escape, (LEGEND, *notes))]) + "\n"


def latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """A whole document, whose `tabular`s need only booktabs."""

    def escape(text: str) -> str:
        return "".join(LATEX.get(character, character) for character in unicodedata.normalize("NFC", text))

    body = []
    for table in tables:
        head, *rows = (" & ".join(line) + r" \\" for line in _grid(table, escape, r"\textbf{{{}}}"))
        ours = sum(row.source == MEASURED for row in table.rows)
        rows[ours:ours] = [r"\midrule"] if ours < len(rows) else []
        body += [rf"\subsection*{{{escape(table.title)}}}", r"\fitted{%"]
        body += [
            rf"\begin{{tabular}}{{l{'r' * (head.count(' & ') - 1)}l}}",
            r"\toprule",
            head,
            r"\midrule",
            *rows,
        ]
        body += [r"\bottomrule", r"\end{tabular}}", "", *(f"{escape(note)}\n" for note in table.notes)]
    body += [r"\bigskip", *(f"{escape(note)}\n" for note in (LEGEND, *notes))]
    # pdfLaTeX stops at a character that it has no glyph for. XeLaTeX and LuaLaTeX take it as it is.
    beyond = sorted({ord(character) for line in body for character in line if ord(character) > 0xFF})
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx,iftex}",
        r"\ifPDFTeX\usepackage[T1]{fontenc}",
        *(rf"\DeclareUnicodeCharacter{{{code:04X}}}{{(U+{code:04X})}}" for code in beyond),
        r"\fi",
        r"\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}}",
        r"\setlength{\parindent}{0pt}\raggedright",
    ]
    return "\n".join([*preamble, r"\begin{document}", *body, r"\end{document}"]) + "\n"


def _records(tables: Sequence[Table]) -> Iterator[dict[str, Any]]:
    for table in tables:
        for row in table.rows:
            for column, cell in row.cells.items():
                if cell:
                    numbers = (cell.mean, cell.std, cell.n, row.differences.get(column))
                    rounded = (number and round(number, 4) for number in numbers)
                    values = (
                        table.protocol,
                        table.dataset,
                        row.method,
                        row.source,
                        column,
                        *rounded,
                        row.altered,
                    )
                    yield dict(zip(FIELDS, values)) | {"seeds": cell.seeds}


def as_csv(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def inert(value: Any) -> Any:
        """Spreadsheets run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.startswith((*"=+-@\t\r",)) else value

    text = io.StringIO()
    rows = ([inert(record[name]) for name in FIELDS] for record in _records(tables))
    csv.writer(text, lineterminator="\n").writerows([FIELDS, *rows])
    return text.getvalue()


def all_notes(tables: Sequence[Table], notes: Sequence[str]) -> list[str]:
    return [*notes, *(f"{table.title}: {note}" for table in tables for note in table.notes)]


def as_json(tables: Sequence[Table], notes: Sequence[str]) -> str:
    every = all_notes(tables, notes)
    return json.dumps({"figures": list(_records(tables)), "notes": every}, indent=1, ensure_ascii=False) + "\n"


FORMATS = {"table": terminal, "markdown": markdown, "latex": latex, "csv": as_csv, "json": as_json}
