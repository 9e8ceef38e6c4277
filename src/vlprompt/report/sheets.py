"""Tables as they are printed: text with emphasis, in no format yet."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from vlprompt.report.tables import MEASURED, Cell, Table, TableRow

LEGEND = "± is the standard deviation over n seeds. Δ is measured less the method's own published figure."


class Text(NamedTuple):
    """`rank` is 1 for the best figure and 2 for the second. `after` has no emphasis. A head may `span` columns."""

    text: str
    rank: int = 0
    after: str = ""
    span: int = 1


Grid = list[list[Text]]


@dataclass
class Sheet:
    """A rule goes above the rows in `rules`. The `continued` blocks stand below it, as parts of one table."""

    title: str
    heads: Grid
    rows: Grid
    notes: list[str] = field(default_factory=list)
    rules: list[int] = field(default_factory=list)
    continued: list[Sheet] = field(default_factory=list)


def figure_of(cell: Cell | None, rank: int = 0) -> Text:
    if cell is None:
        return Text("-")
    return Text(f"{cell.mean:.2f}", rank, "" if cell.std is None else f" ± {cell.std:.2f}")


def full_sheet(table: Table) -> Sheet:
    """With spreads, seeds, differences to the published figures, and sources."""
    compared = [column for column in table.compared if any(column in row.differences for row in table.rows)]

    def line(row: TableRow) -> list[Text]:
        counts = sorted({cell.n for cell in row.cells.values() if cell and cell.n is not None})
        n = "-".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
        deltas = [f"{row.differences[c]:+.2f}" if c in row.differences else "" for c in compared]
        figures = [figure_of(row.cells[column], int(table.rank(row, column) == 1)) for column in table.columns]
        return [Text(row.method), *figures, *map(Text, (n, *deltas, row.source))]

    heads = ["Method", *table.columns, "n", *(f"Δ {column}" for column in compared), "Source"]
    kinds = [row.source == MEASURED for row in table.rows]
    rules = [index for index in range(1, len(kinds)) if kinds[index] != kinds[index - 1]]
    return Sheet(table.title, [[*map(Text, heads)]], [*map(line, table.rows)], table.notes, rules[:1])
