"""How rows lie in a stream [batch, tokens, width], and so which tokens attend to which."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor


class Layout(Protocol):
    @property
    def lead(self) -> int:
        """How many tokens stand before the prompts: a start or class token, or none."""

    def shares(self, x: Tensor, count: int) -> bool:
        """Whether the first `count` positions for prompts are in the stream once for all of an entry's rows."""

    def take(self, x: Tensor, count: int) -> Tensor:
        """Each row's first `count` positions for prompts."""

    def splice(self, x: Tensor, vectors: Tensor, drop: int) -> tuple[Tensor, Layout]:
        """Put each row's own vectors in place of `drop` of those positions."""

    def read(self, x: Tensor) -> Tensor:
        """The tokens whose outputs are wanted."""

    def attend(self, q: Tensor, kv: Tensor, extra: Tensor | None, only_read: bool) -> Tensor:
        """Attention of [batch, queries, heads, width] to [batch, keys, 2 * heads, width].

        `extra` has the keys and values of prompts that are not in the stream.
        """


def attention(q: Tensor, kv: Tensor, mask: Tensor | None = None) -> Tensor:
    """[batch, queries, heads, width] against [batch, keys, 2 * heads, width], in the shape of the former."""
    k, v = kv.transpose(1, 2).chunk(2, 1)
    return F.scaled_dot_product_attention(q.transpose(1, 2), k, v, mask).transpose(1, 2)


def replaced(x: Tensor, lead: int, drop: int, vectors: Tensor | None) -> Tensor:
    """[..., tokens, width] with any number of vectors in place of the `drop` tokens after the first `lead`."""
    if vectors is None and not drop:
        return x
    first, _, rest = x.split([lead, drop, x.shape[-2] - lead - drop], -2)
    middle = [] if vectors is None else [vectors.expand(*x.shape[:-2], -1, -1)]
    return torch.cat([first, *middle, rest], -2)


class Dense(NamedTuple):
    """One row to a batch entry, in which every token sees every other."""

    lead: int
    wanted: slice = slice(None)

    def shares(self, x: Tensor, count: int) -> bool:
        return True

    def take(self, x: Tensor, count: int) -> Tensor:
        return x[:, self.lead : self.lead + count]

    def splice(self, x: Tensor, vectors: Tensor, drop: int) -> tuple[Tensor, Dense]:
        return replaced(x, self.lead, drop, vectors), self

    def read(self, x: Tensor) -> Tensor:
        return x[:, self.wanted]

    def attend(self, q: Tensor, kv: Tensor, extra: Tensor | None, only_read: bool) -> Tensor:
        return attention(q, kv if extra is None else torch.cat([extra, kv], 1))
