"""A batch of images: as it reaches the image tower, and as a method gets it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Inputs(NamedTuple):
    """The pixels, or what frozen CLIP has already made of them."""

    pixels: Tensor | None = None  # uint8 [images, side, side, 3], or normalised floats [images, 3, side, side]
    views: Tensor | None = None  # uint8 [images, extra views, side, side, 3]
    lower: Tensor | None = None  # the stream after `depth` blocks
    frozen: Tensor | None = None  # the features, not normalised
    depth: int = 0

    def take(self, rows: slice | Tensor) -> Inputs:
        return Inputs._make(part[rows] if isinstance(part, Tensor) else part for part in self)


class Images(NamedTuple):
    """With `Prompts.each`, what the prompts change has a leading dimension for the groups.

    Attributes:
        features: unit vectors [images, dim].
        frozen: the same without prompts, if the method asks for them or has no image prompts.
        prompt_outputs: [images, prompts, width] after the last norm, with `Prompts.read`.
        patch_outputs: [images, patches, width] likewise, with `Prompts.patches`. See `clip.image.project`.
        raw: the features before they are normalised.
        pixels: normalised [images, 3, side, side], if the method `needs_pixels`.
        views: its `extra_views`, normalised [images, views, 3, side, side].
    """

    features: Tensor
    frozen: Tensor | None = None
    prompt_outputs: Tensor | None = None
    patch_outputs: Tensor | None = None
    raw: Tensor | None = None
    pixels: Tensor | None = None
    views: Tensor | None = None


def joined(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)


def unit(features: Tensor) -> Tensor:
    return features.div(torch.linalg.vector_norm(features, dim=-1, keepdim=True))
