"""Tables of measured runs beside the published figures."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from vlprompt.config.protocols import BENCHMARKS, SOURCE, TRANSFER, VARIANTS
from vlprompt.data.registry import find_dataset
from vlprompt.plugins import loose
from vlprompt.report import formats, remarks
from vlprompt.report.choice import chosen
from vlprompt.report.collect import collect
from vlprompt.report.published import AVERAGE, PUBLISHED, Published, published
from vlprompt.report.rows import SOURCE_PART, Entry, Variant, place
from vlprompt.report.sheets import LEGEND, full_sheet
from vlprompt.report.tables import MEASURED, Cell, Seeds, Table, TableRow, average, harmonic, measured

Part = str | int
Lookup = Callable[[str, Part], Cell | None]  # a row's cell, by dataset and part
Columns = Callable[[Lookup], dict[str, Cell | None]]  # a row's cells, by column


class Report:
    def __init__(self, roots: Sequence[Path], with_published: bool = True, rows: Sequence[str] = ()) -> None:
        """`rows` are the words of --rows, and `tables` what those leave of `all_tables`."""
        results, self.notes = collect(roots)
        self.entries, self._with_published = place(results, self.notes), with_published
        self._order = [find_dataset(key).__name__ for key in (*BENCHMARKS, *VARIANTS)]
        self._seeds: dict[str, dict[Variant, dict[tuple[str, Part], Seeds]]] = defaultdict(dict)
        self._first: dict[tuple[str, Variant], Entry] = {}
        self._explained: set[int] = set()
        for entry in self.entries:
            self._add(entry)
        altered = sorted({(e.variant.changes, e.variant.remarks, e.variant.altered) for e in self.entries})
        self._marks = {text: f"*{number}" for number, text in enumerate(filter(None, (a[2] for a in altered)), 1)}
        self.all_tables = [*self._base_to_new(), *self._transfer(), *self._few_shot()]
        self.tables, self.has_choice = chosen(self.all_tables, rows) if rows else self.all_tables, bool(rows)
        self._renamed = {loose(name): shown for name, _, shown in (word.partition("=") for word in rows)}
        shown = [entry for entry in self.entries if self.is_shown(entry.variant)]
        marks = {text: mark for text, mark in self._marks.items() if any(e.variant.altered == text for e in shown)}
        self.notes[:0] = [f"{mark} is not the published protocol: {text}" for text, mark in marks.items()]
        self.notes += remarks.on_entries(shown, lambda variant: self.shown(self.label(variant)))
        self.notes += remarks.missing(shown, lambda variant: self.shown(self.label(variant)))
        self.notes = list(dict.fromkeys(self.notes))

    def render(self, style: str) -> str:
        if style in ("csv", "json"):
            return formats.as_data(style, formats.records(self.tables), self.all_notes(), formats.FIELDS)
        return formats.render(style, [*map(full_sheet, self.tables)], [LEGEND] * bool(self.tables) + self.notes)

    def all_notes(self) -> list[str]:
        return [*self.notes, *(f"{table.title}: {note}" for table in self.tables for note in table.notes)]

    def is_shown(self, variant: Variant) -> bool:
        return not self._renamed or not self._renamed.keys().isdisjoint(
            map(loose, (self.label(variant), variant.method))
        )

    def shown(self, label: str) -> str:
        """A row's label under the name that the user gave it."""
        name, space, rest = label.partition(" ")
        return self._renamed.get(loose(label)) or (self._renamed.get(loose(name)) or name) + space + rest

    def label(self, variant: Variant) -> str:
        version = variant.version and f"({variant.version})"
        return " ".join(filter(None, (variant.method, version, self._marks.get(variant.altered))))

    def _add(self, entry: Entry) -> None:
        self._first.setdefault((entry.protocol, entry.variant), entry)
        seeds = self._seeds[entry.protocol].setdefault(entry.variant, {}).setdefault((entry.dataset, entry.part), {})
        # Runs of other code that were given no seed are distinct runs.
        seed, result = entry.seed if entry.seed >= 0 else min([0, *seeds]) - 1, entry.result
        if seed in seeds:
            self.notes.append(
                f"Left out, as another run has the same settings and seed ({seeds[seed]:.2f}): "
                f"{result.folder} ({result.accuracy:.2f})"
            )
        seeds.setdefault(seed, result.accuracy)

    def _datasets(self, protocol: str, variants: Sequence[Variant]) -> list[str]:
        cells = (cell for variant in variants for cell in self._seeds[protocol][variant])
        names = {dataset for dataset, part in cells if part != SOURCE_PART}
        return [name for name in self._order if name in names] + sorted(names.difference(self._order))

    def _scopes(self, protocol: str, variants: Sequence[Variant]) -> Iterator[tuple[str, list[str]]]:
        """A mean for each set of datasets that some row covers, then each dataset."""
        covered = {tuple(self._datasets(protocol, [variant])) for variant in variants}
        for names in sorted(covered, key=lambda names: (-len(names), names)):
            if len(names) > 1:
                whole = list(names) == self._order[: len(BENCHMARKS)]
                yield f"mean of {len(names)} datasets" if whole else f"mean of {', '.join(names)}", list(names)
        yield from ((name, [name]) for name in self._datasets(protocol, variants))

    def _base_to_new(self) -> Iterator[Table]:
        def halves(names: list[str], lookup: Lookup) -> dict[str, Cell | None]:
            whole = names == self._order[: len(BENCHMARKS)]
            base, new = (average([lookup(name, part) for name in names]) for part in ("base", "new"))
            if whole and base is None:  # some ablations are printed as means alone
                base, new = lookup(AVERAGE, "base"), lookup(AVERAGE, "new")
            printed = lookup(names[0], "hm") if len(names) == 1 else None
            return {"Base": base, "New": new, "HM": printed or harmonic(base, new)}

        everything, papers = list(self._seeds["base2new"]), published("base2new")
        groups = {"": ([v for v in everything if not v.ablation], [p for p in papers if not p.ablation])}
        for trainer in dict.fromkeys(variant.trainer for variant in everything if variant.ablation):
            own = [row for row in papers if row.trainer == row.paper == trainer]
            groups[trainer] = [v for v in everything if v.trainer == trainer], own
        for trainer, (variants, rows) in groups.items():
            for scope, names in self._scopes("base2new", [v for v in variants if bool(v.ablation) == bool(trainer)]):
                table = self._table("base2new", variants, rows, partial(halves, names), names)
                title = f"{trainer} ablations" if trainer else table.protocol
                yield replace(table, protocol=title, dataset=scope, compared=table.columns, of_ablations=bool(trainer))

    def _transfer(self) -> Iterator[Table]:
        def columns(source: str, targets: list[str], lookup: Lookup) -> dict[str, Cell | None]:
            cells = {name: lookup(name, "all") for name in targets}
            own = lookup(source, SOURCE_PART) or (lookup(source, "all") if source == usual else None)
            return {f"{source} (source)": own, **cells, "Mean": average([*cells.values()])}

        usual = find_dataset(SOURCE).__name__
        for protocol in TRANSFER:
            by_source: dict[str, dict[Variant, None]] = defaultdict(dict)
            for entry in self.entries:
                if entry.protocol == protocol and entry.part != SOURCE_PART:
                    by_source[entry.result.run.source or usual][entry.variant] = None
            # What learns nothing has no source, and stands in every table.
            fixed = {v: None for v in by_source.get(usual, ()) if not self._first[protocol, v].result.run.model.learned}
            if len(by_source) > 1 and by_source.get(usual) == fixed:
                del by_source[usual]
            for source, variants in by_source.items():
                targets, variants = self._datasets(protocol, [*variants]), variants | fixed
                papers = published(protocol) if source == usual else []
                table = self._table(protocol, [*variants], papers, partial(columns, source, targets), targets)
                yield replace(table, dataset="" if source == usual else f"from {source}", compared=["Mean"])

    def _few_shot(self) -> Iterator[Table]:
        variants = list(self._seeds["few-shot"])
        parts = {part for cells in self._seeds["few-shot"].values() for _, part in cells}
        # "all" is the part of a method that learns nothing, and -1 shots are all images.
        counts = {part: part if isinstance(part, int) else 0 for part in parts}
        heads = {0: "0 shots", 1: "1 shot", -1: "all images"}
        ordered = {heads.get(n, f"{n} shots"): part for part, n in sorted(counts.items(), key=lambda c: c[1] % 10**9)}

        def columns(names: list[str], lookup: Lookup) -> dict[str, Cell | None]:
            return {head: average([lookup(name, part) for name in names]) for head, part in ordered.items()}

        for scope, names in self._scopes("few-shot", variants):
            table = self._table("few-shot", variants, published("few-shot"), partial(columns, names), names)
            shots = {head: counts[part] for head, part in ordered.items() if counts[part] >= 0}
            yield replace(table, dataset=scope, shots=shots)

    def _table(
        self,
        protocol: str,
        variants: Sequence[Variant],
        papers: Sequence[Published],
        columns: Columns,
        names: list[str],
    ) -> Table:
        """The rows that have any cell: measured ones first, and then the papers'."""
        table = Table(protocol, "", names, list(columns(lambda dataset, part: None)), [])
        printed = [(paper, columns(partial(_printed, paper))) for paper in papers]
        printed = [(paper, cells) for paper, cells in printed if any(cells.values())]
        for variant in sorted(variants, key=self.label):
            cells = columns(partial(_measured, self._seeds[protocol][variant]))
            own = next((theirs for paper, theirs in printed if paper.method == variant.method), {})
            pairs = {} if variant.altered else {column: (cells[column], theirs) for column, theirs in own.items()}
            differences = {c: ours.mean - theirs.mean for c, (ours, theirs) in pairs.items() if ours and theirs}
            if any(cells.values()):
                basis = self._first[protocol, variant].basis
                row = TableRow(
                    self.label(variant), variant.method, MEASURED, basis, cells, differences, variant.altered
                )
                table.rows.append(row)
        for paper, cells in printed if self._with_published else []:
            twin = next((row for row in table.rows if (row.method, row.cells) == (paper.method, cells)), None)
            if twin:
                twin.source += f"; {paper.source}"
            else:
                basis = PUBLISHED if paper.learned and protocol != "few-shot" else PUBLISHED._replace(shots=None)
                table.rows.append(TableRow(paper.method, paper.method, paper.source, basis, cells))
            table.notes += _faults(paper, cells, names)
            # What holds for the whole row is said once, and wherever the method was measured too.
            measured_too = any(row.source == MEASURED and row.name == paper.method for row in table.rows)
            if "" in paper.notes and (measured_too or id(paper) not in self._explained):
                table.notes.append(f"{paper.method} in {paper.source}: {paper.notes['']}.")
                self._explained.add(id(paper))
        return table


def _measured(cells: dict[tuple[str, Part], Seeds], dataset: str, part: Part) -> Cell | None:
    return measured(cells.get((dataset, part)))


def _printed(paper: Published, dataset: str, part: Part) -> Cell | None:
    value = paper.figures.get(dataset, {}).get(part)
    return None if value is None else Cell(value)


def _faults(paper: Published, cells: dict[str, Cell | None], names: list[str]) -> Iterator[str]:
    """Where a published row is not shown as it was printed."""
    subject = f"{paper.method} in {paper.source}"
    if len(names) == 1 and names[0] in paper.notes:
        yield f"{subject}: {paper.notes[names[0]]}."
    part, ours = ("hm", cells["HM"]) if "HM" in cells else ("all", cells.get("Mean"))
    whole = {*names, "ImageNet", AVERAGE} == paper.figures.keys() and ("ImageNet" in names) == (part == "hm")
    if whole and ours and AVERAGE in paper.figures and abs(paper.figures[AVERAGE][part] - ours.mean) > 0.025:
        yield f"{subject}: printed as {paper.figures[AVERAGE][part]:.2f}; here it is computed as for every other row."
