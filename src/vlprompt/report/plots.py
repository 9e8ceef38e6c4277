"""A report's plots, one column or two wide. Markers, dashes and hatching tell rows apart without colour."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vlprompt.errors import unknown
from vlprompt.files import digest
from vlprompt.report.choice import matches
from vlprompt.report.ranking import Trial
from vlprompt.report.report import Report
from vlprompt.report.tables import MEASURED, Table, TableRow, grouped
from vlprompt.runs.record import Json

COLUMN, PAGE = 3.4, 7.0  # inches
STYLE: Any = {
    "text.parse_math": False,
    "font.size": 8,
    "axes.titlesize": 8,
    "figure.titlesize": 8,
    "legend.fontsize": 7,
}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "pdf.fonttype": 42}
MARKERS, HATCHES = "osD^vP*X<>ph", ("", "////", "", "....", "xxxx")
COLOURS, FILLS = ("#000000", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00"), ("#CFE3F3", "#FFFFFF", "#1F4E79")
Plots = Iterator[tuple[str, str, Figure]]  # a name and a caption for each


class Picture(NamedTuple):
    path: Path
    caption: str
    wide: bool


def save(make: Callable[[], Figure], folder: Path, name: str, suffix: str) -> Path:
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_") + ("" if name.isascii() else f"_{digest(name)[:4]}")
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):
        make().savefig(folder / f"{stem}.{suffix}", dpi=250)
    return folder / f"{stem}.{suffix}"


def draw(report: Report, folder: Path, baseline: str, suffix: str) -> list[Picture]:
    """Write each plot that the runs have data for."""
    every = [row for table in report.all_tables for row in table.rows]
    if baseline != "ZeroshotCLIP" and not any(matches(baseline, row) for row in every):
        raise unknown("baseline", baseline, {row.method for row in every})
    with matplotlib.rc_context(STYLE):
        return [
            Picture(save(lambda: figure, folder, name, suffix), caption, figure.get_figwidth() > COLUMN)  # noqa: B023
            for plots in (_base_and_new(report), _few_shot(report), _gains(report, baseline), _histories(report))
            for name, caption, figure in plots
        ]


def _panels(count: int, height: float = 2.0, legend_lines: int = 0) -> tuple[Figure, list[Axes]]:
    columns = count if count < 4 else 4 if count > 4 else 2
    rows = math.ceil(count / columns)
    figure = Figure((COLUMN if count == 1 else PAGE, height * rows + 0.2 + 0.14 * legend_lines), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _look(number: int, own: bool = True) -> dict[str, Any]:
    colour = COLOURS[number % len(COLOURS)] if own else "0.5"
    line = {"linestyle": "-" if own else ":", "linewidth": 1.3 if own else 0.8, "zorder": 3 if own else 2}
    return line | {
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": 4,
        "color": colour,
        "mfc": colour if own else "w",
    }


def _name(row: TableRow) -> str:
    return row.method if row.source == MEASURED else f"{row.method} (published)"


def _short(table: Table) -> str:
    return f"Mean of {len(table.datasets)} datasets" if len(table.datasets) > 1 else table.dataset


def _beside_ours(table: Table) -> list[TableRow]:
    """The measured rows, and one published row of each method that can be compared with them."""
    ours = [row for row in table.rows if row.source == MEASURED]
    like = [row for row in table.rows if any(row.basis.like(other.basis) for other in ours)]
    return [rows[0] for rows in grouped(like, _name).values()]


def _base_and_new(report: Report) -> Plots:
    """For the widest mean. Of the published rows, those of the measured methods or those that were chosen."""
    if table := next((t for t in report.tables if "HM" in t.columns and not t.of_ablations), None):
        ours = {row.name for row in table.rows if row.source == MEASURED}
        rows = [row for row in _beside_ours(table) if row.cells["HM"] and (report.has_choice or row.name in ours)]
        figure, (axes,) = _panels(1, 2.2, math.ceil(len(rows) / 2))
        for number, row in enumerate(rows):
            if (base := row.cells["Base"]) and (new := row.cells["New"]):
                look: Any = _look(number, row.source == MEASURED) | {"linestyle": "none", "markersize": 5}
                axes.errorbar(base.mean, new.mean, new.std, base.std, elinewidth=0.6, label=_name(row), **look)
        axes.set(title=_short(table), xlabel="Base classes (%)", ylabel="New classes (%)")
        if rows:
            figure.legend(loc="outside lower center", ncols=2)
            yield "base_and_new", "Accuracy on base and on new classes, with the deviation over seeds", figure


def _few_shot(report: Report) -> Plots:
    if not (tables := [table for table in report.tables if table.shots]):
        return
    names = list(dict.fromkeys(_name(row) for table in tables for row in _beside_ours(table)))
    across = 2 if len(tables) == 1 else 4
    figure, panels = _panels(len(tables), 2.2, math.ceil(len(names) / across))
    handles: dict[str, Any] = {}
    for table, axes in zip(tables, panels):
        for row in _beside_ours(table):
            if points := [
                (k, cell.mean, cell.std or 0) for column, k in table.shots.items() if (cell := row.cells[column])
            ]:
                x, y, spread = zip(*points)
                look = _look(names.index(_name(row)), row.source == MEASURED)
                handles[_name(row)] = axes.errorbar(x, y, spread if any(spread) else None, elinewidth=0.6, **look)
        axes.set(title=_short(table), xlabel="Shots per class", ylabel="Accuracy (%)", xticks=[*table.shots.values()])
    figure.legend([*handles.values()], [*handles], loc="outside lower center", ncols=across)
    yield "few_shot", "Accuracy by the number of shots", figure


def _gains(report: Report, baseline: str) -> Plots:
    """For each measured row, bars by dataset. The baseline is a like row, measured if there is one."""
    gains: dict[tuple[str, str, str], dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    whole = {table.title: table for table in report.all_tables}
    for table in report.tables:
        by_dataset = not table.compared or table.compared == table.columns  # a transfer's columns are its datasets
        if table.of_ablations or (by_dataset and len(table.datasets) > 1):
            continue
        for row in (row for row in table.rows if row.source == MEASURED):
            like = (
                other for other in whole[table.title].rows if matches(baseline, other) and other.basis.like(row.basis)
            )
            if (reference := next(like, None)) and reference.cells is not row.cells:
                against = report.shown(reference.method) + ("" if reference.source == MEASURED else " as published")
                for column in table.columns:
                    ours, theirs = row.cells[column], reference.cells[column] or reference.cells.get("0 shots")
                    if ours and theirs:
                        series, bar = (column, table.dataset) if by_dataset else ("Accuracy", column)
                        gains[table.protocol, row.method, against][series][bar] = ours.mean - theirs.mean
    for (protocol, method, against), by_series in gains.items():
        last = [*by_series.values()][-1]
        names = sorted({name for bars in by_series.values() for name in bars}, key=lambda name: -last.get(name, 0))
        figure, (axes,) = _panels(1, 0.8 + 0.14 * len(names) * (len(by_series) + 0.5), 1)
        step = 0.85 / len(by_series)
        for number, (series, bars) in enumerate(by_series.items()):
            places = [names.index(name) + (number - (len(by_series) - 1) / 2) * step for name in bars]
            look: Any = {"color": FILLS[number % 3], "hatch": HATCHES[number % 5], "edgecolor": "k", "linewidth": 0.4}
            axes.bar_label(
                axes.barh(places, [*bars.values()], step, label=series, **look), fmt="%+.1f", padding=2, fontsize=7
            )
        axes.axvline(0, color="black", linewidth=0.8)
        axes.use_sticky_edges = False
        axes.margins(x=0.2, y=0.03)
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()
        axes.set_xlabel("Gain (points)")
        figure.suptitle(f"{method} over {against}", wrap=True)
        figure.legend(loc="outside lower center", ncols=3)
        yield f"gain_{protocol}_{method}_over_{against}", f"{method} less {against}, {protocol}", figure


def sensitivity(trainer: str, trials: Sequence[Trial]) -> Figure:
    """A panel for each key, with the others at their best. `trials` are ranked."""
    best = trials[0].settings
    figure, panels = _panels(len(best), legend_lines=1)
    for key, axes in zip(best, panels):
        line = [t for t in trials if key in t.settings and t.settings | {key: best[key]} == best]
        line.sort(key=lambda t: (0, v, "") if isinstance(v := t.settings[key], int | float) else (1, 0, str(v)))
        for number, column in enumerate(reversed(trials[0].cells)):
            means, spread = zip(*((trial.cells[column].mean, trial.cells[column].std or 0) for trial in line))
            look: Any = _look(number) | {"linestyle": ("-", "--", ":")[number], "elinewidth": 0.6, "capsize": 2}
            axes.errorbar(range(len(line)), means, spread, label=column if axes is panels[0] else None, **look)
        axes.set_xticks(range(len(line)), [str(trial.settings[key]) for trial in line])
        axes.set(xlabel=key.removeprefix("TRAINER."), ylabel="Validation accuracy (%)")
    figure.suptitle(trainer)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _histories(report: Report) -> Plots:
    runs: dict[str, list[Sequence[Json]]] = defaultdict(list)
    for entry in report.entries:
        if len(entry.result.history) > 1 and report.is_shown(entry.variant):
            part = f"{entry.part} shots" if isinstance(entry.part, int) else entry.part
            runs[f"{report.shown(report.label(entry.variant))}, {entry.dataset} ({part})"].append(entry.result.history)
    for title, histories in runs.items():
        curves: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for epoch in (epoch for history in histories for epoch in history):
            for name, value in epoch.items():
                curves[name][epoch["epoch"]].append(value)
        means = {name: {epoch: fmean(values) for epoch, values in curve.items()} for name, curve in curves.items()}
        for kind, plot in (("magnitude", _magnitudes), ("accuracy", _accuracies)):
            if own := {n.removeprefix(f"{kind}/"): c for n, c in means.items() if n.startswith(f"{kind}/")}:
                figure = plot(own)
                figure.suptitle(f"{title}, n = {len(histories)}", wrap=True)
                for axes in figure.axes:
                    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
                yield f"{kind}_{title}", f"{kind.capitalize()} by epoch: {title}", figure


def _magnitudes(curves: dict[str, dict[int, float]]) -> Figure:
    """Each direction's magnitude while it trains, and all of them at the end (EvoPrompt's Fig. 4a)."""
    towers = list(dict.fromkeys(name.split("/")[0] for name in curves))
    figure, (*panels, final) = _panels(len(towers) + 1)
    for number, (tower, axes) in enumerate(zip(towers, panels)):
        own = [curve for name, curve in curves.items() if name.startswith(f"{tower}/")]
        for index, curve in enumerate(own):
            axes.plot([*curve], [*curve.values()], ".-", color=matplotlib.colormaps["viridis"](0.9 * index / len(own)))
        axes.set(title=f"{tower.capitalize()} tower, a line per direction", xlabel="Epoch", ylabel="Mean magnitude")
        final.plot(range(1, len(own) + 1), [curve[max(curve)] for curve in own], label=tower, **_look(number))
    final.set(title="After training", xlabel="Epoch that added the direction")
    final.legend()
    return figure


def _accuracies(curves: dict[str, dict[int, float]]) -> Figure:
    figure, (axes,) = _panels(1)
    for number, (name, curve) in enumerate(curves.items()):
        axes.plot([*curve], [*curve.values()], label=name, markevery=max(1, len(curve) // 10), **_look(number))
    axes.set(xlabel="Epoch", ylabel="Accuracy (%)")
    axes.legend()
    return figure
