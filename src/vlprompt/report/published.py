"""Published figures, from published.csv: the tables of both papers, and those of the other methods."""

from __future__ import annotations

import csv
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from vlprompt.config.protocols import SHOTS
from vlprompt.files import read_lines
from vlprompt.report.tables import Basis
from vlprompt.runs.record import PUBLISHED_BACKBONE

AVERAGE = "Average"
PUBLISHED = Basis((PUBLISHED_BACKBONE, "test"), SHOTS)


@dataclass
class Published:
    """One method's row in one paper."""

    trainer: str
    ablation: str
    paper: str
    table: str
    learned: bool
    figures: dict[str, dict[str | int, float]] = field(default_factory=dict)  # by dataset: base, new, hm, all or shots
    notes: dict[str, str] = field(
        default_factory=dict
    )  # by dataset: faults in the printed table. Under "", what holds for the whole row

    @property
    def method(self) -> str:
        return f"{self.trainer} {self.ablation}".strip()

    @property
    def source(self) -> str:
        return f"{self.paper} {self.table}".strip()


@cache
def published(protocol: str) -> list[Published]:
    rows: dict[tuple[str, ...], Published] = {}
    for line in csv.DictReader(read_lines(Path(__file__).with_name("published.csv"))):
        if line["protocol"] == protocol:
            names, shots = (line["method"], line["ablation"], line["paper"]), int(line["shots"])
            row = rows.setdefault(names, Published(*names, line["table"], learned=shots > 0))
            columns: dict[str | int, str] = {"base": "base", "new": "new", "hm": "hm"}
            columns[shots if protocol == "few-shot" else "all"] = "accuracy"
            figures = {part: float(line[name]) for part, name in columns.items() if line[name]}
            if figures:
                row.figures.setdefault(line["dataset"], {}).update(figures)
            if line["note"]:
                row.notes[line["dataset"]] = line["note"]
    return list(rows.values())
