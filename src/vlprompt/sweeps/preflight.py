"""Finding all that is wrong with a sweep before any of it runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch

from vlprompt.config.validate import validate
from vlprompt.data.dataset import Dataset
from vlprompt.data.task import Task, few_shot_task, stat_images
from vlprompt.engine.classes import ClassList
from vlprompt.engine.model import Model, decisive_settings
from vlprompt.engine.registry import find_dataset, lookup_dataset, methods
from vlprompt.files import digest
from vlprompt.runs.folder import RunFolder
from vlprompt.sweeps.jobs import Job, Step
from vlprompt.sweeps.plan import Problems


class Preflight:
    """Each dataset is listed once and each distinct config is built once, on the CPU."""

    def __init__(self, problems: Problems) -> None:
        self._problems, self._seen = problems, set[str]()
        self._dataset = cache(self._open)
        self._task = cache(self._checked_task)

    def check(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            for step in job.steps:
                if step.settings["TRAINER.NAME"] in methods():
                    self._check_folder(job, step)
                    if not step.done() and (lookup_dataset(step.settings["DATASET.NAME"]) or not job.entry):
                        self._check_step(job, step)

    def _check_folder(self, job: Job, step: Step) -> None:
        folder, settings = RunFolder(step.output), decisive_settings(step.settings)
        with self._problems.noted():
            if folder.identity() or not (job.entry or step.done()):
                # A host has defaults of its own, which cannot be seen from here.
                compared = [key for key in settings if not job.entry or key.startswith("OPTIM.")]
                folder.require_same({"settings": {key: settings[key] for key in compared}})

    def _open(self, name: str, root: str) -> Dataset:
        dataset = find_dataset(name)(Path(root))
        dataset.read = cache(dataset.read)  # type: ignore[method-assign]
        return dataset

    def _checked_task(self, name: str, root: str, shots: int, seed: int, classes: str, split: str) -> Task | None:
        """None if the split is not whole."""
        with self._problems.noted(name):
            dataset = self._dataset(name, root)
            task = few_shot_task(dataset, shots, 0, seed, classes, lambda line: None)
            stat_images(task.samples(split))
            return task
        return None

    def _check_step(self, job: Job, step: Step) -> None:
        settings = step.settings
        name, root, classes = (settings[f"DATASET.{key}"] for key in ("NAME", "ROOT", "SUBSAMPLE_CLASSES"))
        task = self._task(name, root, -1, 0, classes, settings["TEST.SPLIT"])
        if task and step.trains:
            task = self._task(name, root, settings["DATASET.NUM_SHOTS"], settings["SEED"], classes, "train")
            if task and settings["TEST.FINAL_MODEL"] == "best_val":
                self._task(name, root, -1, 0, classes, "val")
        key = digest(step.trains, settings | {"SEED": 0, "OUTPUT_DIR": ""})
        if key in self._seen:
            return
        self._seen.add(key)
        with self._problems.noted(settings["TRAINER.NAME"]):
            validate(settings)
            # Without its dataset, a config is still checked, on stand-in classes.
            template = settings["DATASET.TEMPLATE"] or (task.template if task else "{}")
            listed = ClassList(task.classnames if task else list("abcd"), name, template)
            if job.entry and any(value is True for k, value in settings.items() if k.endswith("CTX_INIT")):
                return  # what that means is the host's business
            trained = (
                job.steps[0].settings["DATASET.SUBSAMPLE_CLASSES"],
                job.steps[0].settings["DATASET.NAME"],
            )
            model = Model(settings, listed, torch.device("cpu"))
            model.require_usable(same_classes=trained == (classes, name))
            bound = model.bind(listed)
            if step.trains or not model.method.learns:
                bound.anchor_texts()
            if step.trains:
                labels = [sample.label for sample in task.samples("train")] if task else [0, 1, 2, 3] * 2
                model.method.check_training(labels)
