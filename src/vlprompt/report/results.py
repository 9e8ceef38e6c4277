"""Collecting finished runs from output trees, ours and other projects'."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePosixPath

from vlprompt.config.schema import Settings
from vlprompt.engine.registry import lookup_dataset
from vlprompt.errors import Refusal, require
from vlprompt.runs.logs import read_log, settings_from_path
from vlprompt.runs.record import RESULT, RUN, Record, read_record

# OpenAI's ViT-B/16, under whatever file name.
PUBLISHED_FINGERPRINT = "93013ccd87423cc4"
# An evaluation's own values of these count; for all else, the training run's do.
TEST_KEYS = ("INPUT.SIZE", "INPUT.INTERPOLATION", "INPUT.PIXEL_MEAN", "INPUT.PIXEL_STD", "TEST.SPLIT")


@dataclass(frozen=True)
class Result:
    """One accuracy. `settings` are those of the training; `dataset` and `classes` are what was scored."""

    folder: Path
    dataset: str
    classes: str
    accuracy: float
    total: int | None
    settings: Settings
    epoch: int | None = None  # of the checkpoint
    defaults: Settings = field(default_factory=dict)  # the method's, when it ran
    history: Sequence[Record] = ()
    model_dir: str = ""
    caveat: str = ""

    @property
    def trainer(self) -> str:
        return str(self.settings["TRAINER.NAME"])

    @property
    def learned(self) -> bool:
        return not self.trainer.startswith("Zeroshot")

    @property
    def seed(self) -> int:
        return int(self.settings.get("SEED", -1))


def collect(roots: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """The results under some folders, and a note for each run that has none."""
    results, notes = [], []
    for folder in dict.fromkeys(folder for root in roots for folder in _run_folders(root)):
        try:
            if result := _read(folder):
                results.append(result)
            else:
                notes.append(f"Not finished: {folder}")
        except Refusal as refusal:
            notes.append(f"Left out: {refusal}")
    trainings: dict[tuple[str, ...], list[Result]] = defaultdict(list)
    for result in results:
        if not result.model_dir:
            trainings[result.folder.parts[-3:]].append(result)
    return [_with_training(result, trainings) for result in results], notes


def _run_folders(root: Path) -> Iterator[Path]:
    require(root.is_dir(), f"{root} is not a folder.")
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        children[:] = [] if real in seen else sorted(name for name in children if not name.startswith("."))
        if real not in seen and any(name in (RESULT, RUN) or name.startswith("log.txt") for name in files):
            yield Path(folder)
        seen.add(real)


def _title(name: str) -> str:
    known = lookup_dataset(name)
    return known.__name__ if known else name


def _read(folder: Path) -> Result | None:
    if record := read_record(folder / RESULT):
        return _from_record(folder, record)
    log = None if (folder / RUN).exists() else read_log(folder)
    if log is None or log.accuracy is None:
        return None
    settings, caveat = log.settings, ""
    if "TRAINER.NAME" not in settings:
        settings, caveat = settings_from_path(folder), "settings not in the log"
        require(settings, f"the log in {folder} has no config, and its path is not one of CoOp's.")
    dataset, model_dir = _title(str(settings.get("DATASET.NAME"))), str(log.arguments.get("model_dir") or "")
    transferred = "imagenet" in PurePosixPath(model_dir).parts if model_dir else "evaluation" in folder.parts[-6:]
    classes = settings.get("DATASET.SUBSAMPLE_CLASSES", "all")
    # Until its training run is found, an evaluation is taken to follow CoOp's scripts.
    trained = {"DATASET.NAME": "ImageNet" if transferred else dataset}
    trained["DATASET.SUBSAMPLE_CLASSES"] = "base" if classes == "new" and (model_dir or caveat) else classes
    epoch = log.arguments.get("load_epoch") if model_dir else None
    return Result(
        folder,
        dataset,
        classes,
        log.accuracy,
        log.total,
        settings | trained,
        epoch,
        model_dir=model_dir,
        caveat=caveat,
    )


def _from_record(folder: Path, record: Record) -> Result:
    model, tested = record["model"], record["settings"]
    settings = model["settings"] | {k: v for k, v in tested.items() if k in TEST_KEYS or k.startswith("TRAINER.")}
    settings["DATASET.TEMPLATE"] = tested["DATASET.TEMPLATE"] or settings["DATASET.TEMPLATE"]
    if model["fingerprint"] == PUBLISHED_FINGERPRINT:
        settings["MODEL.BACKBONE.NAME"] = "ViT-B/16"
    classes = tested["DATASET.SUBSAMPLE_CLASSES"]
    if model.get("assumed") and classes == "new":
        settings["DATASET.SUBSAMPLE_CLASSES"] = "base"
    return Result(
        folder,
        record["dataset"],
        classes,
        100 * record["correct"] / record["total"],
        record["total"],
        settings,
        model["epoch"] if settings["TEST.FINAL_MODEL"] == "last_step" else None,
        model["defaults"],
        record["history"],
        caveat="trained by other code, with settings that its checkpoint does not record"
        if model.get("assumed")
        else "",
    )


def _with_training(result: Result, trainings: dict[tuple[str, ...], list[Result]]) -> Result:
    """An evaluation's log lacks what was set only for training, such as KgCoOp's weight."""
    wanted = PurePosixPath(result.model_dir).parts

    def shared(training: Result) -> int:
        return sum(takewhile(bool, map(eq, wanted[::-1], training.folder.parts[::-1])))

    # The tree may have moved, but the last five parts of CoOp's paths say which run it is.
    best = max(trainings.get(wanted[-3:], []), key=shared, default=None)
    if best is None or shared(best) < min(5, len(wanted)):
        return result
    return replace(result, settings=best.settings | {k: v for k, v in result.settings.items() if k in TEST_KEYS})
