"""A report as text. Names come from users' folders and logs, so each format escapes them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tabulate import tabulate

from vlprompt.report.latex import document
from vlprompt.report.sheets import Sheet, Text
from vlprompt.report.tables import Table

FIELDS = ("protocol", "dataset", "method", "source", "column", "mean", "std", "n", "difference", "altered")
Record = dict[str, Any]


def render(style: str, sheets: Sequence[Sheet], notes: Sequence[str] = ()) -> str:
    """As "table", "markdown" or "latex"."""
    if style == "latex":
        return document(sheets, notes)
    if style == "table":
        blocks = ["\n".join([s.title, "\n\n".join(_grids(s, _plain, "simple")), *s.notes]) for s in sheets]
        return "\n\n".join([*blocks, *filter(None, ["\n".join(notes)])]) + "\n"
    blocks = []
    for sheet in sheets:
        blocks += [f"### {_escaped(sheet.title)}", *_grids(sheet, _marked_down, "github"), *map(_escaped, sheet.notes)]
    return "\n\n".join([*blocks, *map(_escaped, notes)]) + "\n"


def _grids(sheet: Sheet, show: Callable[[Text], str], style: str) -> Iterator[str]:
    for block in (sheet, *sheet.continued):
        lines = ([text for head in line for text in (show(head), *[""] * (head.span - 1))] for line in block.heads)
        heads = [("\n" if style == "simple" else " ").join(column).strip(" ") for column in zip(*lines)]
        yield tabulate([[*map(show, row)] for row in block.rows], heads, style, disable_numparse=True)


def _plain(text: Text) -> str:
    return text.text + text.after


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]$&~#])", r"\\\1", text).replace("\n", " ")


def _marked_down(text: Text) -> str:
    return {1: "**{}**", 2: "<u>{}</u>"}.get(text.rank, "{}").format(_escaped(text.text)) + text.after


def records(tables: Sequence[Table]) -> Iterator[Record]:
    for table in tables:
        for row in table.rows:
            for column, cell in row.cells.items():
                if cell:
                    numbers = (n and round(n, 4) for n in (cell.mean, cell.std, cell.n, row.differences.get(column)))
                    values = table.protocol, table.dataset, row.method, row.source, column, *numbers, row.altered
                    yield dict(zip(FIELDS, values)) | {"seeds": cell.seeds}


def csv_lines(fields: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def inert(value: Any) -> Any:
        """Spreadsheets run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.startswith((*"=+-@\t\r",)) else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([*map(inert, row)] for row in rows)
    return text.getvalue()


def as_data(style: str, found: Iterable[Record], notes: Sequence[str], fields: Sequence[str] = ()) -> str:
    """As "csv", which has no place for the notes, or "json"."""
    found = list(found)
    if style == "json":
        return json.dumps({"figures": found, "notes": notes}, indent=1, ensure_ascii=False) + "\n"
    fields = fields or [*(found[0] if found else [])]
    return csv_lines(fields, ([record[name] for name in fields] for record in found))
