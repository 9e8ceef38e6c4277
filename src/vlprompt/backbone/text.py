"""The text tower."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from vlprompt.backbone.layers import LayerNorm, Linear, Placement
from vlprompt.backbone.packing import Packing, shared_length
from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.tokens import Row
from vlprompt.backbone.transformer import Transformer
from vlprompt.backbone.weights import Weights


@dataclass
class PackedText:
    """Rows ready to be encoded, any number of times."""

    packing: Packing
    embedded: Tensor  # [1, tokens, width]; a slot holds its positional embedding alone
    slot_places: Tensor  # where the slots are in the stream
    slot_rows: Tensor
    slot_numbers: Tensor
    lower: dict[tuple[int, torch.dtype], Tensor] = field(default_factory=dict)  # the stream under any prompt

    @property
    def tokens(self) -> int:
        return self.embedded.shape[1]


class TextTower:
    def __init__(self, weights: Weights, place: Placement) -> None:
        tensors, self._place = weights.tensors, place
        self.transformer = Transformer(
            weights.under("transformer."), weights.text_head_width, weights.quick_gelu, place
        )
        self.depth, self.width = self.transformer.depth, self.transformer.width
        self._words, self._positions = tensors["token_embedding.weight"], tensors["positional_embedding"]
        self.max_tokens = len(self._positions)
        self._ln_final = LayerNorm(tensors, "ln_final", place)
        self._project = Linear(tensors["text_projection"].T)

    def embed(self, ids: Sequence[int]) -> Tensor:
        """The word vectors [len(ids), width], on the CPU."""
        return self._words[list(ids)].to(self._place.dtype)

    def pack(self, rows: Sequence[Row], share_slots: bool) -> PackedText:
        """`share_slots` says that the context is the same for all rows, so that it can join their prefix."""
        prefix = shared_length(rows, share_slots)
        lengths = np.array([len(row) for row in rows])
        packing = Packing(lengths - prefix, self._place.device)
        row = np.append(np.zeros(prefix, np.int64), packing.row.clip(0))
        position = np.append(np.arange(prefix), np.where(packing.row < 0, 0, prefix + packing.step))
        ids = np.concatenate(rows)[(lengths.cumsum() - lengths)[row] + position]
        words = self.embed(ids.clip(0).tolist()) * torch.from_numpy(ids >= 0)[:, None]
        embedded = self._place(words + self._positions[torch.from_numpy(position)])[None]
        places = np.flatnonzero(ids < 0)
        slot_places, slot_rows, slot_numbers = map(packing.tensor, (places, row[places], -1 - ids[places]))
        return PackedText(packing, embedded, slot_places, slot_rows, slot_numbers)

    def __call__(self, text: PackedText, prompts: Prompts, dtype: torch.dtype) -> Tensor:
        """Features [groups, rows, dim], not normalised. There is one group unless the context has more."""
        x, depth = text.embedded, prompts.frozen_depth
        if prompts.context is not None:
            context = prompts.context[(None,) * (4 - prompts.context.dim())]
            groups, rows, count, _ = context.shape
            numbers = text.slot_numbers + text.slot_rows * count if rows > 1 else text.slot_numbers
            vectors = context.flatten(1, 2).index_select(1, numbers)
            x = x.expand(groups, -1, -1).index_add(1, text.slot_places, vectors)
        elif depth:
            if (depth, dtype) not in text.lower:
                text.lower[depth, dtype] = self.transformer.lower(x, text.packing, depth, dtype)
            x = text.lower[depth, dtype]
        return self._project(self._ln_final(self.transformer.upper(x, text.packing, depth, prompts, dtype)))
