"""The difference between two methods, with an interval that allows for both the seeds and the test images.

The difference in whether an image is right is a seed's effect, plus an image's, plus what is left. The spread of the
seeds' differences measures the first and the last, with few degrees of freedom, and the images' the second, with many.
Banerjee's interval gives each variance its own t quantile. Unlike Welch's, it keeps its level with three seeds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

LEVEL = 0.05
Floats = NDArray[np.float64]


class Paired(NamedTuple):
    """Two methods on one set of `images`, as shares of 1: [2, seeds], and if they are known [2, seeds, images]."""

    accuracies: Floats
    images: int
    correct: NDArray[np.bool_] | None = None


class Difference(NamedTuple):
    """In points. With one seed there is no interval."""

    mean: float
    seeds: int
    margin: float | None = None
    p: float | None = None

    @property
    def is_clear(self) -> bool:
        return self.p is not None and self.p < LEVEL


def difference(parts: Sequence[Sequence[Paired]]) -> Difference:
    """Of the mean over the sets of one part, or of the harmonic mean of two parts' means."""
    means = np.array([np.mean([each.accuracies.mean(1) for each in part], 0) for part in parts])  # [parts, 2]
    value, slopes = means[0], np.ones_like(means)
    if len(parts) == 2:
        total = np.maximum(means.sum(0), 1e-12)
        value, slopes = 2 * means.prod(0) / total, 2 * (means[::-1] / total) ** 2
    weighted = [(slope * [1, -1] / len(part), each) for part, slope in zip(parts, slopes) for each in part]
    by_seed = np.sum([weights @ each.accuracies for weights, each in weighted], 0)
    mean, seeds = float(value[0] - value[1]), len(by_seed)
    if seeds < 2:
        return Difference(100 * mean, seeds)
    variances = np.array([by_seed.var(ddof=1) / seeds, sum(_of_images(*pair) for pair in weighted)])
    freedom = [seeds - 1, max(1, sum(each.images - 1 for _, each in weighted))]

    def margin(level: float) -> float:
        return float(np.sqrt(variances @ stats.t.isf(level / 2, freedom) ** 2))

    least = 1e-12
    p = (
        1.0
        if not mean
        else least
        if margin(least) < abs(mean)
        else optimize.brentq(lambda a: margin(a) - abs(mean), least, 1)
    )
    return Difference(100 * mean, seeds, 100 * margin(LEVEL), float(p))


def _of_images(weights: Floats, paired: Paired) -> float:
    """The variance that comes of having these test images and not others."""
    if paired.correct is None:  # as if the two were right on unrelated images, which overstates it
        shares = paired.accuracies.mean(1)
        return float(weights**2 @ (shares * (1 - shares))) / paired.images
    if paired.images < 2:
        return 1.0
    each = np.tensordot(weights, paired.correct, 1)  # [seeds, images]
    left = each - each.mean(0) - each.mean(1, keepdims=True) + each.mean()
    residual = np.square(left).sum() / ((len(each) - 1) * (paired.images - 1))
    return max(0.0, float(each.mean(0).var(ddof=1) - residual / len(each))) / paired.images
