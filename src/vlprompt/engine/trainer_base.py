"""The half of a trainer that sets a run up and scores it. `Trainer` adds the training."""

from __future__ import annotations

import io
import secrets
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache
from hashlib import sha256
from typing import Any, ClassVar

import torch
from torch import Tensor

from vlprompt.config.merging import flatten, merge, to_cfg
from vlprompt.config.schema import CORE, Settings
from vlprompt.config.validate import require_choice, validate
from vlprompt.data.task import Task, few_shot_task
from vlprompt.engine import evaluation
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.feed import Feed, ImageSet
from vlprompt.engine.method import Method
from vlprompt.engine.model import Model, decisive_settings, pick_device
from vlprompt.engine.registry import find_dataset, lookup_dataset
from vlprompt.errors import require
from vlprompt.files import digest, user_path, write_atomically, write_json
from vlprompt.runs import checkpoint
from vlprompt.runs.folder import Log, RunFolder
from vlprompt.runs.record import FORMAT, RESULT, Record


class TrainerBase:
    """Nothing is written before `train` or `test` has checked its input."""

    method_class: ClassVar[type[Method]]

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        self.settings = self.read_settings(cfg)
        validate(self.settings)
        self.log = Log()
        self.folder = RunFolder(user_path(self.settings["OUTPUT_DIR"]))
        self.root = user_path(self.settings["DATASET.ROOT"])
        if self.settings["SEED"] < 0:
            recorded = RunFolder(user_path(self.settings["RESUME"] or self.folder.path)).identity()
            self.settings["SEED"] = recorded["settings"]["SEED"] if recorded else secrets.randbelow(2**31)
        self.cfg = to_cfg(self.settings)
        self.subset: str = self.cfg.DATASET.SUBSAMPLE_CLASSES
        self.task_of = cache(self.build_task)
        self.task = self.task_of(self.subset)
        self.device = pick_device(self.cfg.USE_CUDA)
        self._model: Model | None = None
        self._weights: str | None = None  # a name for the learned weights, once there are any
        self.images, self.classes_of = cache(self._image_set), cache(self._bind)

    # What a host replaces

    def read_settings(self, cfg: Mapping[str, Any]) -> Settings:
        defaults = CORE | self.method_class.defaults()
        settings = merge(defaults, {key: value for key, value in flatten(cfg).items() if key in defaults})
        return settings | {"TRAINER.NAME": self.method_class.__name__}

    def build_task(self, classes: str) -> Task:
        require_choice("TEST.EVALUATOR", self.cfg.TEST.EVALUATOR, ["Classification"])
        options = self.cfg.DATASET
        dataset = find_dataset(options.NAME)(self.root)
        return few_shot_task(dataset, options.NUM_SHOTS, options.VAL_SHOTS, self.cfg.SEED, classes, self.log)

    def build_evaluator(self) -> Any:
        """A Dassl evaluator that prints the results in our place, or None."""
        return None

    # The model

    def build_model(self) -> None:
        self.log(f"Loading CLIP (backbone: {self.cfg.MODEL.BACKBONE.NAME})")
        self._use(Model(self.settings, self.class_list(self.task), self.device))

    def load_model(self, directory: str, epoch: int | None = None) -> None:
        """Load a run's final model, or that of `epoch`."""
        if not self.method_class.learns:
            return
        require(directory, f"{self.cfg.TRAINER.NAME} has to be trained first: give its run as --model-dir.")
        path, saved = checkpoint.read_from_run(user_path(directory), epoch)
        self.log(f'Loading weights from "{path}" (epoch = {saved.get("epoch")})')
        listed = self.class_list(self.task)
        self._use(Model.restored(path, saved, self.settings, listed, self.device, self.log))
        self._name_weights()

    def _use(self, model: Model) -> None:
        self._model, self.feed = model, Feed(model)
        self.classes_of.cache_clear()
        if summary := model.method.extra_repr():
            self.log(summary)

    def _name_weights(self) -> None:
        state = self.model.method.state_dict()
        self._weights = digest({name: sha256(t.cpu().numpy().tobytes()).hexdigest() for name, t in state.items()})

    @property
    def model(self) -> Model:
        if self._model is None:
            self.build_model()
        assert self._model
        return self._model

    def class_list(self, task: Task) -> ClassList:
        options = self.cfg.DATASET
        known = lookup_dataset(options.NAME)
        name = known.__name__ if known else options.NAME
        return ClassList(task.classnames, name, options.TEMPLATE or task.template, bool(options.TEMPLATE))

    def _bind(self, subset: str) -> Classes:
        listed, trained = self.class_list(self.task_of(subset)), ClassList(**self.model.description["classes"])
        if trained.custom_template and not listed.custom_template and trained.dataset == listed.dataset:
            listed = replace(listed, template=trained.template, custom_template=True)
        return self.model.bind(listed)

    @property
    def classes(self) -> Classes:
        return self.classes_of(self.subset)

    # Scoring

    @torch.no_grad()
    def model_inference(self, input: Tensor) -> Tensor:
        """Scores [images, classes] of normalised images [images, 3, side, side]."""
        return self.model.method.scorer(self.classes)(self.model.images(input.to(self.device)))

    def _image_set(self, subset: str, split: str) -> ImageSet:
        return ImageSet(self.task_of(subset).samples(split), self.task.as_seen)

    def predict(self, subset: str, split: str, evaluator: Any = None) -> evaluation.Predictions:
        return evaluation.predict(self.model, self.feed, self.images(subset, split), self.classes_of(subset), evaluator)

    def identity(self, kind: str, split: str) -> Record:
        """All that decides the result. Building it checks the classes and the images."""
        if self.cfg.TEST.COMPUTE_CMAT:
            evaluation.require_confusion_fits(len(self.task.classnames))
        return {
            "format": FORMAT,
            "kind": kind,
            "settings": decisive_settings(self.model.settings) | {"TEST.SPLIT": split},
            "classes": digest(self.classes.listed.names),
            "backbone": self.model.description["fingerprint"],
            "test images": self.images(self.subset, split).name,
        }

    def test(self, split: str | None = None) -> float:
        """Score the model on TEST.SPLIT, write the result, and return the accuracy."""
        require(
            self._weights or not self.method_class.learns,
            f"{self.cfg.TRAINER.NAME} has to be trained first: call train or load_model before test.",
        )
        split = split or self.cfg.TEST.SPLIT
        identity = self.identity("test", split) | {"weights": self._weights}
        folder = self.folder
        if folder.holds_training():
            name = "_".join((self.subset, split, digest(identity)[:8]))
            folder = RunFolder(folder.path / "evaluations" / name)
        with folder.claimed(identity):
            self._open(folder, identity)
            return self._finish(folder, split, [])

    def _open(self, folder: RunFolder, identity: Record) -> None:
        folder.describe(identity, self.model.settings, self.device, self.model.encoder.dtype)
        self.log.path = folder.path / "log.txt"
        self.log(f"Dataset: {self.task.title}, {len(self.task.classnames):,} classes")
        self.log(f"Template: {self.classes.listed.template!r}. Seed: {self.cfg.SEED}. Device: {self.device}")
        self.log(f"The config and the results are in {folder.path}")

    def _finish(self, folder: RunFolder, split: str, history: list[Record]) -> float:
        self.log(f"Evaluate on the *{split}* set")
        evaluator = self.build_evaluator()
        predictions = self.predict(self.subset, split, evaluator)
        figures = predictions.figures(self.cfg.TEST.PER_CLASS_RESULT)
        if evaluator is None:
            self.log("\n".join(evaluation.result_lines(figures)))
            if self.cfg.TEST.COMPUTE_CMAT:
                content = io.BytesIO()
                torch.save(predictions.confusion(), content)
                write_atomically(folder.path / "cmat.pt", content.getvalue())
                self.log(f"Confusion matrix is saved to {folder.path / 'cmat.pt'}")
        else:
            with redirect_stdout(io.StringIO()) as printed:
                metrics = evaluator.evaluate()
            self.log(printed.getvalue().rstrip())
            figures["evaluator"] = {name: float(v) for name, v in (metrics or {}).items() if isinstance(v, int | float)}
        print(end="", flush=True)  # a host's log must be whole before the run counts as done
        result = {
            "format": FORMAT,
            "dataset": self.task.title,
            **figures,
            "settings": decisive_settings(self.model.settings) | {"TEST.SPLIT": split},
            "weights": self._weights,
            "model": self.model.description,
            "history": history,
        }
        write_json(folder.path / RESULT, result)
        return float(figures["accuracy"])
