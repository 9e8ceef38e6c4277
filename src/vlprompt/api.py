"""`vlprompt.train` and `vlprompt.load`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from vlprompt import plugins
from vlprompt.config.protocols import SHOTS
from vlprompt.engine import command
from vlprompt.engine.method import Method
from vlprompt.engine.registry import methods, register
from vlprompt.predict import Classifier
from vlprompt.runs.record import Json, Result

Place = str | os.PathLike[str]


class Training(NamedTuple):
    """`result` has `accuracy`, `total`, `history` and `folder`. With TEST.NO_TEST it is None."""

    result: Result | None
    model: Classifier


def train(
    root: Place,
    dataset: str = "folder",
    trainer: str | type[Method] = "EvoPrompt",
    output: Place = "output",
    options: Mapping[str, Any] | None = None,
    *,
    seed: int = 1,
    config: Place | None = None,
    on_epoch: Callable[[Json], object] | None = None,
    include: Place | Sequence[Place] = (),
    quiet: bool = False,
) -> Training:
    """Train one model and test it, as `vlprompt train` does. A stopped run goes on, and a finished one is read.

    Args:
        root: the folder that holds the datasets, or with the dataset "folder" your own images.
        dataset: such as "eurosat", or the path of a dataset's config.
        trainer: a method's name, or its class.
        output: the run's folder.
        options: config keys with their values. DATASET.NUM_SHOTS is 16 unless they or `config` set it.
        config: a recipe's path, in place of the trainer's base-to-new recipe.
        on_epoch: gets each epoch's figures: "epoch", the mean losses, "acc", and whatever else is tracked.
        include: files or folders with your own methods and datasets.
        quiet: write the log to the run's folder alone.
    """
    plugins.include(_places(include))
    if not isinstance(trainer, str):
        trainer = (trainer if methods().get(trainer.__name__) is trainer else register(trainer)).__name__
    flags = {
        "root": root,
        "dataset-config-file": dataset,
        "trainer": trainer,
        "output-dir": output,
        "config-file": config,
    }
    args = command.parse([f"--{flag}={os.fspath(value)}" for flag, value in flags.items() if value is not None])
    given = {
        key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in {"SEED": seed, **(options or {})}.items()
    }
    args.opts = [
        word for key, value in given.items() for word in (key, value if isinstance(value, str) else repr(value))
    ]
    if "DATASET.NUM_SHOTS" not in given and command.read_settings(args)["DATASET.NUM_SHOTS"] < 0:
        args.opts += ["DATASET.NUM_SHOTS", str(SHOTS)]
    run = command.build_trainer(args, quiet=quiet)
    run.on_epoch = on_epoch or run.on_epoch
    run.train()
    return Training(run.folder.result(), Classifier(run.folder.path, device=str(run.device)))


def load(
    run_dir: Place,
    classes: list[str] | None = None,
    *,
    template: str | list[str] | None = None,
    epoch: int | None = None,
    backbone: str | None = None,
    device: str | None = None,
    trainer: str | None = None,
    config: Place | None = None,
    include: Place | Sequence[Place] = (),
) -> Classifier:
    """The classifier that a run trained.

    Args:
        run_dir: the run's output folder, wherever it is now; or a checkpoint, or an exported safetensors file.
        classes: names to choose among, in place of the training classes.
        template: such as "a photo of a {}." or a list of them, in place of the run's, for methods that read one.
        epoch: a kept checkpoint, in place of the final model.
        backbone: where the run's CLIP weights are now, if they were a file that has moved.
        device: such as "cpu" or "cuda:1"; by default a GPU if there is one.
        trainer: for another project's checkpoint, the method that wrote it. Give `classes` and `backbone` too.
        config: for such a checkpoint, the recipe that it was trained with, if that is not the trainer's usual one.
        include: files or folders with your own methods.
    """
    plugins.include(_places(include))
    return Classifier(
        run_dir,
        classes,
        template=template,
        epoch=epoch,
        backbone=backbone,
        device=device,
        trainer=trainer,
        config=config,
    )


def _places(given: Place | Sequence[Place]) -> Sequence[Place]:
    return [given] if isinstance(given, str | os.PathLike) else given
