"""A search's settings, from best to worst."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from vlprompt.config.schema import Settings
from vlprompt.report.sheets import Sheet, Text, figure_of
from vlprompt.report.tables import Cell, Seeds, average, harmonic, measured
from vlprompt.runs.record import Result


@dataclass
class Trial:
    settings: Settings
    results: list[Result]

    @cached_property
    def cells(self) -> dict[str, Cell]:
        """Means over datasets and shots. The last decides."""
        seeds: dict[str, dict[object, Seeds]] = defaultdict(lambda: defaultdict(dict))
        for result in self.results:
            run, settings = result.run, result.run.model.settings
            seeds[run.scored.subset][run.scored.title, settings["DATASET.NUM_SHOTS"]][settings["SEED"]] = (
                result.accuracy
            )
        base, new, whole = (average([*map(measured, seeds[part].values())]) for part in ("base", "new", "all"))
        cells = {"Base": base, "New": new, "HM": harmonic(base, new), "Accuracy": whole}
        return {name: cell for name, cell in cells.items() if cell}

    @property
    def score(self) -> Cell:
        return [*self.cells.values()][-1]


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Without those that could not run everywhere that another did. Of equal ones, the first given is first."""
    most = max(len(trial.results) for trial in trials)
    return sorted((trial for trial in trials if len(trial.results) == most), key=lambda trial: -trial.score.mean)


def ranking_sheet(trainer: str, trials: Sequence[Trial], where: str) -> Sheet:
    keys = list(dict.fromkeys(key for trial in trials for key in trial.settings))
    rows = [
        [
            Text(str(rank)),
            *(Text(str(trial.settings.get(key, ""))) for key in keys),
            *map(figure_of, trial.cells.values()),
        ]
        for rank, trial in enumerate(trials, 1)
    ]
    best, notes = trials[0].score, [f"± is the standard deviation over {trials[0].score.n} seeds."]
    if best.std is None:
        notes = ["There is one seed, so the order may be chance."]
    elif near := sum(best.mean - trial.score.mean <= best.std for trial in trials[1:]):
        notes.append(f"{near} more are within one deviation of the best, so their order may be chance.")
    return Sheet(f"{trainer}, on {where}", [[Text(head) for head in ("Rank", *keys, *trials[0].cells)]], rows, notes)
