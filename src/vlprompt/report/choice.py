"""`--rows`: which rows are shown, in what order and under what names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vlprompt.errors import unknown
from vlprompt.plugins import loose
from vlprompt.report.tables import MEASURED, Table, TableRow

PUBLISHED = ":published"


def matches(name: str, row: TableRow) -> bool:
    """A row goes by its label, by its method, and with its ablations by its trainer."""
    wanted = loose(name.removesuffix(PUBLISHED))
    return wanted in (loose(row.method), loose(row.name)) and (row.source != MEASURED or not name.endswith(PUBLISHED))


def chosen(tables: Sequence[Table], words: Sequence[str]) -> list[Table]:
    """`words` are NAME or NAME=SHOWN. A table of a chosen trainer's ablations keeps all of its rows."""
    asked = [(name, shown) for name, _, shown in (word.partition("=") for word in words)]
    every = [row for table in tables for row in table.rows]
    for name, _ in asked:
        if not any(matches(name, row) for row in every):
            raise unknown("row", name, {row.method for row in every})
    kept = []
    for table in tables:
        rows: dict[int, TableRow] = {}
        # A row that is asked for in full is not also taken by its method's name.
        for place, (name, shown) in sorted(enumerate(asked), key=lambda item: -len(item[1][0])):
            for index, row in enumerate(table.rows):
                ablated = table.of_ablations and loose(row.name.split()[0]) == loose(name)
                if index not in rows and (matches(name, row) or ablated):
                    start = len(
                        row.method if loose(row.method) == loose(name) else row.name.split()[0] if ablated else row.name
                    )
                    label = shown + row.method[start:] if shown else row.method
                    rows[index] = replace(row, method=label, place=place, asked=name.endswith(PUBLISHED))
        if any(row.source == MEASURED for row in rows.values()):
            notes = [
                n
                for n in table.notes
                if any(n.startswith(f"{row.name} in ") for row in rows.values() if row.source != MEASURED)
            ]
            kept.append(
                replace(
                    table, notes=notes, rows=[rows[index] for index in sorted(rows, key=lambda i: (rows[i].place, i))]
                )
            )
    return kept
