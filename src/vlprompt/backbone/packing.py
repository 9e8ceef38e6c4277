"""Many short causal texts as one stream with almost no padding.

The stream is a prefix, which all rows share, and then bins of equal size, each holding the remaining tokens of
several rows. A token attends to the prefix and to the earlier tokens of its own row, all of which are in its
bin. So the linear layers see each real token once, and attention is a batch of small dense problems.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vlprompt.backbone.tokens import Row
from vlprompt.backbone.transformer import attention, put_after_first

BIN_TOKENS = 48  # larger bins waste attention on other rows' keys; smaller ones repeat the prefix's keys
Ints = NDArray[np.int64]


def shared_length(rows: Sequence[Row], share_slots: bool) -> int:
    """The length of the prefix that is the same in every row. It leaves out the end token."""
    count = 0
    for first, last in zip(min(rows)[:-1], max(rows)[:-1]):
        if first != last or (first < 0 and not share_slots):
            break
        count += 1
    return min(count, min(map(len, rows)) - 1)


def fill_bins(lengths: Ints) -> tuple[Ints, int, int]:
    """Put the longest row into the emptiest bin, in turn. Returns the rows' starts, the bins and their size."""
    count = math.ceil(lengths.sum() / max(BIN_TOKENS, lengths.max()))
    loads = [(0, index) for index in range(count)]
    offset, home = np.empty_like(lengths), np.empty_like(lengths)
    for row in np.argsort(-lengths, kind="stable").tolist():
        load, index = loads[0]
        offset[row], home[row] = load, index
        heapq.heapreplace(loads, (load + int(lengths[row]), index))
    size = max(loads)[0]
    return home * size + offset, count, size


class Packing:
    """The `Layout` of rows that have `lengths` tokens after the prefix. The prefix may change its length."""

    def __init__(self, lengths: Ints, device: torch.device) -> None:
        self.lengths, self.device = lengths, device
        self.starts, self.bins, self.size = fill_bins(lengths)
        self.body = self.bins * self.size
        rows = np.repeat(np.arange(len(lengths)), lengths)
        steps = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
        # For each place in the bins: its row (-1 if it is padding), and how far into that row it is.
        self.row, self.step = np.full(self.body, -1), np.zeros(self.body, np.int64)
        self.row[self.starts[rows] + steps], self.step[self.starts[rows] + steps] = rows, steps
        self._ends = self.tensor(self.starts + lengths - 1)
        owner = self.tensor(self.row).view(self.bins, 1, self.size)
        self._own_past = (owner[..., None] == owner[..., None, :]).tril()
        self._masks: dict[tuple[int, int, int], tuple[Tensor, Tensor]] = {}

    def tensor(self, array: Ints) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def shares(self, x: Tensor, count: int) -> bool:
        return x.shape[1] - self.body > count

    def read(self, x: Tensor, prompts: int) -> Tensor:
        return x[:, -self.body :].index_select(1, self._ends)

    def splice(self, x: Tensor, vectors: Tensor, drop: int) -> tuple[Tensor, Packing]:
        prefix, rows = x.shape[1] - self.body, len(self.lengths)
        if prefix + self.lengths.min() <= 1 + drop:
            raise ValueError(f"{drop} prompts would overwrite the end token of a text")
        own = np.minimum(self.starts[:, None] + np.arange(self.lengths.max()), self.body - 1) + prefix
        places = np.hstack([np.tile(np.arange(prefix), (rows, 1)), own])
        padded = x.index_select(1, self.tensor(places.ravel())).unflatten(1, places.shape)
        padded = put_after_first(padded, vectors, drop)
        packing = Packing(self.lengths + prefix - 1 - drop + vectors.shape[-2], self.device)
        sources = np.append(0, packing.row.clip(0) * padded.shape[2] + 1 + packing.step)
        return padded.flatten(1, 2).index_select(1, self.tensor(sources)), packing

    def attend(self, q: Tensor, kv: Tensor, memory: Tensor | None, heads: int) -> Tensor:
        groups, prefix = len(kv), kv.shape[1] - self.body
        shared, own = kv.split([prefix, self.body], 1)
        if memory is not None:
            shared = torch.cat([memory, shared], 1)
        prefix_mask, body_mask = self._mask(groups, shared.shape[1] - prefix, prefix)
        keys = torch.cat([shared[:, None].expand(-1, self.bins, -1, -1), own.unflatten(1, (self.bins, -1))], 2)

        def in_bins(queries: Tensor) -> Tensor:
            queries = queries.reshape(groups * self.bins, self.size, -1)
            return attention(queries, keys.flatten(0, 1), heads, body_mask).reshape(groups, self.body, -1)

        if q.shape[1] < kv.shape[1]:  # the end tokens alone
            spread = q.new_zeros(groups, self.body, q.shape[2]).index_copy(1, self._ends, q)
            return in_bins(spread).index_select(1, self._ends)
        prefix_q, body_q = q.split([prefix, self.body], 1)
        return torch.cat([attention(prefix_q, shared, heads, prefix_mask), in_bins(body_q)], 1)

    def _mask(self, groups: int, memory: int, prefix: int) -> tuple[Tensor, Tensor]:
        key = groups, memory, prefix
        if key not in self._masks:
            among_prefix = torch.ones(prefix, memory + prefix, dtype=torch.bool, device=self.device).tril(memory)
            among_prefix[0, :memory] = False  # prompts stand after the start token
            in_bins = F.pad(self._own_past, (memory + prefix, 0), value=True)
            self._masks[key] = among_prefix, in_bins.repeat(groups, 1, 1, 1)
        return self._masks[key]
