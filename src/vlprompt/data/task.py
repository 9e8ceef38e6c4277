"""The classes and images that one run works on."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from vlprompt.data.dataset import Dataset, Sample
from vlprompt.data.fewshot import draw_shots, keep, kept_labels, pickled_shots
from vlprompt.errors import Refusal, require, some

MAX_CLASSES = 100_000
VAL_SHOTS = 4


@dataclass(frozen=True)
class Task:
    """`read(split)` gives samples labelled by their place in `classnames`. See `Dataset` for the rest."""

    title: str
    classnames: list[str]
    template: str
    splits: tuple[str, ...]
    read: Callable[[str], list[Sample]]
    as_seen: bool = False

    def samples(self, split: str) -> list[Sample]:
        if split == "train" and split not in self.splits:
            raise Refusal(f"{self.title} is for testing only. Train on ImageNet, then use --eval-only.")
        require(
            split in self.splits,
            f"{self.title} has no validation images apart from its test set, so TEST.SPLIT val and "
            "TEST.FINAL_MODEL best_val cannot be used with it.",
        )
        samples = self.read(split)
        require(samples, f"{self.title} has no {split} images for the chosen classes.")
        return samples


def require_class_count(count: int) -> None:
    require(count <= MAX_CLASSES, f"There are {count:,} classes, and the limit is {MAX_CLASSES:,}.")


def few_shot_task(
    dataset: Dataset, shots: int, val_shots: int, seed: int, classes: str, log: Callable[[str], None]
) -> Task:
    """CoOp's procedure: draw shots for all classes from one stream, then keep half of the classes.

    A split is listed only when it is asked for, so an evaluation never walks ImageNet's training tree.
    """
    names = dataset.classnames()
    require_class_count(len(names))
    labels = kept_labels(len(names), classes if "train" in dataset.splits else "all")
    require(labels, f"{dataset.title} has no {classes} classes.")
    whole = cache(dataset.read)
    saved = dataset.directory / "split_fewshot" / f"shot_{shots}-seed_{seed}.pkl"

    def draw(split: str) -> list[Sample]:
        counts = {"train": shots, "val": val_shots or min(shots, VAL_SHOTS)}
        if counts.get(split, -1) < 1:
            return whole(split)
        if saved.is_file() and (split == "train" or not val_shots):
            log(f"Using the {split} shots in {saved}")
            return pickled_shots(saved, split, whole(split))
        generator = random.Random(seed)
        if split == "val" and shots > 0:
            draw_shots(whole("train"), shots, generator)
        return draw_shots(whole(split), counts[split], generator)

    return Task(
        title=dataset.title,
        classnames=[names[label] for label in labels],
        template=dataset.template,
        splits=dataset.splits,
        read=cache(lambda split: keep(draw(split), labels)),
        as_seen=dataset.as_seen,
    )


def stat_images(samples: Sequence[Sample]) -> list[os.stat_result]:
    """Each image's file status. Missing and empty files are refused, by name."""
    found, bad = [], []
    for path, _ in samples:
        try:
            found.append(os.stat(path))
        except OSError:
            bad.append(path)
        else:
            if not found[-1].st_size:
                bad.append(path)
    require(
        not bad,
        f"{len(bad):,} of {len(samples):,} images are missing or empty: {some(bad, 3)}. Restore them.",
    )
    return found
