"""The user's images with their frozen features, and runs on any of them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path

import torch
from torch import Tensor

from vlprompt.config.merging import to_cfg
from vlprompt.config.schema import Settings
from vlprompt.data.content import ImageSet, content_of
from vlprompt.data.images import Unreadable, faults_in
from vlprompt.data.loader import Loader
from vlprompt.data.sample import Sample, batched
from vlprompt.data.task import Task
from vlprompt.data.views import Views
from vlprompt.engine import command
from vlprompt.engine.experiment import Experiment, TaskSource
from vlprompt.engine.images import Inputs
from vlprompt.engine.registry import find_method
from vlprompt.engine.stores import Stores
from vlprompt.engine.trainer import Trainer

BATCH = 16


def settings_for(trainer: str, options: Settings) -> Settings:
    args = command.parse(["--trainer", trainer, "--dataset-config-file", "folder"])
    args.opts = [word for key, value in options.items() for word in (key, repr(value))]
    return command.read_settings(args)


class Pool:
    """`options` are common to all runs, which write under `scratch`. `reference` is zero-shot CLIP."""

    def __init__(self, task: Task, options: Settings, scratch: Path) -> None:
        self.task, self._options, self._folders = task, options, (scratch / str(number) for number in count())
        self.samples, self.rows = list[Sample](), dict[str, Tensor]()
        self.faults, self.copies, self.seconds_an_image = list[str](), 0, 0.0
        self._contents: set[str] = set()
        self.reference = self.trainer("ZeroshotCLIP", {}, [])
        classes, began = self.reference.classes, time.monotonic()
        self.text = classes.anchors.cpu()
        self.text_seconds = time.monotonic() - began

    def encode(self, samples: Sequence[Sample], enough: Callable[[], bool]) -> list[int]:
        """Take them in turn until there are `enough`. Returns their places. Copies and unreadable files get none."""
        model, first, began = self.reference.model, len(self.samples), time.monotonic()
        loader, views = Loader(model.cfg.DATALOADER.NUM_WORKERS, model.device), model.views(as_seen=True)
        for batch in batched(samples, BATCH * (16 if model.device.type == "cuda" else 1)):
            if enough():
                break
            try:
                pixels = next(loader.stream(views, [batch]))
            except Unreadable:
                faults = faults_in([sample.path for sample in batch], as_seen=True)
                self.faults += filter(None, faults)
                if not (batch := [sample for sample, fault in zip(batch, faults) if not fault]):
                    continue
                pixels = next(loader.stream(views, [batch]))
            for sample, row in zip(batch, model.encoder.frozen(Inputs(pixels)).cpu()):
                if (content := f"{sample.label} {content_of(sample.path)}") in self._contents:
                    self.copies += 1
                else:
                    self._contents.add(content)
                    self.samples.append(sample)
                    self.rows[sample.path] = row
        self.seconds_an_image = self.seconds_an_image or (time.monotonic() - began) / max(1, len(self.samples) - first)
        return [*range(first, len(self.samples))]

    @property
    def labels(self) -> list[int]:
        return [sample.label for sample in self.samples]

    def raw(self, places: Sequence[int]) -> Tensor:
        return torch.stack([self.rows[self.samples[place].path] for place in places])

    def labels_at(self, places: Sequence[int]) -> Tensor:
        return torch.tensor([self.samples[place].label for place in places])

    def trainer(self, name: str, options: Settings, places: Sequence[int]) -> Trainer:
        """One that has yet to train on these images."""
        settings = settings_for(name, self._options | options | {"OUTPUT_DIR": str(next(self._folders))})
        shots = [self.samples[place] for place in places]
        return _Run(self, settings, replace(self.task, splits=("train",), read=lambda split: shots))

    @torch.no_grad()
    def scores(self, trainer: Trainer, places: Sequence[int]) -> Tensor:
        score, images = trainer.model.scorer(trainer.classes), ImageSet([self.samples[p] for p in places], as_seen=True)
        return torch.cat([score(batch).cpu() for batch in trainer.experiment.feed.testing(images)])


class _Run(Trainer):
    def __init__(self, pool: Pool, settings: Settings, task: Task) -> None:
        self.method_class, self._pool, self._own = find_method(settings["TRAINER.NAME"]), pool, task  # type: ignore[misc]
        super().__init__(to_cfg(settings), quiet=True)

    @cached_property
    def experiment(self) -> Experiment:
        experiment = Experiment.fresh(self.settings, TaskSource(lambda *_: self._own, True), self.device, self.log)
        experiment.feed.stores = _Encoded(experiment, self._pool.rows)
        return experiment


class _Encoded(Stores):
    """The test views' features are at hand, in whatever sets the images are asked for."""

    def __init__(self, experiment: Experiment, rows: dict[str, Tensor]) -> None:
        super().__init__(experiment.model, experiment.feed.loader)
        self._rows = rows

    def features(self, images: ImageSet, views: Views) -> Tensor:
        if views.augmentation:
            return super().features(images, views)
        return torch.stack([self._rows[sample.path] for sample in images.samples]).to(self._model.device)
