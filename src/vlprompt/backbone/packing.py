"""Many short causal texts as one stream with almost no padding.

The stream is a prefix, which all rows share, and then bins of equal size, each holding the remaining tokens of
several rows. A token attends to the prefix and to the earlier tokens of its own row, all of which are in its
bin. So the linear layers see each real token once, and attention is a batch of small dense problems.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vlprompt.backbone.layers import upload
from vlprompt.backbone.layouts import attention, replaced
from vlprompt.backbone.tokens import Row

BIN_TOKENS = 48  # larger bins waste attention on other rows' keys; smaller ones repeat the prefix's keys
ONE_BIN_TOKENS = {"cpu": 160, "cuda": 1024}  # up to here, fewer operations save more than that waste costs
Ints = NDArray[np.int64]


def shared_length(rows: Sequence[Row], share_slots: bool) -> int:
    """The length of the prefix that is the same in every row. It leaves out the end token."""
    count = 0
    for first, last in zip(min(rows)[:-1], max(rows)[:-1]):
        if first != last or (first < 0 and not share_slots):
            break
        count += 1
    return min(count, min(map(len, rows)) - 1)


def fill_bins(lengths: Ints, count: int) -> tuple[Ints, int]:
    """Put the longest row into the emptiest bin, in turn. Returns the rows' starts and the bins' size."""
    loads = [(0, index) for index in range(count)]
    offset, home = np.empty_like(lengths), np.empty_like(lengths)
    for row in np.argsort(-lengths, kind="stable").tolist():
        load, index = loads[0]
        offset[row], home[row] = load, index
        heapq.heapreplace(loads, (load + int(lengths[row]), index))
    size = max(loads)[0]
    return home * size + offset, size


class Bins:
    """Room for rows of `lengths` tokens after the prefix, with the index tensors and masks that follow from it."""

    def __init__(self, lengths: Ints, device: torch.device) -> None:
        self.lengths, self.device, total = lengths, device, int(lengths.sum())
        few = total <= ONE_BIN_TOKENS.get(device.type, 0)
        self.count = 1 if few else math.ceil(total / max(BIN_TOKENS, int(lengths.max())))
        self.starts, self.size = fill_bins(lengths, self.count)
        self.tokens, self.shortest = self.count * self.size, int(lengths.min())
        rows = np.repeat(np.arange(len(lengths)), lengths)
        steps = np.arange(len(rows)) - np.repeat(lengths.cumsum() - lengths, lengths)
        # For each place in the bins: its row (-1 if it is padding), and how far into that row it is.
        self.row, self.step = np.full(self.tokens, -1), np.zeros(self.tokens, np.int64)
        self.row[self.starts[rows] + steps], self.step[self.starts[rows] + steps] = rows, steps
        self.rows, self.steps, self.ends = map(self._tensor, (self.row, self.step, self.starts + lengths - 1))
        self._masks: dict[tuple[int, int, int, torch.dtype], tuple[Tensor, Tensor]] = {}
        self._places: dict[int, Tensor] = {}
        self._widened: dict[tuple[int, int], tuple[Bins, Tensor]] = {}

    def _tensor(self, array: Ints) -> Tensor:
        return upload(torch.from_numpy(array), self.device)

    def places(self, prefix: int) -> Tensor:
        """[rows, longest row]: where each row's tokens are in the stream, those of the prefix included."""
        if prefix not in self._places:
            own = np.minimum(self.starts[:, None] + np.arange(self.lengths.max()), self.tokens - 1) + prefix
            self._places[prefix] = self._tensor(np.hstack([np.tile(np.arange(prefix), (len(own), 1)), own]))
        return self._places[prefix]

    def widened(self, more: int, prefix: int) -> tuple[Bins, Tensor]:
        """The bins of rows with `more` tokens each, and where their stream is in those rows when they are padded."""
        if (more, prefix) not in self._widened:
            bins, longest = Bins(self.lengths + more, self.device), prefix + self.lengths.max() + more
            sources = np.append(np.arange(prefix), bins.row.clip(0) * longest + prefix + bins.step)
            self._widened[more, prefix] = bins, self._tensor(sources)
        return self._widened[more, prefix]

    def masks(self, groups: int, extra: int, prefix: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """To add to the scores of the prefix and of the bins. For a single bin, the first is that of all tokens."""
        key = groups, extra, prefix, dtype
        if key not in self._masks:
            owner = self.rows.view(self.count, 1, self.size)
            in_bins = F.pad((owner[..., None] == owner[..., None, :]).tril(), (extra + prefix, 0), value=True)
            first = torch.ones(prefix, extra + prefix, dtype=torch.bool, device=self.device).tril(extra)
            first[:1, :extra].zero_()  # prompts stand after the start token
            if self.count == 1:
                first = torch.cat([F.pad(first, (0, self.size)), in_bins[0, 0]])
            self._masks[key] = _additive(first, dtype), _additive(in_bins.repeat(groups, 1, 1, 1), dtype)
        return self._masks[key]


def _additive(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """With rows aligned as CUDA's kernels want them. torch would make this anew in every call."""
    keys = allowed.shape[-1]
    return F.pad(allowed, (0, -keys % 8)).to(dtype).log()[..., :keys]


class Packed(NamedTuple):
    """The `Layout` of rows in bins. A row may end before its room does. The prefix may change its length."""

    bins: Bins
    ends: Tensor  # of the rows, counted from the first bin
    lead: int = 1

    def shares(self, x: Tensor, count: int) -> bool:
        return x.shape[1] - self.bins.tokens > count

    def _rows(self, x: Tensor, places: Tensor) -> Tensor:
        return torch.unflatten(x.index_select(1, places.flatten()), 1, places.shape)

    def take(self, x: Tensor, count: int) -> Tensor:
        if self.shares(x, count):
            return x[:, 1 : 1 + count]
        return self._rows(x, self.bins.places(x.shape[1] - self.bins.tokens)[:, 1 : 1 + count])

    def splice(self, x: Tensor, vectors: Tensor, drop: int) -> tuple[Tensor, Packed]:
        prefix = x.shape[1] - self.bins.tokens
        if prefix + self.bins.shortest <= 1 + drop:
            raise ValueError(f"{drop} prompts would overwrite the end token of a text")
        padded, kept = replaced(self._rows(x, self.bins.places(prefix)), 1, drop, vectors), min(prefix, 1)
        bins, sources = self.bins.widened(prefix - kept - drop + vectors.shape[-2], kept)
        return padded.flatten(1, 2).index_select(1, sources), Packed(bins, bins.ends + self.ends - self.bins.ends)

    def read(self, x: Tensor) -> Tensor:
        return x[:, -self.bins.tokens :].index_select(1, self.ends)

    def attend(self, q: Tensor, kv: Tensor, extra: Tensor | None, only_read: bool) -> Tensor:
        bins, groups, prefix = self.bins, len(kv), kv.shape[1] - self.bins.tokens
        first_mask, bin_mask = bins.masks(groups, 0 if extra is None else extra.shape[1], prefix, q.dtype)
        if bins.count == 1:
            mask = first_mask[prefix:].index_select(0, self.ends) if only_read else first_mask
            return attention(q, kv if extra is None else torch.cat([extra, kv], 1), mask)
        shared, own = kv.split([prefix, bins.tokens], 1)
        shared = shared if extra is None else torch.cat([extra, shared], 1)
        keys = torch.cat([shared[:, None].expand(-1, bins.count, -1, -1, -1), own.unflatten(1, (bins.count, -1))], 2)

        def in_bins(queries: Tensor) -> Tensor:
            binned = queries.reshape(groups * bins.count, bins.size, *q.shape[2:])
            return attention(binned, keys.flatten(0, 1), bin_mask).reshape(queries.shape)

        if only_read:
            spread = q.new_zeros(groups, bins.tokens, *q.shape[2:]).index_copy(1, self.ends, q)
            return in_bins(spread).index_select(1, self.ends)
        if not prefix:
            return in_bins(q)
        prefix_q, own_q = q.split([prefix, bins.tokens], 1)
        return torch.cat([attention(prefix_q, shared, first_mask), in_bins(own_q)], 1)
