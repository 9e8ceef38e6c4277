"""The text tower. CLIP's is causal, so its rows are packed; SigLIP's reads whole padded rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vlprompt.backbone.layers import Frozen, Linear, Placement, upload
from vlprompt.backbone.layouts import Dense, Layout
from vlprompt.backbone.norm import LayerNorm
from vlprompt.backbone.packing import Bins, Packed
from vlprompt.backbone.prompts import Changes, LowRank, Prompts
from vlprompt.backbone.tokens import Row
from vlprompt.backbone.transformer import INPUT, Tower, Transformer
from vlprompt.backbone.weights import Weights

WORDS = "token_embedding.weight"


class RowTable:
    """Rows of tokens on the device, end to end."""

    def __init__(self, rows: Sequence[Row], device: torch.device) -> None:
        lengths = np.array([len(row) for row in rows])
        self.ids, self.starts, self.lengths = (
            upload(torch.from_numpy(array), device)
            for array in (np.concatenate(rows), lengths.cumsum() - lengths, lengths)
        )


@dataclass
class Stream:
    """Rows that are ready to be encoded, any number of times. Each tensor broadcasts to [batch, tokens]."""

    layout: Layout
    ids: Tensor
    positions: Tensor
    rows: Tensor  # that each token belongs to
    slots: Tensor  # 0 for a word, else 1 + the number of its context vector
    lower: dict[tuple[int, torch.dtype], Tensor] = field(default_factory=dict)  # by depth, under any prompts


class TextTower(Tower):
    def __init__(self, weights: Weights, place: Placement) -> None:
        super().__init__()
        tensors, self._place = weights.of_text_tower(), place
        self.transformer = Transformer(tensors, "transformer", weights.text, place)
        self.depth, self.width, self.causal = self.transformer.depth, self.transformer.width, weights.causal
        self.vocabulary, self._words = weights.vocabulary, tensors[WORDS]
        self._positions = Frozen(tensors, "positional_embedding", place)
        self.max_tokens = len(self._positions.tensor)
        self._ln_final = LayerNorm(tensors, "ln_final", place, weights.text.eps)
        self._project = Linear(tensors, "text_projection", "text_projection_bias", transposed=True)
        self._index(tensors, self.transformer, (WORDS, "positional_embedding"))

    def embed(self, ids: Sequence[int]) -> Tensor:
        """The word vectors [len(ids), width], on the CPU."""
        return self._words[list(ids)].to(self._place.dtype)

    @cached_property
    def _words_there(self) -> Tensor:
        return self._words.to(self._place.device)

    def stream(self, table: RowTable, chosen: Tensor, bins: Bins, prefix: int) -> Stream:
        """The `chosen` rows, none of which is longer than its room in the bins. Nothing here waits for the device."""
        starts, lengths, device = table.starts[chosen], table.lengths[chosen], self._place.device
        layout: Layout
        if self.causal:
            rows = F.pad(bins.rows.clamp(min=0), (prefix, 0))[None]
            positions = torch.cat([torch.arange(prefix, device=device), prefix + bins.steps])[None]
            layout = Packed(bins, bins.ends - bins.steps[bins.ends] + lengths - prefix - 1)
        else:
            rows, positions = (
                torch.arange(len(chosen), device=device)[:, None],
                torch.arange(self.max_tokens, device=device),
            )
            layout = Dense(len(self.vocabulary.start), slice(-1, None))
        ids = table.ids[starts[rows] + torch.minimum(positions, lengths[rows] - 1)]
        ids = ids.where(positions < lengths[rows], self.vocabulary.padding)
        return Stream(layout, ids.clamp(min=0), positions, rows, (-ids).clamp(min=0))

    def _embedded(self, text: Stream, changes: Changes) -> Tensor:
        """A slot holds its positional embedding alone."""
        own = changes.get(WORDS, self._words_there)
        if isinstance(own, LowRank):
            words = self._words_there[text.ids] + own.up[text.ids] @ own.down
        else:
            words = self._place(own[text.ids])
        return words * (text.slots == 0)[..., None] + self._positions(changes)[text.positions]

    def forward(self, text: Stream, prompts: Prompts, dtype: torch.dtype) -> Tensor:
        """Features [groups, rows, dim], not normalised. Only a causal tower takes several groups at once."""
        depth, context, groups = self.frozen_depth(prompts), prompts.context, prompts.groups or 1
        if depth != INPUT and (depth, dtype) not in text.lower:
            text.lower[depth, dtype] = self.transformer.lower(self._embedded(text, {}), text.layout, depth, dtype)
        x = self._embedded(text, prompts.weights) if depth == INPUT else text.lower[depth, dtype]
        if context is not None:
            slots = text.slots
            if prompts.context_per_row:
                slots = (slots + text.rows * context.shape[-2]) * (slots > 0)
            vectors = F.pad(context.reshape(groups, -1, self.width), (0, 0, 1, 0))
            x = x + vectors.index_select(1, slots.flatten()).view(-1, *x.shape[1:])
        x = self.transformer.upper(x, text.layout, depth, prompts, dtype).reshape(-1, self.width)
        return torch.unflatten(self._project(self._ln_final(x, prompts.weights), prompts.weights), 0, (groups, -1))
