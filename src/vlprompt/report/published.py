"""The figures printed in EvoPrompt (arXiv 2603.09493) and MMTP (ICASSP 2025), from published.csv."""

from __future__ import annotations

import csv
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from vlprompt.files import read_lines

AVERAGE = "Average"


@dataclass
class Published:
    """One method's row in one paper."""

    method: str
    paper: str
    table: str
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # by dataset: base, new and hm, or all
    notes: dict[str, str] = field(default_factory=dict)  # by dataset: faults in the printed table

    @property
    def source(self) -> str:
        return f"{self.paper} Table {self.table}"


@cache
def published(protocol: str) -> list[Published]:
    rows: dict[tuple[str, str], Published] = {}
    for line in csv.DictReader(read_lines(Path(__file__).with_name("published.csv"))):
        if line["protocol"] == protocol:
            row = rows.setdefault(
                (line["method"], line["paper"]), Published(line["method"], line["paper"], line["table"])
            )
            columns = {"base": "base", "new": "new", "hm": "hm", "all": "accuracy"}
            row.figures[line["dataset"]] = {part: float(line[name]) for part, name in columns.items() if line[name]}
            if line["note"]:
                row.notes[line["dataset"]] = line["note"]
    return list(rows.values())
