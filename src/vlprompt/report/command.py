"""`vlprompt report`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from vlprompt.errors import require
from vlprompt.files import user_path, write_atomically
from vlprompt.report import efficiency, formats, latex
from vlprompt.report.paper import paper_sheets
from vlprompt.report.report import Report
from vlprompt.report.rows import SOURCE_PART, Entry
from vlprompt.report.sheets import Sheet
from vlprompt.runs import predictions

PREDICTIONS = ("protocol", "dataset", "part", "method", "seed", "image", "label", "predicted")


def report(args: argparse.Namespace) -> None:
    found = Report([user_path(folder) for folder in args.folders], not args.no_published, args.rows or ())
    require(found.entries, "\n".join([f"There are no finished runs in {', '.join(args.folders)}.", *found.notes]))
    is_data, sheets, records = args.format in ("csv", "json"), list[Sheet](), None
    require(
        not (is_data and args.compare and args.efficiency), f"One {args.format} file holds --compare or --efficiency."
    )
    entries = [entry for entry in found.entries if entry.part != SOURCE_PART and found.is_shown(entry.variant)]
    if args.compare:
        from vlprompt.report.compare import Comparison

        comparison = Comparison(found, *args.compare)
        sheets, records = [*comparison.sheets()], [*comparison.records()]
        entries = [*{id(entry): entry for pair in comparison.pairs for entry in pair}.values()]
        if args.predictions:
            path = user_path(args.predictions)
            _write(path.with_stem(f"{path.stem}_classes"), formats.as_data("csv", comparison.classes(), []))
    if args.predictions:
        _write(user_path(args.predictions), formats.csv_lines(PREDICTIONS, _predictions(found, entries)))
    if args.efficiency:
        records = [*efficiency.records(found)]
        require(records, "None of these runs recorded what it took. Those of other projects and of format 1 do not.")
        sheets += efficiency.sheets(records)
    figures = _plots(found, args) if args.plots else []
    if is_data:
        text = found.render(args.format) if records is None else formats.as_data(args.format, records, found.notes)
        for note in found.all_notes() if args.format == "csv" else []:
            print(note, file=sys.stderr)
    elif args.layout == "paper":
        sheets = [*paper_sheets(found.tables, as_chosen=bool(args.rows)), *sheets]
        text = (
            latex.paper(sheets, found.notes, figures)
            if args.format == "latex"
            else formats.render(args.format, sheets, found.notes)
        )
    else:
        text = formats.render(args.format, sheets, found.notes) if sheets else found.render(args.format)
    sys.stdout.write(text)


def _write(path: Path, text: str) -> None:
    write_atomically(path, text.encode(errors="surrogateescape"))
    print(f"Wrote {path}", file=sys.stderr)


def _predictions(found: Report, entries: Sequence[Entry]) -> Iterator[tuple[object, ...]]:
    for entry in entries:
        if (kept := predictions.read(entry.result.folder)) is None:
            print(
                f"{entry.result.folder} kept no predictions. Scoring it again with --eval-only does.", file=sys.stderr
            )
            continue
        place = entry.protocol, entry.dataset, entry.part, found.shown(found.label(entry.variant)), entry.seed
        for row in zip(kept.images.tolist(), kept.classes[kept.labels].tolist(), kept.classes[kept.predicted].tolist()):
            yield *place, *row


def _plots(found: Report, args: argparse.Namespace) -> list[tuple[PurePath, str, bool]]:
    """Those that pdfLaTeX can take, by their paths as they were typed."""
    from vlprompt.report.plots import draw

    drawn = draw(found, user_path(args.plots), args.baseline, args.plot_format)
    for picture in drawn:
        print(f"Wrote {picture.path}", file=sys.stderr)
    folder = Path(args.plots).expanduser()
    return [(folder / each.path.name, each.caption, each.wide) for each in drawn if args.plot_format != "svg"]
