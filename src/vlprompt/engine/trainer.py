"""The one training loop, under Dassl's names."""

from __future__ import annotations

import random
from collections import Counter
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from vlprompt.engine.encoder import Images
from vlprompt.engine.feed import ImageSet
from vlprompt.engine.method import Batch, Method
from vlprompt.engine.optim import Optimization
from vlprompt.engine.progress import Progress
from vlprompt.engine.trainer_base import TrainerBase
from vlprompt.errors import require, some
from vlprompt.files import derive_seed, user_path
from vlprompt.runs import checkpoint
from vlprompt.runs.folder import RunFolder
from vlprompt.runs.record import Record


class Trainer(TrainerBase):
    """`Trainer(cfg).train()` trains, or goes on from the last checkpoint, and then tests."""

    epoch = 0

    def train(self) -> None:
        if not self.method_class.learns:
            self.test()
            return
        identity, source = self.prepare()
        with self.folder.claimed(identity):
            if result := self.folder.result():
                self._report_finished(result)
                return
            self._open(self.folder, identity)
            self.folder.record_shots(self.shots.samples, self.root)
            self._run_epochs(self._resume(source))
            self.log("Finish training\nFinished training")  # CoOp's parser wants one, KgCoOp's the other
            self._load_final()
            if not self.cfg.TEST.NO_TEST:
                self._finish(self.folder, self.cfg.TEST.SPLIT, self.history)

    def prepare(self) -> tuple[Record, RunFolder | None]:
        """Check everything, writing nothing. Returns the run's identity and the folder to resume from."""
        source = self.folder if self.folder.holds_work() else None
        require(source or not self._weights, "load_model is for testing. To train on from it, set MODEL.INIT_WEIGHTS.")
        if source is None and self.cfg.RESUME:
            source = RunFolder(user_path(self.cfg.RESUME))
            require(checkpoint.saved_epochs(source.path), f"{source.path} holds no checkpoint to resume from.")
        drawn = self.task.samples("train")
        identity = self.identity("train", self.cfg.TEST.SPLIT)
        if source:
            source.require_same(identity)
        # A host may draw other shots at each start, so an unfinished run goes on with those that it recorded.
        self.shots = ImageSet(source.shots(self.root) if source and not source.result() else drawn, self.task.as_seen)
        identity["training images"] = self.shots.name
        if source:
            source.require_same(identity)
            tested = {sample.path for sample in self.images(self.subset, self.cfg.TEST.SPLIT).samples}
            leaked = [sample.path for sample in self.shots.samples if sample.path in tested]
            require(not leaked, f"{source.path} was trained on images that are now test images: {some(leaked)}.")
        self._check_shots()
        self.model.method.check_training(self.shots.labels)
        self.classes.anchor_texts()
        for subset, split in self.tracked.values():
            self.images(subset, split)
            self.classes_of(subset)
        if self.cfg.MODEL.INIT_WEIGHTS and not source:
            path = user_path(self.cfg.MODEL.INIT_WEIGHTS)
            self._load(path, checkpoint.read(path))
        return identity, source

    def _check_shots(self) -> None:
        names, counts = self.task.classnames, Counter(self.shots.labels)
        require(len(names) > 1, f"Training needs 2 or more classes, and there is only {some(names)}.")
        empty = [name for label, name in enumerate(names) if not counts[label]]
        require(not empty, f"These classes have no training images: {some(empty)}.")
        wanted = self.cfg.DATASET.NUM_SHOTS
        if short := [f"{names[label]} ({count})" for label, count in counts.items() if count < wanted]:
            self.log(f"Classes with fewer than {wanted} images use all that they have: {some(short, 20)}")
        self.log(f"Training on {len(self.shots):,} images")

    @cached_property
    def tracked(self) -> dict[str, tuple[str, str]]:
        """The classes and splits that are scored after each epoch, by their names in the history."""
        subsets = [self.subset, "new"] if self.subset == "base" else [self.subset]
        tracked = {subset: (subset, self.cfg.TEST.SPLIT) for subset in subsets if self.cfg.TEST.EVERY_EPOCH}
        return tracked | ({"val": (self.subset, "val")} if self.cfg.TEST.FINAL_MODEL == "best_val" else {})

    @cached_property
    def optimization(self) -> Optimization:
        return Optimization(self.model.method, self.device, self.model.encoder.dtype)

    def _load(self, path: Path, saved: checkpoint.Checkpoint) -> None:
        self.log(f'Loading weights from "{path}"')
        self.model.load(path, saved, self.class_list(self.task), self.log)
        self.classes_of.cache_clear()  # the context may have another length now

    def _resume(self, source: RunFolder | None) -> int:
        """Restore the newest checkpoint. Returns the steps taken before it."""
        self.epoch, self.history = 0, []
        if source is None:
            return 0
        self.epoch, path = checkpoint.saved_epochs(source.path).popitem()
        saved = checkpoint.read(path)
        self._load(path, saved)
        self.optimization.restore(saved, self.epoch - 1)
        self.history = saved["history"]
        if source is not self.folder:
            for old in (*path.parent.glob(checkpoint.BEST), path):
                checkpoint.write(self._checkpoints / old.name, checkpoint.read(old))
        self.log(f"Resuming after epoch {self.epoch}")
        return int(saved["steps"])

    @property
    def _checkpoints(self) -> Path:
        return self.folder.path / self.method_class.checkpoint_folder

    def _run_epochs(self, steps: int) -> None:
        epochs, method = self.cfg.OPTIM.MAX_EPOCH, self.model.method
        self.progress = Progress(self.folder.path, self.log, self.epoch, epochs, steps, self.cfg.TRAIN.PRINT_FREQ)
        with closing(self.progress):
            for epoch in range(self.epoch, epochs):
                self.epoch = epoch
                self.before_epoch()
                generator = random.Random(derive_seed("batches", self.cfg.SEED, epoch))
                draws = method.draws(epoch, self.shots.labels, generator)
                self.progress.start_epoch(epoch, len(draws), self.optimization.rate)
                for batch in self.feed.training(self.shots, epoch, draws):
                    self.progress.step(self.forward_backward(batch))
                self.after_epoch()

    def before_epoch(self) -> None:
        self.model.start_epoch(self.epoch)
        self.optimization.start_epoch(self.epoch)

    def forward_backward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """One step on a batch with "img" (or frozen "features") and "label". Returns figures for the log."""
        if "features" in batch:
            images = Images(batch["features"], batch["features"])
        else:
            images = self.model.images(batch["img"].to(self.device), training=True)
        labels = batch["label"].to(self.device)
        losses, logits, labels = self.model.method(Batch(images, labels, self.classes, batch.get("plan")))
        self.optimization.step(losses, batch.get("update", True))
        parts = {name: loss.detach() for name, loss in losses.items()}
        accuracy = 100 * (logits.argmax(-1) == labels).float().mean()
        return {
            "loss": torch.stack([*parts.values()]).sum(),
            **(parts if len(parts) > 1 else {}),
            "acc": accuracy,
        }

    def after_epoch(self) -> None:
        method, done = self.model.method, self.epoch + 1
        figures = method.end_epoch(self.epoch)
        if not torch.stack([p.isfinite().all() for p in method.parameters()]).all():
            raise self.progress.diverged("The weights are")
        for name, (subset, split) in self.tracked.items():
            figures[f"accuracy/{name}"] = self.predict(subset, split).figures()["accuracy"]
            self.log(f"epoch [{done}/{self.cfg.OPTIM.MAX_EPOCH}] {name} {figures[f'accuracy/{name}']:.2f}%")
        self.progress.curves("epoch", figures)
        saved = self.model.checkpoint(done)
        if "val" in self.tracked:
            saved["val_result"] = figures["accuracy/val"]
            if all(saved["val_result"] > earlier["accuracy/val"] for earlier in self.history):
                checkpoint.write(self._checkpoints / checkpoint.BEST, saved)
        self.history.append({"epoch": done, **self.progress.means(), **figures})
        saved |= self.optimization.state() | {"history": self.history, "steps": self.progress.steps}
        path = checkpoint.write_epoch(self._checkpoints, saved, self.cfg.TRAIN.CHECKPOINT_FREQ)
        if done == self.cfg.OPTIM.MAX_EPOCH:
            self.log(f"Checkpoint saved to {path}")

    def _load_final(self) -> None:
        path, saved = checkpoint.read_from_run(self.folder.path, None)
        self._load(path, saved)
        self.model.description = saved["vlprompt"]
        self._name_weights()

    def _report_finished(self, result: Record) -> None:
        self._load_final()
        self.log(f"This run is finished already: accuracy {result['accuracy']:.2f}% ({self.folder.path})")
        if self.cfg.TEST.COMPUTE_CMAT or self.cfg.TEST.PER_CLASS_RESULT:
            self.log.path = self.folder.path / "log.txt"
            self._finish(self.folder, self.cfg.TEST.SPLIT, result["history"])


T = TypeVar("T", bound=Trainer)


def trainer_class(method: type[Method], base: type[T]) -> type[T]:
    """A trainer that is named after its method, since Dassl's registry goes by `__name__`."""
    return type(method.__name__, (base,), {"method_class": method, "__doc__": method.__doc__})
