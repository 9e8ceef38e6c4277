"""Views: the square of pixels that CLIP sees of an image.

A training view is a function of the seed, the epoch and the image, and of nothing else. That makes resuming
exact, and lets runs share the features of their views.
"""

from __future__ import annotations

import math
import random
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vlprompt.data.dataset import Sample
from vlprompt.data.images import Decoded, Source, read_rgb
from vlprompt.files import derive_seed

Pixels = NDArray[np.uint8]  # [side, side, 3]
RATIOS = (3 / 4, 4 / 3)


@dataclass(frozen=True)
class Augmentation:
    seed: int
    epoch: int
    crop_scale: tuple[float, float] | None
    flip: bool


@dataclass(frozen=True)
class Views:
    """Test views, or with `augmentation` the training views of one epoch.

    With `extra`, so many random views with that `crop_scale` are stacked behind each. In testing they are the same
    for every image, so that its name changes nothing.
    """

    side: int
    interpolation: str
    as_seen: bool
    augmentation: Augmentation | None = None
    squash: bool = False  # a test view is the whole image, scaled
    extra: int = 0
    crop_scale: tuple[float, float] | None = None
    decoded: Decoded | None = field(default=None, compare=False)

    @property
    def key(self) -> dict[str, Any]:
        """All that decides the first view."""
        key = {"side": self.side, "interpolation": self.interpolation, "as_seen": self.as_seen}
        return (
            key
            | {"augmentation": self.augmentation and asdict(self.augmentation)}
            | ({"squash": 1} if self.squash else {})
        )

    def __call__(self, sample: Sample) -> Pixels:
        if (how := self.augmentation) is None:
            return self.of_source(sample.path)
        image = (self.decoded.read if self.decoded else read_rgb)(sample.path, self.as_seen)
        generator = random.Random(derive_seed(how.seed, how.epoch, sample.key))
        return self._with_extra(self._random(image, how.crop_scale, how.flip, generator), image, generator)

    def of_source(self, source: Source) -> Pixels:
        """The test view: scale the short side, then crop the centre, rounding as torchvision does."""
        image = read_rgb(source, self.as_seen)
        width, height = (
            self.side if self.squash else int(self.side * length / min(image.size)) for length in image.size
        )
        left, top = round((width - self.side) / 2), round((height - self.side) / 2)
        view = np.asarray(self._resize(image, width, height).crop((left, top, left + self.side, top + self.side)))
        return self._with_extra(view, image, random.Random(0))

    def _with_extra(self, view: Pixels, image: Image.Image, generator: random.Random) -> Pixels:
        more = [self._random(image, self.crop_scale, True, generator) for _ in range(self.extra)]
        return np.stack([view, *more]) if more else view

    def _random(
        self, image: Image.Image, scale: tuple[float, float] | None, flip: bool, generator: random.Random
    ) -> Pixels:
        if scale:
            image = image.crop(crop_box(*image.size, scale, generator))
        image = self._resize(image, self.side, self.side)
        if flip and generator.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.asarray(image)

    def _resize(self, image: Image.Image, width: int, height: int) -> Image.Image:
        return image.resize((width, height), Image.Resampling[self.interpolation.upper()])


def crop_box(
    width: int, height: int, scale: tuple[float, float], generator: random.Random
) -> tuple[int, int, int, int]:
    """A box with the distribution of torchvision's RandomResizedCrop, which cannot take a generator."""
    for _ in range(10):
        area = width * height * generator.uniform(*scale)
        ratio = math.exp(generator.uniform(*map(math.log, RATIOS)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            left, top = generator.randint(0, width - w), generator.randint(0, height - h)
            return left, top, left + w, top + h
    w, h = min(width, round(height * RATIOS[1])), min(height, round(width / RATIOS[0]))
    left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h
