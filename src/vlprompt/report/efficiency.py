"""`report --efficiency`: what each row's runs took."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from vlprompt.report.formats import Record
from vlprompt.report.report import Report
from vlprompt.report.rows import SOURCE_PART
from vlprompt.report.sheets import Sheet, Text
from vlprompt.report.tables import grouped
from vlprompt.runs.folder import RunFolder
from vlprompt.runs.record import Cost

# field: head, format, divisor
COLUMNS = {
    "parameters": ("Trainable (M)", ".3f", 1e6),
    "training_ms_per_image": ("Training (ms/image)", ".2f", 1),
    "test_images_per_second": ("Testing (images/s)", ",.1f", 1),
    "peak_gb": ("Peak memory (GB)", ".2f", 1),
}
CACHED = (
    "'cached': every such run took image features from the cache or from INPUT.VIEWS, which says nothing of the "
    "method's speed. To measure it, run one seed into another folder with VLPROMPT_CACHE_GB=0 and without stored views."
)


def records(report: Report) -> Iterator[Record]:
    """One for each row, dataset and device. Speeds are of the runs that used no cached work."""
    entries = [entry for entry in report.entries if entry.part != SOURCE_PART and report.is_shown(entry.variant)]
    for group in grouped(entries, lambda entry: (entry.dataset, entry.protocol, entry.variant)).values():
        costs = [(part, cost) for entry in group for part, cost in RunFolder(entry.result.folder).costs().items()]
        for devices, own in grouped(costs, lambda item: " and ".join(item[1].devices)).items():
            training, testing = ([cost for part, cost in own if part == name] for name in ("training", "testing"))
            per_image, tested = _seconds(training), _seconds(testing)
            yield {
                "protocol": group[0].protocol,
                "dataset": group[0].dataset,
                "method": report.shown(report.label(group[0].variant)),
                "parameters": max(entry.result.run.model.parameters for entry in group),
                "training_ms_per_image": 1000 * per_image if per_image else "cached" if training else None,
                "test_images_per_second": 1 / tested if tested else "cached" if testing else None,
                "peak_gb": max(cost.peak_bytes for cost in training or testing) / 1e9,
                "device": f"{devices}, {group[0].result.run.precision}",
            }


def _seconds(costs: Sequence[Cost]) -> float | None:
    fresh = [cost for cost in costs if not cost.cached]
    return sum(cost.seconds for cost in fresh) / sum(cost.images for cost in fresh) if fresh else None


def sheets(found: Sequence[Record]) -> Iterator[Sheet]:
    def shown(value: object, style: str, divisor: float) -> str:
        return format(value / divisor, style) if isinstance(value, int | float) else str(value or "-")

    heads = [[*map(Text, ("Method", *(head for head, *_ in COLUMNS.values()), "Device"))]]
    for own in grouped(found, lambda record: (record["protocol"], record["dataset"])).values():
        rows = [[r["method"], *(shown(r[key], *how[1:]) for key, how in COLUMNS.items()), r["device"]] for r in own]
        notes = ["Times include decoding. On a CPU the memory is the whole process's, at the ends of epochs."]
        notes += [CACHED] if any("cached" in row[2:4] for row in rows) else []
        title = f"Efficiency, {own[0]['protocol']}: {own[0]['dataset']}"
        yield Sheet(title, heads, [[*map(Text, row)] for row in rows], notes)
