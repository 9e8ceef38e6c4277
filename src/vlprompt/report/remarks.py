"""What a reader of the tables should know about the runs behind them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vlprompt.errors import some
from vlprompt.report.published import PUBLISHED, published
from vlprompt.report.rows import Entry, Variant
from vlprompt.report.tables import grouped
from vlprompt.runs.record import FAR_BELOW

Name = Callable[[Variant], str]


def on_entries(entries: Sequence[Entry], name: Name) -> Iterator[str]:
    precisions: dict[tuple[str, Variant], set[str]] = defaultdict(set)
    for entry in entries:
        run = entry.result.run
        precisions[entry.protocol, entry.variant] |= {run.precision, *run.model.precision.split(" and ")} - {""}
    for (protocol, variant), used in precisions.items():
        if len(used) > 1:
            yield f"Mixed precision: {protocol}, {name(variant)} has runs in {' and '.join(sorted(used))}"
    for method in dict.fromkeys(entry.variant.method for entry in entries if entry.variant.version):
        yield f"The recipe or the code of {method} changed between its runs. Each version has its own row."
    yield from _chosen_on(entries, name)
    yield from _below_zero_shot(entries)


def _below_zero_shot(entries: Sequence[Entry]) -> Iterator[str]:
    """By the run's own comparison, or else by a zero-shot result on the same images, measured or published."""
    known = {
        (dataset, "base", PUBLISHED.conditions): figures["base"]
        for paper in published("base2new")
        for dataset, figures in paper.figures.items()
        if not paper.learned and "base" in figures
    }
    learners = []
    for entry in entries:
        run = entry.result.run
        key = entry.dataset, run.scored.subset, entry.basis.conditions
        if not run.model.learned:
            known[key] = min(known.get(key, 100), entry.result.accuracy)
        elif not run.source and run.scored.subset == run.model.data.subset:
            learners.append((key, entry.result))
    for key, result in learners:
        zero_shot = result.zero_shot or known.get(key, 0)
        if result.zero_shot or zero_shot - result.accuracy > FAR_BELOW:
            yield f"Far below zero-shot CLIP ({result.accuracy:.2f} against {zero_shot:.2f}): {result.folder}"


def _chosen_on(entries: Sequence[Entry], name: Name) -> Iterator[str]:
    """Said of every row that learns, once any has settings from a search."""
    rows = {(name(e.variant), e.result.run.model.chosen_on): None for e in entries if e.result.run.model.learned}
    for where, labels in grouped(rows, lambda row: row[1]).items() if any(where for _, where in rows) else ():
        how = (
            f"were chosen by a search on {where}"
            if where
            else "are the recipe's or were given, with no search recorded"
        )
        yield f"The settings of {', '.join(label for label, _ in labels)} {how}."


def missing(entries: Sequence[Entry], name: Name) -> Iterator[str]:
    for row in grouped(entries, lambda entry: (entry.protocol, entry.variant)).values():
        protocol, label, every = row[0].protocol, name(row[0].variant), {e.seed for e in row if e.seed >= 0}
        cells = grouped(row, lambda entry: (entry.dataset, entry.part))
        parts = ("base", "new") if protocol == "base2new" else ()
        if parts and row[0].result.run.model.class_specific:
            parts = ()
            yield f"{label} learns something for each class, so it has no figures for new classes."
        for dataset, part in dict.fromkeys(
            [*((e.dataset, e.part) for e in row), *((e.dataset, p) for e in row for p in parts)]
        ):
            if lacking := sorted(every - {entry.seed for entry in cells.get((dataset, part), ())}):
                where = f"{dataset} ({part} shots)" if isinstance(part, int) else f"{dataset} ({part})"
                yield f"Missing: {protocol}, {label}, {where}, seed {some(lacking, 20)}"
