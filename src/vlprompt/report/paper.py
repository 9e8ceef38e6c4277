"""The tables as papers print them: datasets side by side, in blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from vlprompt.data.sample import batched
from vlprompt.report.sheets import Sheet, Text
from vlprompt.report.tables import MEASURED, Table, TableRow, grouped

COLUMNS = 15  # of figures, across a page
GROUPS = 4
CAPTIONS = {
    "base2new": "Base-to-new generalisation",
    "few-shot": "Few-shot accuracy",
    "cross-dataset": "Cross-dataset transfer",
    "domain-gen": "Domain generalisation",
}


def paper_sheets(tables: Sequence[Table], as_chosen: bool) -> list[Sheet]:
    """Unless the rows are `as_chosen`, published ones come first, and only for methods that were not measured."""
    sheets = []
    for group in grouped(tables, lambda t: (t.protocol, t.dataset if t.compared == ["Mean"] else "")).values():
        means = [table for table in group if len(table.datasets) > 1]
        shown = means[:1] + [table for table in group if len(table.datasets) == 1]
        shown = shown[:1] if shown[0].of_ablations else shown
        sheets.append(
            _sheet([replace(table, rows=_one_each(table.rows, shown, as_chosen)) for table in shown], as_chosen)
        )
    return sheets


def _one_each(rows: Sequence[TableRow], tables: Sequence[Table], as_chosen: bool) -> list[TableRow]:
    """A line of the table has one source, whichever datasets that covers."""
    everywhere = [row for table in tables for row in table.rows]
    ours = {row.name for row in everywhere if row.source == MEASURED}
    sources = {row.method: row.source.split("; ")[0] for row in reversed(everywhere) if row.source != MEASURED}
    return [
        row
        for row in rows
        if row.source == MEASURED
        or (sources[row.method] in row.source.split("; ") and (row.asked or row.name not in ours))
    ]


def _sheet(tables: Sequence[Table], as_chosen: bool) -> Sheet:
    rows = {(row.method, row.source == MEASURED): row for table in tables for row in table.rows}
    lines = sorted(rows, key=lambda line: rows[line].place if as_chosen else line[1])
    first_own = next((index for index, line in enumerate(lines) if line[1]), 0)

    def block(some: Sequence[Table]) -> Sheet:
        titles = [Text("Average" if len(t.datasets) > 1 else t.dataset, span=len(t.columns)) for t in some]
        heads = [[Text("Method"), *(Text(column) for table in some for column in table.columns)]]
        heads = heads if some[0].compared == ["Mean"] else [[Text(""), *titles], *heads]
        body = [
            [Text(name + ("" if own else "†")), *(text for table in some for text in _figures(table, name, own))]
            for name, own in lines
        ]
        return Sheet("", heads, body, rules=[first_own] if first_own and not as_chosen else [])

    first, *more = map(block, batched(tables, max(1, min(GROUPS, COLUMNS // len(tables[0].columns)))))
    ours = (cell for table in tables for row in table.rows for cell in row.cells.values())
    counts = sorted({cell.n for cell in ours if cell and cell.n})
    seeds = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    notes = [f"Accuracy in %, measured over {seeds} seed{'s' * (seeds != '1')}."] if seeds else []
    sources = grouped((row for row in rows.values() if row.source != MEASURED), lambda row: row.source.split("; ")[0])
    if sources:
        listed = (f"{', '.join(row.method for row in own)} from {source}" for source, own in sources.items())
        notes.append(f"† As published: {'; '.join(listed)}.")
    notes += dict.fromkeys(f"{row.method}: {row.altered}." for row in rows.values() if row.altered)
    title, table = CAPTIONS.get(tables[0].protocol, tables[0].protocol), tables[0]
    scope = table.dataset if len(table.datasets) > 1 or table.compared == ["Mean"] else ""
    subjects = tuple(f"{row.name} in {source}" for source, own in sources.items() for row in own)
    notes += dict.fromkeys(note for each in tables for note in each.notes if note.startswith(subjects))
    return replace(first, title=f"{title} ({scope})" if scope else title, notes=notes, continued=more)


def _figures(table: Table, name: str, own: bool) -> list[Text]:
    row = next((row for row in table.rows if (row.method, row.source == MEASURED) == (name, own)), None)
    cells = ((column, row and row.cells[column]) for column in table.columns)
    return [Text(f"{cell.mean:.2f}", table.rank(row, column)) if row and cell else Text("-") for column, cell in cells]
