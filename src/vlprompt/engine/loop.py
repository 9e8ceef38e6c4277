"""The one training loop: epochs, checkpoints and resuming."""

from __future__ import annotations

import random
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from vlprompt.engine import evaluation
from vlprompt.engine.encoder import Images
from vlprompt.engine.experiment import Experiment
from vlprompt.engine.method import Batch
from vlprompt.engine.model import seeded
from vlprompt.engine.optim import Optimization
from vlprompt.engine.progress import Progress
from vlprompt.files import derive_seed
from vlprompt.runs import checkpoint
from vlprompt.runs.folder import RunFolder, saved_epochs
from vlprompt.runs.log import Log
from vlprompt.runs.record import Json


class Loop:
    def __init__(self, experiment: Experiment, folder: RunFolder, log: Log) -> None:
        self._experiment, self._folder, self._log = experiment, folder, log
        self.model, self._cfg = experiment.model, experiment.model.cfg
        self.optimization = Optimization(self.model.method, self.model.device, self.model.encoder.dtype)
        self._checkpoints = folder.path / self.model.method.checkpoint_folder
        self.epoch, self._steps = 0, 0
        self.history: list[Json] = []
        # What is scored after each epoch, by its name in the history: classes, split, and whether it picks the model.
        subset, test = experiment.subset, self._cfg.TEST
        subsets = [subset, "new"] if subset == "base" else [subset]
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
        costs = [method.epoch_cost(epoch, len(shots)) for epoch in range(cfg.OPTIM.MAX_EPOCH)]
        progress = Progress(self._folder.path, self._log, self.epoch, costs, self._steps, cfg.TRAIN.PRINT_FREQ)
        with closing(progress):
            for epoch in range(self.epoch, len(costs)):
                self.epoch = epoch
                self.before_epoch()
                draws = method.draws(epoch, shots.labels, random.Random(derive_seed("batches", cfg.SEED, epoch)))
                progress.start_epoch(epoch, len(draws), self.optimization.rate)
                with seeded(self.model.device, "steps", cfg.SEED, epoch):  # for dropout and the like
                    for batch in self._experiment.feed.training(shots, epoch, draws):
                        progress.step(self.forward_backward, batch)
                self._after_epoch(progress)

    def _resume(self, source: RunFolder) -> None:
        self.epoch, path = saved_epochs(source.path).popitem()
        saved = checkpoint.read(path)
        self._experiment.load(path, saved)
        self.optimization.restore(saved, self.epoch - 1)
        self.history, self._steps = saved["history"], saved["steps"]
        if source is not self._folder:
            for old in (*path.parent.glob(checkpoint.BEST), path):
                checkpoint.write(self._checkpoints / old.name, checkpoint.read(old))
        self._log(f"Resuming after epoch {self.epoch}")

    def before_epoch(self) -> None:
        self.model.start_epoch(self.epoch)
        self.optimization.start_epoch(self.epoch)

    def forward_backward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """One step on a batch with "img" (or frozen "features") and "label". Returns figures for the log."""
        device, classes = self.model.device, self._experiment.classes(self._experiment.subset)
        if "features" in batch:
            images = Images(batch["features"], batch["features"])
        else:
            images = self.model.images(batch["img"].to(device), training=True)
        losses, logits, labels = self.model.method(Batch(images, batch["label"].to(device), classes, batch.get("plan")))
        self.optimization.step(losses, batch.get("update", True))
        parts = {name: loss.detach() for name, loss in losses.items()}
        accuracy = 100 * (logits.argmax(-1) == labels).float().mean()
        return {"loss": torch.stack([*parts.values()]).sum(), **(parts if len(parts) > 1 else {}), "acc": accuracy}

    def _after_epoch(self, progress: Progress) -> None:
        done, epochs = self.epoch + 1, self._cfg.OPTIM.MAX_EPOCH
        figures = self.model.end_epoch(self.epoch)
        if not torch.stack([p.isfinite().all() for p in self.model.method.parameters()]).all():
            raise progress.diverged("The weights are")
        for name, (subset, split, choosing) in self._tracked.items():
            predictions = evaluation.predict(self._experiment, subset, self._experiment.scored(subset, split, choosing))
            figures[f"accuracy/{name}"] = predictions.figures()["accuracy"]
            self._log(f"epoch [{done}/{epochs}] {name} {figures[f'accuracy/{name}']:.2f}%")
        progress.curves("epoch", figures)
        saved = self.model.checkpoint() | {"seen": self._experiment.seen.images}
        if "val" in self._tracked:
            saved["val_result"] = figures["accuracy/val"]
            if all(saved["val_result"] > earlier["accuracy/val"] for earlier in self.history):
                checkpoint.write(self._checkpoints / checkpoint.BEST, saved)
        self.history.append({"epoch": done, **progress.means(), **figures})
        saved |= self.optimization.state() | {"history": self.history, "steps": progress.steps}
        path = checkpoint.write_epoch(self._checkpoints, saved, self._cfg.TRAIN.CHECKPOINT_FREQ)
        if done == epochs:
            self._log(f"Checkpoint saved to {path}")
