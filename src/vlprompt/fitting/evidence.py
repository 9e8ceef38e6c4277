"""Dividing the images, and what scores on held-out ones say."""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy import optimize, stats
from torch import Tensor

FOLDS, HELD_OUT = 4, 4  # one image in so many is held out
LEAST_TO_HOLD_OUT = 3  # images of a class


def in_turns(labels: Sequence[int], generator: random.Random) -> list[int]:
    """The images' places with the classes taking turns, so that any beginning is as even as can be."""
    counts, turns = Counter[int](), {}
    for place in generator.sample(range(len(labels)), len(labels)):
        turns[place] = counts[labels[place]]
        counts[labels[place]] += 1
    return sorted(turns, key=turns.__getitem__)


def _by_class(places: Sequence[int], labels: Sequence[int]) -> list[list[int]]:
    groups = defaultdict(list)
    for place in places:
        groups[labels[place]].append(place)
    return [*groups.values()]


def held_out(places: Sequence[int], labels: Sequence[int]) -> list[int]:
    groups = (own for own in _by_class(places, labels) if len(own) >= LEAST_TO_HOLD_OUT)
    return [place for own in groups for place in own[-max(1, len(own) // HELD_OUT) :]]


def folds(places: Sequence[int], labels: Sequence[int]) -> list[list[int]]:
    """Each class is spread over them. A class's only image is in none, since training needs it."""
    dealt = [place for own in _by_class(places, labels) if len(own) > 1 for place in own]
    return [fold for first in range(FOLDS) if (fold := dealt[first::FOLDS])]


class Merit(NamedTuple):
    """With every class weighing the same. The loss is the cross-entropy at the best temperature."""

    accuracy: float
    loss: float


def _evenly(labels: Tensor) -> Tensor:
    weights = 1 / labels.bincount()[labels].double()
    return weights / weights.sum()


def _calibrated(scores: Tensor, labels: Tensor, weights: Tensor) -> tuple[float, float]:
    """The temperature and its loss. As in Platt's scaling, n right answers do not prove certainty."""
    scores = scores.double()

    def loss(power: float) -> float:
        each = F.cross_entropy(
            scores / math.exp(power), labels, reduction="none", label_smoothing=1 / (len(labels) + 2)
        )
        return float(each @ weights)

    best = optimize.minimize_scalar(loss, bounds=(-4, 8), method="bounded", options={"xatol": 0.01})
    return math.exp(best.x), float(best.fun)


def merit(scores: Tensor, labels: Tensor) -> Merit:
    weights = _evenly(labels)
    return Merit(float(100 * (scores.argmax(1) == labels).double() @ weights), _calibrated(scores, labels, weights)[1])


def temperature(scores: Tensor, labels: Tensor) -> float:
    return _calibrated(scores, labels, torch.full((len(labels),), 1 / len(labels), dtype=torch.double))[0]


class Estimate(NamedTuple):
    """An accuracy with its 95% interval, in percent."""

    accuracy: float
    low: float
    high: float


def _clopper_pearson(share: float, count: float) -> tuple[float, float]:
    right, wrong = share * count, (1 - share) * count
    low = stats.beta.ppf(0.025, right, wrong + 1) if right > 1e-9 else 0.0
    return float(low), float(stats.beta.ppf(0.975, right + 1, wrong)) if wrong > 1e-9 else 1.0


def estimates(right: Tensor, labels: Tensor, class_sizes: Sequence[int]) -> dict[str, Estimate]:
    """With the classes weighing the same, and as often as they are in the folder.

    Weights leave fewer images' worth of evidence, and a class without a held-out image may be all right or all wrong.
    """
    counts, sizes, found = labels.bincount(minlength=len(class_sizes)), torch.tensor(class_sizes).double(), {}
    for name, shares in (("balanced", torch.full_like(sizes, 1 / len(sizes))), ("overall", sizes / sizes.sum())):
        covered = min(1.0, float(shares[counts > 0].sum()))
        weights = (shares / counts.clamp(min=1))[labels] / covered
        share = min(1.0, float(right.double() @ weights))
        low, high = _clopper_pearson(share, 1 / float(weights.square().sum()))
        found[name] = Estimate(100 * share, 100 * low * covered, 100 * (high * covered + 1 - covered))
    return found
