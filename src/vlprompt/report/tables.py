"""What a report is made of, and the arithmetic of its cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import NamedTuple, TypeVar

T = TypeVar("T")
MEASURED = "measured"
Seeds = dict[int, float]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


@dataclass(frozen=True)
class Cell:
    """A mean and, if it was measured, the seeds' values behind it."""

    mean: float
    seeds: Seeds | None = None

    @property
    def n(self) -> int | None:
        return None if self.seeds is None else len(self.seeds)

    @property
    def std(self) -> float | None:
        """The population deviation, as CoOp's parse_test_res.py gives it."""
        return pstdev(self.seeds.values()) if self.seeds and len(self.seeds) > 1 else None


def measured(seeds: Seeds | None) -> Cell | None:
    return Cell(fmean(seeds.values()), seeds) if seeds else None


def _combine(cells: Sequence[Cell], rule: Callable[[list[float]], float]) -> Cell:
    """The rule on the means, and on the values of each seed that every cell has."""
    every = [cell.seeds for cell in cells if cell.seeds is not None]
    common = [seed for seed in every[0] if all(seed in seeds for seeds in every)] if every else []
    each = {seed: rule([seeds[seed] for seeds in every]) for seed in common}
    return Cell(rule([cell.mean for cell in cells]), each if every else None)


def average(cells: Sequence[Cell | None]) -> Cell | None:
    """Over datasets, if none is missing."""
    present = [cell for cell in cells if cell]
    return _combine(present, fmean) if present and len(present) == len(cells) else None


def harmonic_mean(base: float, new: float) -> float:
    return 2 * base * new / (base + new) if base + new else 0.0


def harmonic(base: Cell | None, new: Cell | None) -> Cell | None:
    """Of the two means, which is the papers' rule."""
    return _combine([base, new], lambda pair: harmonic_mean(*pair)) if base and new else None


class Basis(NamedTuple):
    """What must be equal for two rows to be compared: the backbone, the images that were scored, and the shots."""

    conditions: tuple[str, ...]
    shots: int | None  # None is like any

    def like(self, other: Basis) -> bool:
        return self.conditions == other.conditions and (self.shots == other.shots or None in (self.shots, other.shots))


@dataclass
class TableRow:
    method: str  # as it is shown
    name: str  # without its version and mark
    source: str
    basis: Basis
    cells: dict[str, Cell | None]
    differences: dict[str, float] = field(default_factory=dict)  # to the method's own published row
    altered: str = ""  # how it departs from the published protocol
    place: int = 0  # among the rows that the user chose
    asked: bool = False  # a published row that the user chose as such


@dataclass
class Table:
    protocol: str
    dataset: str  # or the name of a mean over several
    datasets: list[str]
    columns: list[str]
    rows: list[TableRow]
    compared: list[str] = field(default_factory=list)  # the columns whose differences are printed
    notes: list[str] = field(default_factory=list)
    of_ablations: bool = False
    shots: dict[str, int] = field(default_factory=dict)  # by column, in a few-shot table

    def rank(self, row: TableRow, column: str) -> int:
        """1 or 2 among the rows that it can be compared with, or else 0. The last of them has no rank."""
        like = [other for other in self.rows if other.basis.like(row.basis)]
        means = [round(cell.mean, 2) for other in like if (cell := other.cells[column])]
        if (own := row.cells[column]) is None or (len(like) == 1 and len(self.rows) > 1):
            return 0
        better = len({mean for mean in means if mean > round(own.mean, 2)})
        return 1 if not better else 2 if better == 1 and len(means) > 2 else 0

    @property
    def title(self) -> str:
        return f"{self.protocol}: {self.dataset}" if self.dataset else self.protocol
