"""The ViT image tower."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from vlprompt.backbone.layers import LayerNorm, Linear, Placement
from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.transformer import Transformer, attention, put_after_first
from vlprompt.backbone.weights import Weights


class _Images:
    """The `Layout` of one image per batch entry. Every token sees every other, so their order is free."""

    def shares(self, x: Tensor, count: int) -> bool:
        return True

    def splice(self, x: Tensor, vectors: Tensor, drop: int) -> tuple[Tensor, _Images]:
        return put_after_first(x, vectors, drop), self

    def read(self, x: Tensor, prompts: int) -> Tensor:
        return x[:, : 1 + prompts]

    def attend(self, q: Tensor, kv: Tensor, memory: Tensor | None, heads: int) -> Tensor:
        return attention(q, kv if memory is None else torch.cat([memory, kv], 1), heads)


class VisionTransformer:
    """Runs in three parts, so that a prompted and a frozen pass can share the first."""

    def __init__(self, weights: Weights, place: Placement) -> None:
        tensors = weights.under("visual.")
        self.transformer = Transformer(
            weights.under("visual.transformer."), weights.image_head_width, weights.quick_gelu, place
        )
        self.depth, self.width = self.transformer.depth, self.transformer.width
        self._patch = tensors["conv1.weight"].shape[-1]
        self._embed = Linear(tensors["conv1.weight"].flatten(1))
        self._class_token = place(tensors["class_embedding"])
        self._positions = place(tensors["positional_embedding"])
        self.tokens = len(self._positions)
        self.resolution = self._patch * math.isqrt(self.tokens - 1)
        self._ln_pre = LayerNorm(tensors, "ln_pre", place)
        self.ln_post = LayerNorm(tensors, "ln_post", place)
        self._project = Linear(tensors["proj"].T)

    def lower(self, pixels: Tensor, depth: int, dtype: torch.dtype) -> Tensor:
        """Normalised pixels [images, 3, side, side] to the stream after `depth` blocks."""
        grid = pixels.to(dtype).unfold(2, self._patch, self._patch).unfold(3, self._patch, self._patch)
        patches = self._embed(grid.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))
        x = torch.cat([self._class_token.expand(len(pixels), 1, -1), patches], 1) + self._positions
        return self.transformer.lower(self._ln_pre(x), _Images(), depth, dtype)

    def upper(self, x: Tensor, depth: int, prompts: Prompts, dtype: torch.dtype) -> Tensor:
        """The outputs [images, 1 + prompts read, width] of the remaining blocks."""
        if prompts.context is not None:
            x = put_after_first(x, self._ln_pre(prompts.context), 0)
        return self.transformer.upper(x, _Images(), depth, prompts, dtype)

    def head(self, class_token: Tensor) -> Tensor:
        return self._project(self.ln_post(class_token))

    def __call__(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        """Frozen features [images, dim], not normalised."""
        return self.head(self.upper(self.lower(pixels, 0, dtype), 0, Prompts(), dtype)[:, 0])
