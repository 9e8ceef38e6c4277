"""A job: one model's training and its evaluations, as train.py commands."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from vlprompt.config.schema import Settings
from vlprompt.runs.logs import read_log
from vlprompt.runs.record import RESULT, RUN


@dataclass(frozen=True)
class Step:
    words: list[str]  # the arguments of train.py
    output: Path
    trains: bool
    settings: Settings  # all that we know of; with a host's own keys, trainer or dataset there is more

    def done(self) -> bool:
        """Our runs end with result.json. A host's own trainer leaves only its log."""
        if (self.output / RUN).exists():
            return (self.output / RESULT).exists()
        log = read_log(self.output)
        return bool(log and log.accuracy is not None)


@dataclass(frozen=True)
class Job:
    name: str
    steps: list[Step]
    log: Path
    entry: Path | None

    def remaining(self) -> list[Step]:
        return [step for step in self.steps if not step.done()]
