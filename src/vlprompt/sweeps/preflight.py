"""Finding all that is wrong with a sweep before any of it runs, by the checks that `train` makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from vlprompt.config import quirks
from vlprompt.config.validate import validate
from vlprompt.data.content import stat_images
from vlprompt.data.registry import lookup_dataset
from vlprompt.data.task import Task
from vlprompt.engine import command
from vlprompt.engine.classes import ClassList
from vlprompt.engine.experiment import class_list
from vlprompt.engine.model import Model
from vlprompt.engine.registry import methods
from vlprompt.engine.tasks import Library, halved
from vlprompt.errors import Inapplicable, Problems
from vlprompt.files import digest
from vlprompt.sweeps import hosts
from vlprompt.sweeps.jobs import Command, Job


class Preflight:
    """Nothing is written, and no GPU is used."""

    def __init__(self, problems: Problems, library: Library) -> None:
        self._problems, self._library, self._built = problems, library, dict[str, bool]()
        self.skipped: dict[str, None] = {}

    def possible(self, jobs: Sequence[Job]) -> list[Job]:
        """Without those whose method cannot work on their data, for which `skipped` has the reasons."""
        kept = []
        for job in jobs:
            try:
                first, *tests = job.steps
                if self._check(job, first):
                    tests = self._of_its_classes(job)
                for step in tests:
                    self._check(job, step)
                kept.append(replace(job, steps=[first, *tests]))
            except Inapplicable as reason:
                self.skipped[f"Not run: {Path(job.name).parent.as_posix()}: {reason}"] = None
        if not kept:
            self._problems.update(self.skipped)
        return kept

    def _of_its_classes(self, job: Job) -> list[Command]:
        """The evaluations that a class-specific model can do."""
        names = [task and task.classnames for task in map(self._task, job.steps)]
        kept = [step for step, own in zip(job.steps[1:], names[1:]) if own == names[0]]
        reason = f"{job.trainer} learns something for each class, so it cannot score others"
        if len(kept) < len(job.steps) - 1:
            if not kept and job.steps[0].settings["DATASET.SUBSAMPLE_CLASSES"] == "all":
                raise Inapplicable(reason)
            self.skipped[f"Left empty: {reason}"] = None
        return kept

    def _check(self, job: Job, step: Command) -> bool:
        """Returns whether the step's model is class-specific, as far as that is known."""
        settings = step.settings
        if job.entry:
            with self._problems.noted():
                hosts.require_same(step, job.entry, self._library)
            if settings["TRAINER.NAME"] not in methods() or not lookup_dataset(settings["DATASET.NAME"]):
                return False
        task = self._task(step)
        with self._problems.noted(settings["TRAINER.NAME"]):
            if job.entry or not task or (step.model and step in job.remaining()):
                return self._check_config(job, step, task)
            trainer = command.build_trainer(command.parse([*step.words, "USE_CUDA", "False"]), self._library, True)
            trainer.check()
            return trainer.model.method.class_specific
        return False

    def _task(self, step: Command) -> Task | None:
        """None if its images are not whole."""
        settings = step.settings
        with self._problems.noted(settings["DATASET.NAME"]):
            task = halved(self._library.task(settings), settings["DATASET.SUBSAMPLE_CLASSES"])
            for split in (settings["TEST.SPLIT"], *(["train"] if step.trains else [])):
                stat_images(task.samples(split))
            return task
        return None

    def _check_config(self, job: Job, step: Command, task: Task | None) -> bool:
        """For a step whose trainer cannot be built yet. Without its dataset, stand-in classes serve."""
        settings = step.settings
        key = digest(step.trains, settings | {"OUTPUT_DIR": ""} | ({} if step.trains else {"SEED": 0}))
        if key in self._built:
            return self._built[key]
        self._built[key] = False
        method = methods()[settings["TRAINER.NAME"]]
        validate(settings, method.fixed_settings, method.counts_steps)
        if job.entry and any(quirks.alias(name) and value is True for name, value in settings.items()):
            return False  # what that means is the host's business
        listed = class_list(settings, task) if task else ClassList(list("abcd"), settings["DATASET.NAME"], "{}")
        model = Model(settings, listed, torch.device("cpu"))
        self._built[key] = model.method.class_specific
        bound = model.bind(listed)
        if step.trains or not model.method.learns:
            bound.anchor_texts()
        if step.trains:
            model.method.check_training(
                [sample.label for sample in task.samples("train")] if task else [0, 1, 2, 3] * 2
            )
        return self._built[key]
