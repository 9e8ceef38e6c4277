"""What a reader of the tables should know about the runs behind them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vlprompt.errors import some
from vlprompt.report.published import PUBLISHED, published
from vlprompt.report.rows import Entry, Variant
from vlprompt.report.tables import Seeds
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
    yield from _below_zero_shot(entries)


def _below_zero_shot(entries: Sequence[Entry]) -> Iterator[str]:
    """By the run's own comparison, or else by a zero-shot result on the same images, measured or published."""
    known = {
        (dataset, "base", PUBLISHED.conditions): figures["base"]
        for paper in published("base2new")
        for dataset, figures in paper.figures.items()
        if not paper.learned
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


def missing(cells: dict[str, dict[Variant, dict[tuple[str, str | int], Seeds]]], name: Name) -> Iterator[str]:
    for protocol, rows in cells.items():
        for variant, own in rows.items():
            every = {seed for seeds in own.values() for seed in seeds if seed >= 0}
            halves = [(dataset, part) for dataset, _ in own for part in ("base", "new") if protocol == "base2new"]
            for dataset, part in dict.fromkeys([*own, *halves]):
                if lacking := sorted(every - own.get((dataset, part), {}).keys()):
                    where = f"{dataset} ({part} shots)" if isinstance(part, int) else f"{dataset} ({part})"
                    yield f"Missing: {protocol}, {name(variant)}, {where}, seed {some(lacking, 20)}"
