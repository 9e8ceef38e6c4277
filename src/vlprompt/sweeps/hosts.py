"""Whether a run through a host's train.py is still the one that a sweep asks for.

The host's config, data and trainers cannot be built from here, so a finished step keeps what could be seen of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from vlprompt.backbone.clip import load_clip
from vlprompt.config import quirks
from vlprompt.config.labels import same_value
from vlprompt.config.schema import BACKBONE, differing, is_decisive
from vlprompt.data.content import ImageSet
from vlprompt.data.registry import lookup_dataset
from vlprompt.engine.tasks import Library, halved
from vlprompt.errors import Refusal
from vlprompt.files import digest, read_json, user_path, write_json
from vlprompt.runs.folder import RunFolder, require_no_differences
from vlprompt.runs.record import Json
from vlprompt.runs.source import source_in
from vlprompt.sweeps.jobs import Command

ASKED = "sweep.json"


def _asked(step: Command, entry: Path, library: Library) -> Json:
    settings, trainer = step.settings, step.settings["TRAINER.NAME"]
    asked = {key: repr(value) for key, value in step.given.items() if is_decisive(key) and key != BACKBONE}
    files = sorted([*entry.parent.glob("*.py"), *entry.parent.glob("trainers/**/*.py")])
    defining = [path for path in files if f"class {trainer}".encode() in path.read_bytes()]
    asked[f"the code of {trainer}"] = digest([source_in(path, trainer, [entry.parent]) for path in defining])
    backbone = step.given.get(BACKBONE, "")
    is_file = user_path(backbone).is_file()
    asked["the backbone"] = load_clip(backbone, torch.device("cpu")).weights.fingerprint if is_file else backbone
    if lookup_dataset(settings["DATASET.NAME"]):
        with suppress(Refusal):  # the host may read what we cannot
            task = halved(library.task(settings), settings["DATASET.SUBSAMPLE_CLASSES"])
            asked["the test images"] = digest(ImageSet(task.samples(settings["TEST.SPLIT"]), False).contents)
            if step.trains:
                asked["the training images"] = digest(sorted(ImageSet(task.samples("train"), False).contents))
    return asked


def record_asked(step: Command, entry: Path) -> None:
    write_json(step.output / ASKED, _asked(step, entry, Library(lambda line: None)))


def require_same(step: Command, entry: Path, library: Library) -> None:
    require_no_differences(step.output, list(dict.fromkeys(_differences(step, entry, library))))


def _differences(step: Command, entry: Path, library: Library) -> Iterator[str]:
    folder, log = RunFolder(step.output), step.host_log()
    if (step.output / ASKED).is_file() and step.has_result():
        there, here = read_json(step.output / ASKED), _asked(step, entry, library)
        for key in sorted(key for key in there.keys() | here.keys() if there.get(key) != here.get(key)):
            is_setting = not key.startswith("the ")
            yield f"{key}: {there.get(key, 'unset')} there, {here.get(key, 'unset')} now" if is_setting else key
    elif step.trains and (log or folder.holds_work()):
        record = folder.record()
        recorded = record.settings if record else log.settings if log else {}
        given = {quirks.canonical(key): value for key, value in step.given.items()}
        for key in differing(recorded, given, [BACKBONE]):
            if is_decisive(key) and not same_value(key, recorded[key], given[key]):
                yield f"{key}: {recorded[key]!r} there, {given[key]!r} now"
