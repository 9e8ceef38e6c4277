"""Pieces that several methods share."""

from __future__ import annotations

import torch
from torch import Tensor

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.engine.method import State
from vlprompt.errors import require

INIT_STD = 0.02


def random_vectors(*shape: int) -> Tensor:
    return INIT_STD * torch.randn(shape)


def word_vectors(clip: Clip, words: str) -> Tensor:
    """One vector per token, which may be more than one per word."""
    ids = tokens.encode(tokens.spoken(words))
    require(ids, f"The initial context {words!r} has no words.")
    return clip.text.embed(ids)


def context_row(count: int, name: str, position: str = "end", kept: tokens.Row = ()) -> tokens.Row:
    """`count` context vectors, the class name and a full stop, with the name at the end, middle or front.

    `kept` are the tokens of the initial words that did not become vectors.
    """
    slots, name = tokens.slots(count), tokens.spoken(name)
    text = kept + tokens.encode(name + ".")
    if position == "end":
        return tokens.row(slots, text)
    before, length = count // 2 if position == "middle" else 0, len(tokens.encode(name))
    return tokens.row(slots[:before], text[:length], slots[before:], text[length:])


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
