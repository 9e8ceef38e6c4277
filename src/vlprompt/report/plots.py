"""A report's plots: few-shot curves, gains over a baseline, and the course of training."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vlprompt.errors import unknown
from vlprompt.report.published import published
from vlprompt.report.report import Report
from vlprompt.report.tables import MEASURED, Table
from vlprompt.runs.record import Json

Plots = Iterator[tuple[str, Figure]]


def draw(report: Report, folder: Path, baseline: str) -> list[Path]:
    """Write each plot that the runs have data for."""
    names = {name for table in report.tables for row in table.rows for name in (row.method, row.name)}
    names |= {paper.method for paper in published("base2new")}
    if baseline not in names:
        raise unknown("baseline", baseline, names)
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        for plots in (_few_shot(report), _gains(report, baseline), _histories(report)):
            for name, figure in plots:
                paths.append(folder / (re.sub(r"[^\w.-]+", "_", name) + ".png"))
                figure.savefig(paths[-1], dpi=150)
    return paths


def _panels(count: int, height: float = 3.3) -> tuple[Figure, list[Axes]]:
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure = Figure((max(6.0, 4.2 * columns), height * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _short(table: Table) -> str:
    return f"mean of {len(table.datasets)} datasets" if len(table.datasets) > 1 else table.dataset


def _few_shot(report: Report) -> Plots:
    if not (tables := [table for table in report.tables if table.shots]):
        return
    figure, panels = _panels(len(tables), 4.0)
    handles: dict[str, Any] = {}
    colours: dict[str, str] = {}
    for table, axes in zip(tables, panels):
        ours = [row for row in table.rows if row.source == MEASURED]
        for row in table.rows:
            points = [(k, cell.mean, cell.std or 0) for column, k in table.shots.items() if (cell := row.cells[column])]
            if points and any(row.basis.like(other.basis) for other in ours):
                name = row.method if row.source == MEASURED else f"{row.method}, published"
                style = "o-" if row.source == MEASURED else ".--"
                colour = colours.setdefault(name, f"C{len(colours)}")
                x, y, spread = zip(*points)
                handles[name] = axes.errorbar(x, y, spread if any(spread) else None, fmt=style, capsize=2, color=colour)
        axes.set(title=_short(table), xlabel="shots per class", ylabel="accuracy (%)", xticks=[*table.shots.values()])
    figure.legend([*handles.values()], [*handles], loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    yield "few_shot", figure


def _gains(report: Report, baseline: str) -> Plots:
    """For each measured row, a bar per dataset. The baseline is a like row, measured if there is one."""
    gains: dict[tuple[str, str, str], dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for table in report.tables:
        by_dataset = not table.compared or table.compared == table.columns  # a transfer's columns are its datasets
        if table.of_ablations or (by_dataset and len(table.datasets) > 1):
            continue
        for row in table.rows:
            candidates = [r for r in table.rows if baseline in (r.method, r.name) and r.basis.like(row.basis)]
            if candidates and row.source == MEASURED and row is not candidates[0]:
                reference = candidates[0]
                against = reference.method + ("" if reference.source == MEASURED else " as published")
                for column in table.columns:
                    ours, theirs = (
                        row.cells[column],
                        reference.cells[column] or reference.cells.get("0 shots"),
                    )
                    if ours and theirs:
                        panel, bar = (column, table.dataset) if by_dataset else ("accuracy", column)
                        gains[table.protocol, row.method, against][panel][bar] = ours.mean - theirs.mean
    for (protocol, method, against), by_panel in gains.items():
        figure, panels = _panels(len(by_panel), 1.2 + 0.3 * max(map(len, by_panel.values())))
        for (title, bars), axes in zip(by_panel.items(), panels):
            names, values = zip(*sorted(bars.items(), key=lambda bar: bar[1]))
            drawn = axes.barh(names, values, color=["C0" if value >= 0 else "C1" for value in values])
            axes.bar_label(drawn, fmt="%+.2f", padding=2, fontsize=8)
            axes.axvline(0, color="black", linewidth=0.8)
            axes.use_sticky_edges = False
            axes.margins(x=0.2)
            axes.set(title=title, xlabel="gain (points)")
        figure.suptitle(f"{method} over {against}, {protocol}")
        yield f"gain_{protocol}_{method}_over_{against}", figure


def _histories(report: Report) -> Plots:
    runs: dict[str, list[Sequence[Json]]] = defaultdict(list)
    for entry in report.entries:
        if entry.result.history:
            part = f"{entry.part} shots" if isinstance(entry.part, int) else entry.part
            runs[f"{report.label(entry.variant)}, {entry.dataset} ({part})"].append(entry.result.history)
    for title, histories in runs.items():
        curves: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for epoch in (epoch for history in histories for epoch in history):
            for name, value in epoch.items():
                curves[name][epoch["epoch"]].append(value)
        means = {name: {epoch: fmean(values) for epoch, values in curve.items()} for name, curve in curves.items()}
        for kind, plot in (("magnitude", _magnitudes), ("accuracy", _accuracies)):
            if own := {n.removeprefix(f"{kind}/"): c for n, c in means.items() if n.startswith(f"{kind}/")}:
                figure = plot(own)
                figure.suptitle(f"{title}, n = {len(histories)}")
                for axes in figure.axes:
                    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
                yield f"{kind}_{title}".rstrip(")"), figure


def _magnitudes(curves: dict[str, dict[int, float]]) -> Figure:
    """Each direction's magnitude while it trains, and all of them at the end (EvoPrompt's Fig. 4a)."""
    towers = list(dict.fromkeys(name.split("/")[0] for name in curves))
    figure, (*panels, final) = _panels(len(towers) + 1)
    for tower, axes in zip(towers, panels):
        own = [curve for name, curve in curves.items() if name.startswith(f"{tower}/")]
        for index, curve in enumerate(own):
            axes.plot([*curve], [*curve.values()], ".-", color=matplotlib.colormaps["viridis"](index / len(own)))
        axes.set(title=f"{tower} tower, a line per direction", xlabel="epoch", ylabel="magnitude, mean over layers")
        final.plot(range(1, len(own) + 1), [curve[max(curve)] for curve in own], "o-", label=tower)
    final.set(title="after training", xlabel="epoch that added the direction")
    final.legend(frameon=False)
    return figure


def _accuracies(curves: dict[str, dict[int, float]]) -> Figure:
    figure, (axes,) = _panels(1)
    for name, curve in curves.items():
        axes.plot([*curve], [*curve.values()], ".-", label=name)
    axes.set(xlabel="epoch", ylabel="accuracy (%)")
    axes.legend(frameon=False)
    return figure
