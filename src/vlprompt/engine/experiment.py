"""One model with its data: what it trains on, what it may be scored on, and the record that says so."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import torch

from vlprompt.config.recipes import shipped_recipes
from vlprompt.config.schema import Settings
from vlprompt.data.content import ImageSet, content_of
from vlprompt.data.dataset import class_key
from vlprompt.data.descriptions import read_descriptions
from vlprompt.data.registry import name_and_key
from vlprompt.data.task import Task
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.feed import Feed
from vlprompt.engine.idle import idle_settings
from vlprompt.engine.model import Model, decisive_settings
from vlprompt.engine.registry import code_of
from vlprompt.engine.seen import Seen, is_its_dataset
from vlprompt.engine.shots import TrainingSet
from vlprompt.engine.tasks import LEAST_CLASSES, halved, require_new, unseen
from vlprompt.errors import require, some
from vlprompt.files import digest, user_path
from vlprompt.runs import checkpoint
from vlprompt.runs.describe import evaluation_labels, model_labels, protocol_of
from vlprompt.runs.record import Data, Run

Say = Callable[[str], None]


class TaskSource:
    """Where tasks come from. Ours gives all classes, and a host's gives each half itself."""

    def __init__(self, task: Callable[[Settings, str], Task], gives_halves: bool) -> None:
        self.task, self.gives_halves = task, gives_halves

    def of(self, settings: Settings, subset: str) -> Task:
        return self.task(settings, subset) if self.gives_halves else halved(self.task(settings, "all"), subset)


def class_list(settings: Settings, task: Task) -> ClassList:
    listed = ClassList(task.classnames, name_and_key(settings["DATASET.NAME"])[0], task.template)
    if file := settings["DATASET.DESCRIPTIONS"]:
        listed = replace(listed, descriptions=read_descriptions(user_path(file), task.classnames))
    return listed.with_template(settings["DATASET.TEMPLATE"])


class Experiment:
    """A fresh model, until `train_on` gives it shots, or one that was `loaded` from a checkpoint."""

    def __init__(self, model: Model, source: TaskSource, log: Say, seen: Seen | None = None) -> None:
        self.model, self.feed, self._source, self._log = model, Feed(model), source, log
        self.settings, self.subset = model.settings, model.settings["DATASET.SUBSAMPLE_CLASSES"]
        self.name = name_and_key(self.settings["DATASET.NAME"])[0]
        self.idle = idle_settings(type(model.method), self.settings)
        self.was_loaded, self._inherited = seen is not None, seen or Seen()
        self.shots: ImageSet | None = None
        self.task, self.classes = cache(self._task), cache(self._classes)
        self.offered, self.scored = cache(self._offered), cache(self._scored)
        if summary := model.method.extra_repr():
            log(summary)

    @classmethod
    def fresh(cls, settings: Settings, source: TaskSource, device: torch.device, log: Say) -> Experiment:
        task = source.of(settings, settings["DATASET.SUBSAMPLE_CLASSES"])
        log(f"Loading CLIP (backbone: {settings['MODEL.BACKBONE.NAME']})")
        experiment = cls(Model(settings, class_list(settings, task), device), source, log)
        experiment._label()
        return experiment

    @classmethod
    def loaded(
        cls,
        run: Path,
        epoch: int | None,
        settings: Settings,
        source: TaskSource,
        device: torch.device,
        log: Say,
        typed: Collection[str],
    ) -> Experiment:
        path, saved = checkpoint.read_from_run(run, epoch)
        log(f'Loading weights from "{path}" (epoch = {saved.get("epoch")})')
        subset = settings["DATASET.SUBSAMPLE_CLASSES"]
        model = Model.restored(
            path, saved, settings, lambda: class_list(settings, source.of(settings, subset)), device, log, typed
        )
        seen = Seen.stored(path, saved, model.trained, user_path(settings["DATASET.ROOT"]))
        experiment = cls(model, source, log, seen)
        if model.trained.assumed:  # as in CoOp's scripts, new classes follow a training on the base ones
            half = {"DATASET.SUBSAMPLE_CLASSES": "all" if subset == "all" else "base"}
            model.trained = replace(model.trained, settings=model.trained.settings | half)
            experiment._label()
        return experiment

    def _label(self) -> None:
        trained = self.model.trained
        labels = model_labels(trained, shipped_recipes(), self.settings["RUN.ABLATION"], self.idle)
        self.model.trained = replace(trained, labels=labels, chosen_on=self.settings["RUN.CHOSEN_ON"])

    # Classes and images

    @cached_property
    def own_dataset(self) -> bool:
        """Whether this is the dataset that the model was trained on. Another project's is taken to be."""
        if not self.was_loaded or self.model.trained.assumed:
            return True
        task = self._source.task(self.settings, self.subset if self._source.gives_halves else "all")
        return is_its_dataset(self.model.trained, self._inherited, self.name, task)

    def _task(self, subset: str) -> Task:
        trained = self.model.trained
        if not self.was_loaded or trained.assumed or not self.own_dataset:
            return self._source.of(self.settings, subset)
        if not self._source.gives_halves:
            return halved(self._source.task(self.settings, "all"), subset, trained, self._inherited)
        task = self._source.task(self.settings, subset)
        if subset == "new" != trained.data.subset and not (task.official and trained.data.subset == "base"):
            require_new(task, trained)
        return task

    def _classes(self, subset: str) -> Classes:
        listed, trained = class_list(self.settings, self.task(subset)), ClassList(**self.model.trained.classes)
        require(len(listed) >= LEAST_CLASSES, f"This needs 2 or more classes, and there is only {some(listed.names)}.")
        if trained.custom_template and not listed.custom_template and trained.dataset == listed.dataset:
            listed = listed.with_template(trained.templates)
        if trained.descriptions and not listed.descriptions and trained.dataset == listed.dataset:
            listed = replace(listed, descriptions=trained.descriptions)
        return self.model.bind(listed)

    def _offered(self, subset: str, split: str) -> ImageSet:
        return ImageSet(self.task(subset).samples(split), self.task(subset).as_seen)

    def _scored(self, subset: str, split: str, choosing: bool = False) -> ImageSet:
        """The images that may be scored, or with `choosing` those that may pick the best epoch."""
        trained, task = self.model.trained, self.task(subset)
        chosen_here = split == "val" and trained.settings["TEST.FINAL_MODEL"] == "best_val" and not choosing
        official = task.official and trained.data.official and not chosen_here
        if not self.was_loaded and official and self.shots is self.drawn and not self._inherited.images:
            return self.offered(subset, split)  # nothing needs to be read
        seen = self._trained_on.of_classes() if choosing else self.seen
        require(
            seen.complete or official or trained.assumed or not self.was_loaded or not self.own_dataset,
            "This model was saved in format 1, which lists its training images by path, and they are no longer "
            "there. Its test images cannot be told from them. Put them back under the names that its shots.json has.",
        )
        return unseen(self.offered(subset, split), seen, official, self._log)

    # Training

    @cached_property
    def drawn(self) -> ImageSet | None:
        return self.offered(self.subset, "train") if self.model.method.learns and not self.was_loaded else None

    @cached_property
    def _trained_on(self) -> Seen:
        return self._inherited | (Seen.of(self.shots, self.task(self.subset).classnames) if self.shots else Seen())

    @cached_property
    def seen(self) -> Seen:
        chooses = self.shots and self.settings["TEST.FINAL_MODEL"] == "best_val"
        return (Seen.of(self.offered(self.subset, "val"), None) if chooses else Seen()) | self._trained_on

    def train_on(self, shots: ImageSet) -> None:
        """Check the shots, and make them the model's."""
        self.shots, task, counts = shots, self.task(self.subset), Counter(shots.labels)
        empty = [name for label, name in enumerate(self.classes(self.subset).listed.names) if not counts[label]]
        require(not empty, f"These classes have no training images: {some(empty)}.")
        wanted = self.settings["DATASET.NUM_SHOTS"]
        require(
            not self.settings["DATASET.SHOTS_FILE"] or wanted == max(counts.values()),
            f"DATASET.SHOTS_FILE has {max(counts.values())} images of a class. Set DATASET.NUM_SHOTS to that.",
        )
        if short := [f"{task.classnames[label]} ({count})" for label, count in counts.items() if count < wanted]:
            self._log(f"Classes with fewer than {wanted} images use all that they have: {some(short, 20)}")
        self._log(f"Training on {len(shots):,} images")
        method = self.model.method
        if method.class_specific and self.subset == "base":
            self._log(f"{type(method).__name__} learns something for each class, so it cannot score the new classes")
        method.shots = TrainingSet(self)
        method.check_training(shots.labels)
        data = self._data(shots, with_contents=False)
        self.model.trained = replace(self.model.trained, data=data, epochs=self.model.epochs)

    def load(self, path: Path, saved: checkpoint.Checkpoint) -> None:
        """Take the weights of a checkpoint, to train on from or to end with."""
        self._log(f'Loading weights from "{path}"')
        self.model.load(path, saved, class_list(self.settings, self.task(self.subset)), self._log)
        self.classes.cache_clear()  # the context may have another length now

    def inherit(self, path: Path, saved: checkpoint.Checkpoint) -> None:
        """Know what the weights of an earlier training have seen."""
        if earlier := checkpoint.described(path, saved):
            seen = Seen.stored(path, saved, earlier, user_path(self.settings["DATASET.ROOT"]))
            same = is_its_dataset(earlier, seen, self.name, self.task(self.subset))
            self._inherited = seen if same else seen.without_classes()

    # The record

    def _data(self, images: ImageSet | None, with_contents: bool) -> Data:
        task = self.task(self.subset)
        return Data(
            name=self.name,
            title=task.title,
            place=task.place,
            official=task.official,
            subset=self.subset if "train" in task.splits else "all",
            classes=digest(task.classnames),
            listing=images.listing if images else "",
            contents=digest(images.contents) if images and with_contents else "",
        )

    def record(self, split: str | None, weights: str | None, finished: bool) -> Run:
        """`split` is None for a training without a test. The scored images are read only for a `finished` run."""
        trained, method = self.model.trained, type(self.model.method)
        if self.shots:
            initial = user_path(self.settings["MODEL.INIT_WEIGHTS"])
            initial_name = content_of(str(initial)) if os.path.isfile(initial) else ""
            trained = replace(trained, data=self._data(self.shots, with_contents=True), initial=initial_name)
            self.model.trained = trained
        settings = decisive_settings(self.settings) | ({"TEST.SPLIT": split} if split else {})
        scored = self._data(self.offered(self.subset, split) if split else None, finished)
        transferred = not self.own_dataset if trained.learned else self.settings["RUN.PROTOCOL"] == "cross-dataset"
        code = code_of(method)
        edited = code.source and trained.revision not in ("", code.revision)
        listed = self.classes(self.subset).listed
        described = listed.descriptions
        return Run(
            kind="train" if self.shots else "test",
            protocol=protocol_of(scored, transferred),
            settings=settings,
            model=trained,
            scored=scored,
            labels=evaluation_labels(trained, settings, shipped_recipes()),
            weights=weights,
            source="" if self.own_dataset else trained.data.title or "another folder",
            precision=self.model.precision,
            drawn=self.drawn.listing if self.drawn else "",
            descriptions=digest([described.get(class_key(name)) for name in listed.names]) if described else "",
            remarks=[f"scored with other code ({code.revision}) than it was trained with"] if edited else [],
        )
