"""Pieces that several methods share."""

from __future__ import annotations

import torch
from torch import Tensor

from vlprompt.engine.method import State

INIT_STD = 0.02


def random_vectors(*shape: int) -> Tensor:
    return INIT_STD * torch.randn(shape)


def renamed(state: State, prefixes: dict[str, str]) -> State:
    """The entries whose names start with one of `prefixes`, with that replaced. The others are CLIP's own."""
    return {
        new + name.removeprefix(old): tensor
        for name, tensor in state.items()
        for old, new in prefixes.items()
        if name.startswith(old)
    }


def drift(features: Tensor, anchors: Tensor | None) -> Tensor:
    """The mean of 1 - cos between unit features and their frozen counterparts."""
    assert anchors is not None, "set needs_frozen_images"
    return 1 - (features * anchors).sum(-1).mean()


def uniform_like_linear(*shape: int) -> Tensor:
    """As nn.Linear starts a weight whose last dimension is its input."""
    return torch.empty(shape).uniform_(-(shape[-1] ** -0.5), shape[-1] ** -0.5)


def blended(share: float, previous: Tensor, own: Tensor) -> Tensor:
    """For `Prompts.updates`: a block's `own` vectors, with a `share` of the previous block's output."""
    return own.lerp(previous, share)
