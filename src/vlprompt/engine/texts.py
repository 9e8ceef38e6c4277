"""Rows of tokens, in chunks that the text tower takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlprompt.backbone.packing import Bins, Ints, shared_length
from vlprompt.backbone.prompts import Prompts, Rows
from vlprompt.backbone.text import RowTable, Stream, TextTower
from vlprompt.backbone.tokens import Row


class Room(NamedTuple):
    """For some of the rows."""

    rows: slice
    bins: Bins
    prefix: int
    tokens: int


class Chunk(NamedTuple):
    rows: Rows
    stream: Stream
    tokens: int


class Texts:
    """What has been worked out for the rows is kept, so that later steps repeat none of it."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._table: RowTable | None = None
        self._rooms: dict[tuple[str, int, int], list[Room]] = {}
        self._chunks: dict[tuple[str, int], list[Chunk]] = {}

    def whole(self, tower: TextTower, prompts: Prompts, limit: int, device: torch.device) -> list[Chunk]:
        """All rows, in chunks of about `limit` tokens."""
        key = _sharing(tower, prompts), limit
        if key not in self._chunks:
            rooms, every = self._plan(tower, *key, 0, device), torch.arange(len(self.rows), device=device)
            self._chunks[key] = [self._chunk(tower, room, room.rows, every) for room in rooms]
        return self._chunks[key]

    def among(self, tower: TextTower, prompts: Prompts, limit: int, chosen: Tensor) -> tuple[list[Chunk], Tensor]:
        """Chunks of the `chosen` rows, and the order that puts their features as they were chosen.

        Their shapes depend on the number of rows alone, since the n-th longest of them fits the room of the n-th
        longest of all.
        """
        rooms = self._plan(tower, _sharing(tower, prompts), limit, len(chosen), chosen.device)
        assert self._table is not None
        order = self._table.lengths[chosen].argsort(descending=True)
        return [self._chunk(tower, room, order[room.rows], chosen) for room in rooms], order.argsort()

    def _chunk(self, tower: TextTower, room: Room, rows: Rows, chosen: Tensor) -> Chunk:
        assert self._table is not None
        return Chunk(rows, tower.stream(self._table, chosen[rows], room.bins, room.prefix), room.tokens)

    def _plan(self, tower: TextTower, sharing: str, limit: int, longest: int, device: torch.device) -> list[Room]:
        """For all rows in their order, or for so many of the `longest`."""
        if (sharing, limit, longest) not in self._rooms:
            self._table = self._table or RowTable(self.rows, device)
            prefix = 0 if sharing == "nothing" else shared_length(self.rows, share_slots=sharing == "context")
            lengths = np.array([len(row) - prefix if tower.causal else tower.max_tokens for row in self.rows])
            lengths = np.sort(lengths)[::-1][:longest] if longest else lengths
            parts = [(rows, Bins(lengths[rows], device)) for rows in _runs(lengths, limit)]
            self._rooms[sharing, limit, longest] = [
                Room(rows, bins, prefix, prefix + bins.tokens) for rows, bins in parts
            ]
        return self._rooms[sharing, limit, longest]


def _sharing(tower: TextTower, prompts: Prompts) -> str:
    """What the rows' common prefix may hold. Under dropout, equal tokens have unequal outputs."""
    if prompts.has_dropout or not tower.causal:
        return "nothing"
    return "words" if prompts.context_per_row else "context"


def _runs(lengths: Ints, limit: int) -> Iterator[slice]:
    first, tokens = 0, 0
    for index, length in enumerate(lengths.tolist()):
        if tokens and tokens + length > limit:
            yield slice(first, index)
            first, tokens = index, 0
        tokens += length
    yield slice(first, len(lengths))
