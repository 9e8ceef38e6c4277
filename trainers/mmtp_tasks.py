"""MMTP's batches (section II-C): random sets of classes for stage 1, and tasks for stage 2."""

from __future__ import annotations

import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from vlprompt.engine.method import Draw


class Side(NamedTuple):
    """Some of a batch's images, scored among some classes. A batch's plan is one side, or support and query."""

    images: slice
    among: Tensor | None = None  # sorted; None is all classes
    drawn: Tensor | None = None  # False for the images that only give every side one size


class Pool(NamedTuple):
    """The images that a side may have, class by class."""

    groups: Sequence[list[int]]
    among: list[int] | None = None


class Sampler:
    def __init__(self, labels: Sequence[int], batch_size: int, generator: random.Random) -> None:
        self._size, self._random = min(batch_size, len(labels)), generator
        self._images: dict[int, list[int]] = defaultdict(list)
        for index, label in enumerate(labels):
            self._images[label].append(index)
        self._classes = sorted(self._images)

    def random_classes(self, batches: int, score_all: bool) -> list[Draw]:
        counts = [self._random.randint(2, len(self._classes)) for _ in range(batches)]
        pools = (self._of_classes(self._random.sample(self._classes, count)) for count in counts)
        return [self._draw(Pool(pool.groups) if score_all else pool) for pool in pools]

    def class_task(self) -> Draw:
        return self._draw(*map(self._of_classes, self._halves(self._classes)))

    def image_task(self) -> Draw:
        return self._draw(*map(Pool, zip(*(self._halves(self._images[label]) for label in self._classes))))

    def _of_classes(self, labels: list[int]) -> Pool:
        return Pool([self._images[label] for label in labels], sorted(labels))

    def _halves(self, items: list[int]) -> tuple[list[int], list[int]]:
        """Either may get the odd item."""
        mixed, half = self._random.sample(items, len(items)), (len(items) + self._random.randrange(2)) // 2
        return mixed[:half], mixed[half:]

    def _draw(self, *pools: Pool) -> Draw:
        """Up to a batch from each pool, at a cost that does not grow with the images that are not drawn."""
        indices: list[int] = []
        sides = []
        for groups, among in pools:
            first, starts = len(indices), [0, *accumulate(map(len, groups))]
            for place in self._random.sample(range(starts[-1]), min(self._size, starts[-1])):
                group = bisect_right(starts, place) - 1
                indices.append(groups[group][place - starts[group]])
            drawn = torch.arange(self._size) < len(indices) - first
            indices += indices[-1:] * (first + self._size - len(indices))
            sides.append(Side(slice(first, len(indices)), None if among is None else torch.tensor(among), drawn))
        return Draw(indices, sides)
