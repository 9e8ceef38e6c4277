"""Tables of measured runs beside the published figures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from vlprompt.config.protocols import BENCHMARKS, TRANSFER, VARIANTS
from vlprompt.engine.registry import find_dataset
from vlprompt.errors import some
from vlprompt.report import formats
from vlprompt.report.published import AVERAGE, Published, published
from vlprompt.report.results import collect
from vlprompt.report.rows import Entry, Variant, place
from vlprompt.report.tables import MEASURED, Cell, Row, Seeds, Table, average, harmonic, measured

Lookup = Callable[[str, str], Cell | None]  # a row's cell, by dataset and part
Layout = Callable[[Lookup], dict[str, Cell | None]]  # a row's cells, by column


class Report:
    def __init__(self, roots: Sequence[Path], with_published: bool = True) -> None:
        results, self.notes = collect(roots)
        self.entries, self._with_published = place(results), with_published
        self._order = [find_dataset(key).__name__ for key in (*BENCHMARKS, *VARIANTS)]
        self._seeds: dict[str, dict[Variant, dict[tuple[str, str], Seeds]]] = defaultdict(dict)
        for entry in self.entries:
            self._add(entry)
        altered = dict.fromkeys(e.variant.changes for e in self.entries if e.variant.changes)
        self._marks = {changes: f"*{number}" for number, changes in enumerate(sorted(altered), 1)}
        self.tables = [*self._base_to_new(), *self._transfer(), *self._few_shot()]
        used = {mark for table in self.tables for row in table.rows for mark in row.method.split()[-1:]}
        self.notes[:0] = [
            f"{mark} is not the published protocol: {_describe(changes)}"
            for changes, mark in self._marks.items()
            if mark in used
        ]
        self.notes += self._missing()

    def render(self, style: str) -> str:
        return formats.FORMATS[style](self.tables, self.notes)

    def label(self, variant: Variant) -> str:
        return f"{variant.method} {self._marks.get(variant.changes, '')}".strip()

    def _add(self, entry: Entry) -> None:
        result = entry.result
        seeds = self._seeds[entry.protocol].setdefault(entry.variant, {}).setdefault((result.dataset, entry.part), {})
        # Runs of other code that were given no seed are distinct runs.
        seed = result.seed if result.seed >= 0 else min([0, *seeds]) - 1
        if abs(seeds.setdefault(seed, result.accuracy) - result.accuracy) > 1e-9:
            self.notes.append(f"Left out, as another run has the same settings and seed: {result.folder}")

    def _missing(self) -> Iterator[str]:
        for protocol, rows in self._seeds.items():
            for variant, cells in rows.items():
                every = {seed for seeds in cells.values() for seed in seeds if seed >= 0}
                halves = [(d, part) for d, _ in cells for part in ("base", "new") if protocol == "base2new"]
                for dataset, part in dict.fromkeys([*cells, *halves]):
                    if lacking := sorted(every - cells.get((dataset, part), {}).keys()):
                        where = f"{dataset} ({part} shots)" if part.isdigit() else f"{dataset} ({part})"
                        yield f"Missing: {protocol}, {self.label(variant)}, {where}, seed {some(lacking, 20)}"

    def _datasets(self, protocol: str, variants: Sequence[Variant]) -> list[str]:
        names = {dataset for variant in variants for dataset, _ in self._seeds[protocol][variant]}
        return [name for name in self._order if name in names] + sorted(names.difference(self._order))

    def _scopes(self, protocol: str, variants: Sequence[Variant]) -> Iterator[tuple[str, list[str]]]:
        """A mean for each set of datasets that some row covers, then each dataset."""
        covered = {tuple(self._datasets(protocol, [variant])) for variant in variants}
        for names in sorted(covered, key=lambda names: (-len(names), names)):
            if len(names) > 1:
                whole = list(names) == self._order[: len(BENCHMARKS)]
                yield (
                    f"mean of {len(names)} datasets" if whole else f"mean of {', '.join(names)}",
                    list(names),
                )
        yield from ((name, [name]) for name in self._datasets(protocol, variants))

    def _base_to_new(self) -> Iterator[Table]:
        def halves(names: list[str], lookup: Lookup) -> dict[str, Cell | None]:
            whole = names == self._order[: len(BENCHMARKS)]
            base, new = (average([lookup(name, part) for name in names]) for part in ("base", "new"))
            if whole and base is None:  # MMTP's ablations are printed as means alone
                base, new = lookup(AVERAGE, "base"), lookup(AVERAGE, "new")
            printed = lookup(names[0], "hm") if len(names) == 1 else None
            return {"Base": base, "New": new, "HM": printed or harmonic(base, new)}

        everything, papers = list(self._seeds["base2new"]), published("base2new")
        groups = {
            "base2new": (
                [v for v in everything if not v.ablation],
                [p for p in papers if " " not in p.method],
            )
        }
        for trainer in dict.fromkeys(variant.trainer for variant in everything if variant.ablation):
            own = [row for row in papers if row.method.split()[0] == row.paper == trainer]
            groups[f"{trainer} ablations"] = [v for v in everything if v.trainer == trainer], own
        for title, (variants, rows) in groups.items():
            scoped = variants if title == "base2new" else [variant for variant in variants if variant.ablation]
            for scope, names in self._scopes("base2new", scoped):
                table = self._table("base2new", variants, rows, partial(halves, names), names)
                yield Table(title, scope, table.columns, table.rows, table.columns, table.notes)

    def _transfer(self) -> Iterator[Table]:
        def columns(targets: list[str], lookup: Lookup) -> dict[str, Cell | None]:
            cells = {name: lookup(name, "all") for name in targets}
            return {
                "ImageNet (source)": lookup("ImageNet", "all"),
                **cells,
                "Mean": average([*cells.values()]),
            }

        for protocol in TRANSFER:
            if variants := list(self._seeds[protocol]):
                targets = [name for name in self._datasets(protocol, variants) if name != "ImageNet"]
                table = self._table(protocol, variants, published(protocol), partial(columns, targets), targets)
                table.compared = ["Mean"]
                yield table

    def _few_shot(self) -> Iterator[Table]:
        variants = list(self._seeds["few-shot"])
        parts = {part for cells in self._seeds["few-shot"].values() for _, part in cells}
        # "all" is the part of a method that learns nothing, and -1 shots are all images.
        counts = sorted(parts, key=lambda part: 0 if part == "all" else int(part) % 10**9)

        def columns(names: list[str], lookup: Lookup) -> dict[str, Cell | None]:
            heads = {"all": "0 shots", "1": "1 shot", "-1": "all images"}
            return {heads.get(p, f"{p} shots"): average([lookup(name, p) for name in names]) for p in counts}

        for scope, names in self._scopes("few-shot", variants):
            table = self._table("few-shot", variants, [], partial(columns, names), names)
            table.dataset = scope
            yield table

    def _table(
        self,
        protocol: str,
        variants: Sequence[Variant],
        papers: Sequence[Published],
        layout: Layout,
        names: list[str],
    ) -> Table:
        """The rows that have any cell: measured ones first, and then the papers'."""
        table = Table(protocol, "", list(layout(lambda dataset, part: None)), [])
        printed = [(paper, layout(partial(_printed, paper))) for paper in papers]
        printed = [(paper, cells) for paper, cells in printed if any(cells.values())]
        for variant in sorted(variants, key=self.label):
            cells = layout(partial(_measured, self._seeds[protocol][variant]))
            own = next((theirs for paper, theirs in printed if paper.method == variant.method), {})
            pairs = {} if variant.changes else {column: (cells[column], theirs) for column, theirs in own.items()}
            differences = {
                column: ours.mean - theirs.mean for column, (ours, theirs) in pairs.items() if ours and theirs
            }
            if any(cells.values()):
                table.rows.append(Row(self.label(variant), MEASURED, cells, differences, _describe(variant.changes)))
        for paper, cells in printed if self._with_published else []:
            twin = next((row for row in table.rows if (row.method, row.cells) == (paper.method, cells)), None)
            if twin:
                twin.source += f"; {paper.source}"
            else:
                table.rows.append(Row(paper.method, paper.source, cells))
            table.notes += _faults(paper, cells, names)
        return table


def _measured(cells: dict[tuple[str, str], Seeds], dataset: str, part: str) -> Cell | None:
    return measured(cells.get((dataset, part)))


def _printed(paper: Published, dataset: str, part: str) -> Cell | None:
    value = paper.figures.get(dataset, {}).get(part)
    return None if value is None else Cell(value)


def _faults(paper: Published, cells: dict[str, Cell | None], names: list[str]) -> Iterator[str]:
    """Where a published row is not shown as it was printed."""
    subject = f"{paper.method} in {paper.source}"
    if len(names) == 1 and names[0] in paper.notes:
        yield f"{subject}: {paper.notes[names[0]]}."
    part, ours = ("hm", cells["HM"]) if "HM" in cells else ("all", cells["Mean"])
    whole = {*names, "ImageNet", AVERAGE} == paper.figures.keys() and ("ImageNet" in names) == (part == "hm")
    if whole and ours and abs(paper.figures[AVERAGE][part] - ours.mean) > 0.025:
        yield f"{subject}: printed as {paper.figures[AVERAGE][part]:.2f}; here it is computed as for every other row."


def _describe(changes: Sequence[tuple[str, str]]) -> str:
    return "; ".join(f"{key} {value}".strip() for key, value in changes)
