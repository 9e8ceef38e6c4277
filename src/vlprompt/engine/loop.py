"""The one training loop: epochs, checkpoints and resuming."""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace

import torch

from vlprompt.engine import evaluation
from vlprompt.engine.cost import Meter
from vlprompt.engine.devices import seeded
from vlprompt.engine.experiment import Experiment
from vlprompt.engine.progress import Progress
from vlprompt.engine.step import Fed, Figures, Step
from vlprompt.files import derive_seed
from vlprompt.runs import checkpoint
from vlprompt.runs.folder import RunFolder, saved_epochs
from vlprompt.runs.log import Log
from vlprompt.runs.record import Cost, Json


class Loop:
    """`on_epoch` gets each epoch's entry of the history, once its checkpoint is written."""

    def __init__(self, experiment: Experiment, folder: RunFolder, log: Log) -> None:
        self._experiment, self._folder, self._log = experiment, folder, log
        self.model, self._cfg = experiment.model, experiment.model.cfg
        self.step, self.meter = Step(self.model), Meter(experiment)
        self._checkpoints = folder.path / self.model.method.checkpoint_folder
        self.epoch, self._steps = 0, 0
        self.history: list[Json] = []
        self.on_epoch: Callable[[Json], object] = lambda figures: None
        # What is scored after each epoch, by its name in the history: classes, split, and whether it picks the model.
        subset, test = experiment.subset, self._cfg.TEST
        subsets = [subset, "new"] if subset == "base" and not self.model.method.class_specific else [subset]
        self._tracked = {each: (each, test.SPLIT, False) for each in subsets if test.EVERY_EPOCH}
        self._tracked |= {"val": (subset, "val", True)} if test.FINAL_MODEL == "best_val" else {}

    def check(self) -> None:
        for subset, split, choosing in self._tracked.values():
            self._experiment.scored(subset, split, choosing)
            self._experiment.classes(subset)

    def run(self, source: RunFolder | None) -> None:
        """Train to the last epoch, from the newest checkpoint of `source` if there is one."""
        if source:
            self._resume(source)
        cfg, method, shots = self._cfg, self.model.method, self._experiment.shots
        assert shots
        costs = [method.epoch_cost(epoch, len(shots)) for epoch in range(self.model.epochs)]
        progress = Progress(
            self._folder.path, self._log, self.epoch, costs, self._steps, cfg.TRAIN.PRINT_FREQ, cfg.INPUT.VIEWS
        )
        with closing(progress):
            for epoch in range(self.epoch, len(costs)):
                self.epoch = epoch
                draws = method.draws(epoch, shots.labels, random.Random(derive_seed("batches", cfg.SEED, epoch)))
                with self.meter.measured(sum(len(draw.indices) for draw in draws) or len(shots)):
                    self.step.start_epoch(epoch)
                    progress.start_epoch(epoch, len(draws), lambda: self.step.optimization.rate)
                    with seeded(self.model.device, "steps", cfg.SEED, epoch):  # for dropout and the like
                        for fed in self._experiment.feed.training(shots, epoch, draws):
                            progress.step(self.forward_backward, fed)
                    figures = self.model.end_epoch(epoch)
                self._after_epoch(progress, figures)

    def _resume(self, source: RunFolder) -> None:
        self.epoch, path = saved_epochs(source.path).popitem()
        saved = checkpoint.read(path)
        self._experiment.load(path, saved)
        self.model.trained = replace(self.model.trained, parameters=saved["vlprompt"].get("parameters", 0))
        self.step.optimization.restore(saved, self.epoch - 1)
        self.history, self._steps, self.meter.cost = saved["history"], saved["steps"], Cost(**saved.get("cost", {}))
        if source is not self._folder:
            for old in (*path.parent.glob(checkpoint.BEST), path):
                checkpoint.write(self._checkpoints / old.name, checkpoint.read(old))
        self._log(f"Resuming after epoch {self.epoch}")

    def forward_backward(self, fed: Fed) -> Figures:
        return self.step(fed, self._experiment.classes(self._experiment.subset))

    def _after_epoch(self, progress: Progress, figures: dict[str, float]) -> None:
        done, epochs, trained = self.epoch + 1, self.model.epochs, self.model.trained
        parameters = list(self.model.method.parameters())
        if parameters and not torch.stack([p.isfinite().all() for p in parameters]).all():
            raise progress.diverged("The weights are")
        count = sum(map(torch.numel, self.step.optimization.trainable))
        self.model.trained = replace(trained, parameters=max(trained.parameters, count))
        for name, (subset, split, choosing) in self._tracked.items():
            predictions = evaluation.predict(self._experiment, subset, self._experiment.scored(subset, split, choosing))
            figures[f"accuracy/{name}"] = predictions.figures()["accuracy"]
            self._log(f"epoch [{done}/{epochs}] {name} {figures[f'accuracy/{name}']:.2f}%")
        progress.curves("epoch", figures)
        saved = self.model.checkpoint() | {"seen": self._experiment.seen.images, "cost": asdict(self.meter.cost)}
        if "val" in self._tracked:
            saved["val_result"] = figures["accuracy/val"]
            if all(saved["val_result"] > earlier["accuracy/val"] for earlier in self.history):
                checkpoint.write(self._checkpoints / checkpoint.BEST, saved)
        self.history.append({"epoch": done, **progress.means(), **figures})
        saved |= self.step.optimization.state() | {"history": self.history, "steps": progress.steps}
        path = checkpoint.write_epoch(self._checkpoints, saved, self._cfg.TRAIN.CHECKPOINT_FREQ)
        if done == epochs:
            self._log(f"Checkpoint saved to {path}")
        self.on_epoch(dict(self.history[-1]))
