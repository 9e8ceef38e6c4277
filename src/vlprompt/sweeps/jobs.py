"""A job: one model's training and its evaluations, as train.py commands."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from vlprompt.config.schema import Settings
from vlprompt.runs.dassl_logs import DasslLog, read_logs
from vlprompt.runs.folder import RUN, RunFolder


@dataclass(frozen=True)
class Command:
    words: list[str]  # the arguments of train.py
    output: Path
    trains: bool
    settings: Settings  # with our defaults for all that is not given
    given: Settings  # by its files and pairs. A host has defaults and keys of its own
    model: Path | None = None  # the training that it scores

    def host_log(self) -> DasslLog | None:
        """A host's own trainer leaves no record but this."""
        logs = [] if (self.output / RUN).exists() else read_logs(self.output)
        return next((log for log in reversed(logs) if log.final and not (self.trains and log.evaluates)), None)

    def has_result(self) -> bool:
        return RunFolder(self.output).finished() or bool(self.host_log())

    def is_stale(self) -> bool:
        """Whether its result is of other weights than its training has now."""
        own, trained = (RunFolder(folder).result() if folder else None for folder in (self.output, self.model))
        return bool(own and trained and own.run.weights != trained.run.weights)


@dataclass(frozen=True)
class Job:
    name: str
    steps: list[Command]
    log: Path
    entry: Path | None
    recipe_files: tuple[tuple[Path, str], ...] = ()  # to be written for a host, which reads no _BASE_
    trainer: str = ""

    @property
    def images(self) -> tuple[str, str, int, int]:
        """Jobs that have this in common train on the same images, and may share their features."""
        settings = self.steps[0].settings
        return settings["DATASET.NAME"], settings["DATASET.FOLDER"], settings["SEED"], settings["DATASET.NUM_SHOTS"]

    def remaining(self) -> list[Command]:
        """If the training is among them, so is every evaluation."""
        todo = [step for step in self.steps if not step.has_result() or step.is_stale()]
        return self.steps if any(step.trains for step in todo) else todo
