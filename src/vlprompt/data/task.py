"""The classes and images that one run works on."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vlprompt.data.dataset import Dataset, Sample
from vlprompt.data.fewshot import draw_shots, keep, listed_shots, shots_file
from vlprompt.errors import Refusal, require

MAX_CLASSES = 100_000
VAL_SHOTS = 4


@dataclass(frozen=True)
class Task:
    """`read(split)` gives samples labelled by their place in `classnames`. See `Dataset` for the rest.

    `pool()` gives all of the dataset's images, drawn or not. `place` is the folder of the user's own images.
    """

    title: str
    classnames: list[str]
    template: str
    splits: tuple[str, ...]
    read: Callable[[str], list[Sample]]
    as_seen: bool = False
    official: bool = False
    place: str = ""
    remarks: Sequence[str] = ()
    pool: Callable[[], list[Sample]] = field(default=list)

    def samples(self, split: str) -> list[Sample]:
        if split == "train" and split not in self.splits:
            raise Refusal(f"{self.title} is for testing only. Train on ImageNet, then use --eval-only.")
        require(
            split in self.splits,
            f"{self.title} has no validation images apart from its test set, so TEST.SPLIT val and "
            "TEST.FINAL_MODEL best_val cannot be used with it. With fewer shots, the other training images serve.",
        )
        samples = self.read(split)
        require(samples, "\n".join([f"{self.title} has no {split} images for the chosen classes.", *self.remarks]))
        return samples

    def among(self, labels: Sequence[int]) -> Task:
        """The task of some classes, renumbered from 0."""
        names = [self.classnames[label] for label in labels]
        return replace(
            self,
            classnames=names,
            read=cache(lambda split: keep(self.read(split), labels)),
            pool=lambda: keep(self.pool(), labels),
        )


class Sampling(NamedTuple):
    """DATASET.NUM_SHOTS, VAL_SHOTS and SHOTS_FILE, and the seed."""

    train: int = -1
    val: int = 0
    file: Path | None = None
    seed: int = 0


def require_class_count(count: int) -> None:
    require(count <= MAX_CLASSES, f"There are {count:,} classes, and the limit is {MAX_CLASSES:,}.")


def _saved(dataset: Dataset, shots: Sampling, split: str) -> Path | None:
    """The file that lists a split's shots: the user's, or one that was left with the dataset."""
    if split == "test" or (split == "val" and shots.val):
        return None
    if shots.file and not shots.file.is_dir():
        return shots.file if split == "train" else None
    found = shots_file(shots.file or dataset.directory / "split_fewshot", split, shots.train, shots.seed)
    name = f"shot_{shots.train}-seed_{shots.seed}"
    require(found or not shots.file or split == "val", f"{shots.file} has no {name}.pkl or {name}_train.jsonl.")
    return found


def few_shot_task(dataset: Dataset, shots: Sampling, log: Callable[[str], None]) -> Task:
    """CoOp's procedure: the shots of all classes are drawn from one stream, before any are set aside.

    A benchmark's split is listed only when it is asked for, so an evaluation never walks ImageNet's training tree.
    """
    names = dataset.classnames()
    require_class_count(len(names))
    counts = {"train": shots.train, "val": shots.val or min(shots.train, VAL_SHOTS)}

    spare = "train" in dataset.splits and "val" not in dataset.splits and shots.train > 0  # validates on the rest

    def draw(split: str) -> list[Sample]:
        if saved := _saved(dataset, shots, split):
            log(f"Using the {split} shots in {saved}")
            return listed_shots(saved, split, dataset.samples(split))
        if split == "val" and spare:
            taken = {*drawn("train")}
            rest = [sample for sample in dataset.samples("train") if sample not in taken]
            return draw_shots(rest, counts["val"] if counts["val"] > 0 else shots.train, random.Random(shots.seed))
        if counts.get(split, -1) < 1:
            return dataset.samples(split)
        generator = random.Random(shots.seed)
        if split == "val" and shots.train > 0:
            draw_shots(dataset.samples("train"), shots.train, generator)
        return draw_shots(dataset.samples(split), counts[split], generator)

    drawn = cache(draw)
    return Task(
        title=dataset.title,
        classnames=names,
        template=dataset.template,
        splits=(*dataset.splits, "val") if spare else dataset.splits,
        read=drawn,
        as_seen=dataset.as_seen,
        official=dataset.official,
        place=os.path.realpath(dataset.root) if dataset.own else "",
        remarks=dataset.remarks(),
        pool=lambda: [sample for split in dataset.splits for sample in dataset.samples(split)],
    )
