"""From settings to the classes and images of a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from vlprompt.config.schema import Settings
from vlprompt.data.content import ImageSet
from vlprompt.data.dataset import Dataset, Options, class_key
from vlprompt.data.fewshot import kept_labels
from vlprompt.data.registry import open_dataset
from vlprompt.data.task import Sampling, Task, few_shot_task
from vlprompt.engine.seen import Seen, trained_labels
from vlprompt.errors import require, some
from vlprompt.files import user_path
from vlprompt.runs.record import Trained

LEAST_CLASSES = 2  # among fewer, every answer is right


class Library:
    """Lists each dataset and draws each seed's shots once, for any number of runs."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self._log, self._open, self._draw = log, cache(self._opened), cache(few_shot_task)

    def _opened(self, name: str, root: str, options: Options) -> Dataset:
        dataset = open_dataset(name, user_path(root), options)
        for line in dataset.remarks():
            self._log(line)
        return dataset

    def task(self, settings: Settings) -> Task:
        """That of all classes."""
        validates = "val" in (settings["TEST.SPLIT"], settings["TEST.FINAL_MODEL"].removeprefix("best_"))
        untested = settings["TEST.NO_TEST"] and not (settings["TEST.EVERY_EPOCH"] or settings["RUN.EVAL_ONLY"])
        held_out = ("val",) * validates if untested else Options().held_out
        options = Options(
            settings["DATASET.LAYOUT"], settings["DATASET.LABEL_COLUMN"], held_out, folder=settings["DATASET.FOLDER"]
        )
        file = user_path(settings["DATASET.SHOTS_FILE"]) if settings["DATASET.SHOTS_FILE"] else None
        shots = Sampling(settings["DATASET.NUM_SHOTS"], settings["DATASET.VAL_SHOTS"], file, settings["SEED"])
        task = self._draw(self._open(settings["DATASET.NAME"], settings["DATASET.ROOT"], options), shots, self._log)
        return halved(task, "base") if settings["DATASET.WITHIN_BASE"] else task


def halved(task: Task, subset: str, model: Trained | None = None, seen: Seen | None = None) -> Task:
    """The task of "all", "base" or "new" classes. For a `model` of this dataset, its training decides the halves."""
    count = len(task.classnames)
    if subset == "all" or "train" not in task.splits:
        return task
    require(
        count >= 2 * LEAST_CLASSES,
        f"Base and new classes need {LEAST_CLASSES} each, and {task.title} has {count} in all. "
        "Use all classes, as the few-shot protocol does.",
    )
    labels: Sequence[int] = kept_labels(count, subset)
    if model and seen and not (task.official and model.data.official and model.data.subset != "all"):
        own, trained = trained_labels(model, seen, task)
        if subset == model.data.subset:
            labels = own
        elif subset == "new" or model.data.subset == "new":
            labels = [label for label in range(count) if label not in trained]
        require(
            len(labels) >= LEAST_CLASSES,
            f"The model was trained on {some(model.classes['names'])}, which leaves {task.title} {len(labels)} "
            f"{subset} classes. Scoring needs {LEAST_CLASSES}.",
        )
    return task.among(labels)


def require_new(task: Task, model: Trained) -> None:
    """For a host's dataset, which makes the halves itself."""
    trained = {*map(class_key, model.classes["names"])}
    both = [name for name in task.classnames if class_key(name) in trained]
    require(not both, f"These are not new classes, since the model was trained on them: {some(both)}.")


def unseen(images: ImageSet, seen: Seen, official: bool, log: Callable[[str], None]) -> ImageSet:
    """Without those that the model was trained or chosen on. `official` if both it and they are a benchmark's."""
    leaked = seen.among(images.samples, same_file_only=official)
    if not leaked:
        return images
    what = f"{len(leaked):,} of the {len(images):,} images to score were seen by the model, such as {min(leaked)}"
    require(len(leaked) < len({sample.path for sample in images.samples}), f"All {what}. Give it other images.")
    log(f"Left out: {what}")
    return ImageSet([sample for sample in images.samples if sample.path not in leaked], images.as_seen)
