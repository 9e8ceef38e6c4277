"""`report --compare A B`: where two rows differ, and whether the runs can tell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from vlprompt.errors import require, some, unknown
from vlprompt.plugins import loose
from vlprompt.report.formats import Record
from vlprompt.report.report import Report
from vlprompt.report.rows import SOURCE_PART, Entry
from vlprompt.report.sheets import Sheet, Text
from vlprompt.report.statistics import LEVEL, Difference, Paired, difference
from vlprompt.report.tables import grouped
from vlprompt.runs import predictions

MOST_CLASSES = 5
Runs = dict[tuple[str, str | int], dict[int, Entry]]  # by dataset and part, then by seed


class Finding(NamedTuple):
    protocol: str
    dataset: str
    column: str
    difference: Difference


class Comparison:
    """`names` are the two rows' as they are shown."""

    def __init__(self, report: Report, first: str, second: str) -> None:
        self.findings, self.notes = list[Finding](), list[str]()
        self.pairs: list[tuple[Entry, Entry]] = []
        self._kept = cache(predictions.read)
        known = {name for entry in report.entries for name in (report.label(entry.variant), entry.variant.method)}
        for name in (first, second):
            if loose(name) not in map(loose, known):
                raise unknown("measured row", name, known)
        self.names = [report.shown(first), report.shown(second)]
        for protocol, entries in grouped(report.entries, lambda entry: entry.protocol).items():
            self._of_protocol(str(protocol), *(_runs(report, entries, name) for name in (first, second)))
        require(
            self.findings,
            "\n".join([f"{first} and {second} have no runs of one dataset and seed to compare.", *self.notes]),
        )
        self.notes = list(dict.fromkeys(self.notes))

    def _of_protocol(self, protocol: str, ours: Runs, theirs: Runs) -> None:
        cells = {}
        for dataset, part in dict.fromkeys([*ours, *theirs]):
            a, b = (runs.get((dataset, part)) or runs.get((dataset, "all")) for runs in (ours, theirs))
            if a and b and (pairs := _by_seed(a, b)):
                if all(x.basis.like(y.basis) for x, y in pairs.values()):
                    cells[dataset, part] = pairs
                else:
                    self.notes.append(f"Not compared, as the backbone, the shots or the images differ: {dataset}")
        self.pairs += [pair for pairs in cells.values() for pair in pairs.values()]
        parts = list(dict.fromkeys(part for _, part in cells))
        columns = {_head(part): [part] for part in sorted(parts, key=lambda part: (isinstance(part, int), part))}
        columns |= {"HM": ["base", "new"]} if {"base", "new"} <= {*parts} else {}
        datasets = list(dict.fromkeys(dataset for dataset, _ in cells))
        for scope in [*([name] for name in datasets), *([datasets] if len(datasets) > 1 else [])]:
            for column, needed in columns.items():
                groups = [[cells.get((dataset, part), {}) for dataset in scope] for part in needed]
                if seeds := sorted(set.intersection(*({*pairs} for group in groups for pairs in group))):
                    found = difference(
                        [[self._paired([pairs[s] for s in seeds]) for pairs in group] for group in groups]
                    )
                    self.findings.append(Finding(protocol, scope[0] if len(scope) == 1 else "Overall", column, found))

    def _paired(self, pairs: Sequence[tuple[Entry, Entry]]) -> Paired:
        results = [[entry.result for entry in side] for side in zip(*pairs)]
        accuracies = np.array([[result.accuracy / 100 for result in side] for side in results])
        first, total = self._kept(results[0][0].folder), results[0][0].total
        require(total, f"{results[0][0].folder} does not say how many images were scored.")
        kept = [[self._kept(result.folder) for result in side] for side in results]
        same = [[k.labels == k.predicted for k in side if k and first and _same_images(k, first)] for side in kept]
        if first and all(len(side) == len(pairs) for side in same):
            return Paired(accuracies, len(first.labels), np.array(same))
        self.notes.append(
            "Some runs kept no predictions of the same images, so their intervals are wider than need be."
        )
        return Paired(accuracies, total or 1)

    def verdict(self, found: Difference) -> str:
        if found.is_clear:
            return f"{self.names[found.mean < 0]} is better"
        return "one seed cannot tell" if found.seeds == 1 else f"{found.seeds} seeds cannot tell"

    def records(self) -> Iterator[Record]:
        for *place, found in self.findings:
            ends = [None, None] if found.margin is None else [found.mean - found.margin, found.mean + found.margin]
            values = *place, found.mean, *ends, found.p, found.seeds, self.verdict(found)
            yield dict(zip(("protocol", "dataset", "column", "difference", "low", "high", "p", "n", "verdict"), values))

    def sheets(self) -> Iterator[Sheet]:
        heads = [[*map(Text, ("Dataset", "", "Difference", f"{100 - 100 * LEVEL:.0f}% interval", "p", "n", "Verdict"))]]
        for protocol, found in grouped(self.records(), lambda record: record["protocol"]).items():
            rows = [
                [r["dataset"], r["column"], f"{r['difference']:+.2f}"]
                + (
                    ["-", "-"]
                    if r["p"] is None
                    else [f"{r['low']:+.2f} to {r['high']:+.2f}", f"{max(r['p'], 0.001):.3f}"]
                )
                + [str(r["n"]), r["verdict"]]
                for r in found
            ]
            notes = [
                "Runs are paired by seed. The test allows for n seeds and for the test images, each line by itself."
            ]
            title = f"{' less '.join(self.names)}, {protocol}"
            yield Sheet(
                title, heads, [[*map(Text, row)] for row in rows], [*notes, *self._moved(str(protocol)), *self.notes]
            )

    def classes(self) -> list[Record]:
        """Each class's accuracy under both, as the mean over seeds, from the greatest gain to the greatest loss."""
        shares = defaultdict(list)
        for pair in self.pairs:
            kept = [k for entry in pair if (k := self._kept(entry.result.folder))]
            if len(kept) == 2 and _same_images(*kept):
                counts = np.bincount(kept[0].labels)
                right = [np.bincount(k.labels, k.labels == k.predicted) for k in kept]
                for label in np.flatnonzero(counts):
                    key = pair[0].protocol, pair[0].dataset, max(pair, key=_learns).part, str(kept[0].classes[label])
                    shares[key].append([100 * each[label] / counts[label] for each in right])
        means = {key: np.mean(values, 0).tolist() for key, values in shares.items()}
        fields = "protocol", "dataset", "part", "class", "first", "second", "gain"
        found = [dict(zip(fields, (*key, *(round(n, 2) for n in (a, b, a - b))))) for key, (a, b) in means.items()]
        return sorted(found, key=lambda record: -record["gain"])

    def _moved(self, protocol: str) -> Iterator[str]:
        found = [record for record in self.classes() if record["protocol"] == protocol]
        for word, order, sign in (("gains", found, 1), ("loses", found[::-1], -1)):
            if most := [f"{r['class']} ({r['gain']:+.1f})" for r in order[:MOST_CLASSES] if sign * r["gain"] > 0]:
                yield f"{self.names[0]} {word} most on {', '.join(most)}."


def _head(part: str | int) -> str:
    return {"base": "Base", "new": "New", "all": "Accuracy", 1: "1 shot", -1: "all images"}.get(part, f"{part} shots")


def _learns(entry: Entry) -> bool:
    return entry.result.run.model.learned


def _same_images(a: predictions.Kept, b: predictions.Kept) -> bool:
    return np.array_equal(a.images, b.images) and np.array_equal(a.labels, b.labels)


def _runs(report: Report, entries: Sequence[Entry], name: str) -> Runs:
    """Of the row that has this label, or else of the only row of this method."""
    variants = dict.fromkeys(entry.variant for entry in entries)
    exact = [variant for variant in variants if loose(report.label(variant)) == loose(name)]
    found = exact or [variant for variant in variants if loose(variant.method) == loose(name)]
    labels = [f"{report.label(variant)!r} ({variant.altered or 'as shipped'})" for variant in found]
    require(len(found) < 2, f"{name} has several rows. Name one: {some(labels, 12)}.")
    runs: Runs = defaultdict(dict)
    for entry in entries:
        if entry.variant in found and entry.part != SOURCE_PART:
            runs[entry.dataset, entry.part].setdefault(entry.seed, entry)
    return dict(runs)


def _by_seed(ours: dict[int, Entry], theirs: dict[int, Entry]) -> dict[int, tuple[Entry, Entry]]:
    """A method that learns nothing has one result for all seeds."""
    a, b = (
        runs if _learns(one := next(iter(runs.values()))) else dict.fromkeys(other, one)
        for runs, other in ((ours, theirs), (theirs, ours))
    )
    return {seed: (a[seed], b[seed]) for seed in sorted(a.keys() & b.keys())}
