"""A run from start to end, under Dassl's names."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from vlprompt.config.merging import flatten, merge
from vlprompt.config.recipes import shipped_recipes
from vlprompt.config.schema import CORE, Settings
from vlprompt.config.validate import require_choice, validate
from vlprompt.data.content import ImageSet
from vlprompt.data.registry import name_and_key
from vlprompt.data.task import Task
from vlprompt.engine import evaluation
from vlprompt.engine.classes import Classes
from vlprompt.engine.devices import pick_device
from vlprompt.engine.environment import environment
from vlprompt.engine.experiment import Experiment, TaskSource
from vlprompt.engine.idle import require_effect
from vlprompt.engine.images import Inputs
from vlprompt.engine.loop import Loop
from vlprompt.engine.method import Method
from vlprompt.engine.model import Model
from vlprompt.engine.registry import code_of
from vlprompt.engine.step import Fed
from vlprompt.engine.tasks import Library
from vlprompt.errors import require
from vlprompt.files import digest, user_path
from vlprompt.runs import checkpoint
from vlprompt.runs.folder import RunFolder, saved_epochs
from vlprompt.runs.log import Log
from vlprompt.runs.record import Json, Run


class Trainer:
    """`Trainer(cfg).train()` trains, or goes on from the last checkpoint, and then tests.

    Nothing is written before `train` or `test` has checked its input. `typed` are the keys that the user gave on the
    command line, and a `library` shares the listing of datasets between trainers.
    """

    method_class: ClassVar[type[Method]]

    def __init__(
        self, cfg: Mapping[str, Any], typed: Collection[str] = (), library: Library | None = None, quiet: bool = False
    ) -> None:
        self.settings, self._typed = self.read_settings(cfg), typed
        validate(self.settings, self.method_class.fixed_settings, self.method_class.counts_steps)
        self.log = Log(quiet)
        self._library = library or Library(self.log)
        self.folder = RunFolder(user_path(self.settings["OUTPUT_DIR"]))
        self._seeded = self.settings["SEED"] >= 0
        if not self._seeded:
            recorded = RunFolder(user_path(self.settings["RESUME"] or self.folder.path)).record()
            self.settings["SEED"] = recorded.settings["SEED"] if recorded else secrets.randbelow(2**31)
        self.device = pick_device(self.settings["USE_CUDA"])
        self._weights: str | None = None  # a name for the learned weights, once there are any
        self.on_epoch: Callable[[Json], object] = lambda figures: None
        self._origin: Settings = {}  # where they were loaded from

    # What a host replaces

    def read_settings(self, cfg: Mapping[str, Any]) -> Settings:
        defaults = CORE | self.method_class.defaults()
        settings = merge(defaults, {key: value for key, value in flatten(cfg).items() if key in defaults})
        return settings | {"TRAINER.NAME": self.method_class.__name__}

    def build_source(self) -> TaskSource:
        require_choice("TEST.EVALUATOR", self.settings["TEST.EVALUATOR"], ["Classification"])
        return TaskSource(lambda settings, subset: self._library.task(settings), gives_halves=False)

    def build_evaluator(self) -> Any:
        """A Dassl evaluator that prints the results in our place, or None."""
        return None

    # The model

    @cached_property
    def experiment(self) -> Experiment:
        return Experiment.fresh(self.settings, self.build_source(), self.device, self.log)

    @cached_property
    def loop(self) -> Loop:
        return Loop(self.experiment, self.folder, self.log)

    @property
    def model(self) -> Model:
        return self.experiment.model

    @property
    def task(self) -> Task:
        return self.experiment.task(self.experiment.subset)

    @property
    def classes(self) -> Classes:
        return self.experiment.classes(self.experiment.subset)

    def load_model(self, directory: str, epoch: int | None = None) -> None:
        """Load a run's final model, or that of `epoch`."""
        if self.method_class.learns:
            require(directory, f"{self.method_class.__name__} has to be trained first: give its run as --model-dir.")
            run = user_path(directory)
            if not self._seeded and (training := RunFolder(run).record()):
                self.settings["SEED"] = training.settings["SEED"]
            source, settings = self.build_source(), self.settings | {"RUN.EVAL_ONLY": True}
            self.experiment = Experiment.loaded(run, epoch, settings, source, self.device, self.log, self._typed)
            self._weights = self.model.weights_name()
            self._origin = {"RUN.MODEL_DIR": str(run), "RUN.LOAD_EPOCH": -1 if epoch is None else epoch}

    @torch.no_grad()
    def model_inference(self, input: Tensor) -> Tensor:
        """Scores [images, classes] of normalised images [images, 3, side, side]."""
        return self.model.scorer(self.classes)(self.model.images(input.to(self.device)))

    def forward_backward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """One step on a batch of Dassl's. Returns figures for the log."""
        return self.loop.forward_backward(Fed(Inputs(batch["img"].to(self.device)), batch["label"].to(self.device)))

    # Training

    def check(self) -> RunFolder | None:
        """Refuse what `train` would, writing nothing. Returns the folder to resume from."""
        if self.settings["RUN.EVAL_ONLY"] or not self.method_class.learns:
            epoch = self.settings["RUN.LOAD_EPOCH"]
            self.load_model(self.settings["RUN.MODEL_DIR"], None if epoch < 0 else epoch)
            self._folder_to_test(self.settings["TEST.SPLIT"])
            return None
        settings, experiment = self.settings, self.experiment
        dataset, shots = name_and_key(settings["DATASET.NAME"])[1], settings["DATASET.NUM_SHOTS"]
        recipe = shipped_recipes().settings(self.method_class.__name__, "base2new", dataset, shots)
        require_effect(self.method_class, settings, self._typed, recipe or {})
        source = self.folder if self.folder.holds_work() else None
        require(source or not self._weights, "load_model is for testing. To train on from it, set MODEL.INIT_WEIGHTS.")
        if source is None and settings["RESUME"]:
            source = RunFolder(user_path(settings["RESUME"]))
            require(saved_epochs(source.path), f"{source.path} holds no checkpoint to resume from.")
        experiment.train_on(self._shots(source))
        if source:
            source.require_same(self._record(source.finished()), experiment.idle)
        initial = user_path(settings["MODEL.INIT_WEIGHTS"])
        if settings["MODEL.INIT_WEIGHTS"] and not source:
            saved = checkpoint.read(initial)
            experiment.load(initial, saved)
            experiment.inherit(initial, saved)
        elif source and settings["MODEL.INIT_WEIGHTS"] and (epochs := saved_epochs(source.path)):
            experiment.inherit(epochs[max(epochs)], checkpoint.read(epochs[max(epochs)]))
        self.classes.anchor_texts()
        self.loop.check()
        if not settings["TEST.NO_TEST"]:
            self._check_scoring(settings["TEST.SPLIT"])
        return source

    def _shots(self, source: RunFolder | None) -> ImageSet:
        """A run keeps the shots that it began with: a host may draw others, and so may a folder that was mended."""
        drawn, recorded = self.experiment.drawn, source and source.record()
        assert drawn
        if not (source and recorded) or recorded.kind != "train":
            return drawn
        if recorded.model.data.listing == drawn.listing or (source.finished() and recorded.drawn != drawn.listing):
            return drawn
        if recorded.scored.classes != digest(self.task.classnames):
            return drawn
        self.log("Going on with the shots that this run began with, though others would be drawn now")
        return ImageSet(source.shots(user_path(self.settings["DATASET.ROOT"])), drawn.as_seen)

    def _record(self, finished: bool) -> Run:
        split = None if self.settings["TEST.NO_TEST"] else self.settings["TEST.SPLIT"]
        return self.experiment.record(split, self._weights, finished)

    def train(self) -> None:
        source = self.check()
        if self.settings["RUN.EVAL_ONLY"] or not self.method_class.learns:
            self.test()
            return
        settings, experiment = self.settings, self.experiment
        with self.folder.claimed():
            # Another process may have worked here since the check.
            self.folder.require_same(self._record(self.folder.finished()), experiment.idle)
            source = self.folder if self.folder.holds_work() else source
            result = self.folder.result()
            if source and (recorded := source.record()):  # a run keeps the labels that it began with
                precisions = dict.fromkeys([*recorded.model.precision.split(" and "), self.model.precision])
                precision = " and ".join(filter(None, precisions))
                self.model.trained = replace(self.model.trained, labels=recorded.model.labels, precision=precision)
            if not result:
                self._open(self.folder, self._record(finished=False), self.model.settings)
                assert experiment.shots
                self.folder.record_shots(experiment.shots.samples, user_path(settings["DATASET.ROOT"]))
                self.loop.on_epoch = self.on_epoch
                self.loop.run(source)
                self.folder.record_cost("training", self.loop.meter.cost)
                self.log("Finish training\nFinished training")  # CoOp's parser wants one, KgCoOp's the other
            path, saved = checkpoint.read_from_run(self.folder.path, None)
            experiment.load(path, saved)
            self.model.trained = checkpoint.described(path, saved) or self.model.trained
            self._weights = self.model.weights_name()
            self._origin = {"RUN.MODEL_DIR": str(self.folder.path)}
            if result:
                self.log(f"This run is finished already: accuracy {result.accuracy:.2f}% ({self.folder.path})")
            more = settings["TEST.COMPUTE_CMAT"] or settings["TEST.PER_CLASS_RESULT"]
            if not settings["TEST.NO_TEST"] and (more or not result):
                history = result.history if result else self.loop.history
                self._finish(self.folder, self._record(finished=True), history)

    # Scoring

    def _check_scoring(self, split: str) -> None:
        if self.settings["TEST.COMPUTE_CMAT"]:
            evaluation.require_confusion_fits(len(self.classes))
        classes = self.classes
        if not self.method_class.learns:
            classes.anchor_texts()
        self.experiment.scored(self.experiment.subset, split)

    def _evaluation(self, split: str, finished: bool) -> Run:
        return replace(self.experiment.record(split, self._weights, finished), kind="test")

    def _folder_to_test(self, split: str) -> RunFolder:
        """An evaluation that is pointed at a training's folder gets one inside it."""
        self._check_scoring(split)
        folder = self.folder
        if folder.holds_training():
            run = self._evaluation(split, finished=True)
            name = digest(run.settings, run.weights, run.scored.classes, run.scored.listing, run.scored.contents)
            folder = RunFolder(folder.path / "evaluations" / f"{run.scored.subset}_{split}_{name[:8]}")
        if folder.holds_work():
            folder.require_same(self._evaluation(split, finished=True), self.experiment.idle)
        return folder

    def test(self, split: str | None = None) -> float:
        """Score the model on TEST.SPLIT, write the result, and return the accuracy."""
        require(
            self._weights or not self.method_class.learns,
            f"{self.method_class.__name__} has to be trained first: call train or load_model before test.",
        )
        split = split or self.settings["TEST.SPLIT"]
        folder = self._folder_to_test(split)
        with folder.claimed():
            run = self._evaluation(split, finished=True)
            folder.require_same(run, self.experiment.idle)
            self._open(folder, run, self.model.settings | self._origin | {"RUN.EVAL_ONLY": True, "TEST.SPLIT": split})
            return self._finish(folder, run, [])

    def _open(self, folder: RunFolder, run: Run, settings: Settings) -> None:
        folder.describe(run, settings, environment(self.model), code_of(self.method_class).source)
        self.log.path = folder.path / "log.txt"
        listed = self.classes.listed
        self.log(f"Dataset: {self.task.title}, {len(listed):,} classes")
        template = ", ".join(map(repr, listed.templates))
        self.log(f"Template: {template}. Seed: {settings['SEED']}. Device: {self.device}")
        self.log(f"The config and the results are in {folder.path}")

    def _finish(self, folder: RunFolder, run: Run, history: list[Json]) -> float:
        self.log.path = folder.path / "log.txt"
        split = run.settings["TEST.SPLIT"]
        figures = evaluation.evaluate(self.experiment, split, self.build_evaluator(), folder, self.log)
        print(end="", flush=True)  # a host's log must be whole before the run counts as done
        folder.write_result(run, figures, history)
        return float(figures["accuracy"])


T = TypeVar("T", bound=Trainer)


def trainer_class(method: type[Method], base: type[T]) -> type[T]:
    """A trainer that is named after its method, since Dassl's registry goes by `__name__`."""
    return type(method.__name__, (base,), {"method_class": method, "__doc__": method.__doc__})
