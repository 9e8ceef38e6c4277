"""CLIP's stack of blocks, for both towers. A `Layout` says which tokens attend to which."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from vlprompt.backbone.layers import LayerNorm, Linear, Placement
from vlprompt.backbone.prompts import Adapter, Prompts
from vlprompt.errors import require, some

QUICK_GELU = 1.702


class Layout(Protocol):
    """How rows lie in a stream [batch, tokens, width], whose token 0 is the start or class token."""

    def shares(self, x: Tensor, count: int) -> bool:
        """Whether tokens 1 to `count` of the stream serve all of its rows."""

    def splice(self, x: Tensor, vectors: Tensor, drop: int) -> tuple[Tensor, Layout]:
        """Put each row's vectors in place of its positions 1 to `drop`."""

    def read(self, x: Tensor, prompts: int) -> Tensor:
        """The tokens whose outputs are wanted, with so many prompt positions."""

    def attend(self, q: Tensor, kv: Tensor, memory: Tensor | None, heads: int) -> Tensor:
        """Attention for all tokens, or for those read. `memory` is more keys and values, after token 0."""


def attention(q: Tensor, kv: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """[batch, queries, width] against [batch, keys, 2 * width]."""
    k, v = kv.unflatten(-1, (2, heads, -1)).unbind(2)
    q = q.unflatten(-1, (heads, -1))
    mixed = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask)
    return mixed.transpose(1, 2).flatten(2)


def put_after_first(x: Tensor, vectors: Tensor | None, drop: int) -> Tensor:
    """Replace tokens 1 to `drop` of [..., tokens, width] by any number of vectors."""
    if vectors is None and not drop:
        return x
    first, _, rest = x.split([1, drop, x.shape[-2] - 1 - drop], -2)
    middle = [] if vectors is None else [vectors.expand(*x.shape[:-2], -1, -1)]
    return torch.cat([first, *middle, rest], -2)


class Block:
    def __init__(self, tensors: Mapping[str, Tensor], name: str, quick_gelu: bool, place: Placement) -> None:
        def get(key: str) -> Tensor:
            return tensors[f"{name}.{key}"]

        self.ln_1 = LayerNorm(tensors, f"{name}.ln_1", place)
        self.ln_2 = LayerNorm(tensors, f"{name}.ln_2", place)
        weight, bias, width = get("attn.in_proj_weight"), get("attn.in_proj_bias"), len(self.ln_1.weight)
        self.q, self.kv = Linear(weight[:width], bias[:width]), Linear(weight[width:], bias[width:])
        self.out = Linear(get("attn.out_proj.weight"), get("attn.out_proj.bias"))
        # QuickGELU(x) = SiLU(1.702 x) / 1.702: with the constants in the weights it is one kernel, not three.
        gain = QUICK_GELU if quick_gelu else 1.0
        self.activation = F.silu if quick_gelu else F.gelu
        self.up = Linear(get("mlp.c_fc.weight"), get("mlp.c_fc.bias").to(place.dtype) * gain, gain)
        self.down = Linear(get("mlp.c_proj.weight"), get("mlp.c_proj.bias"), 1 / gain)


class Transformer:
    def __init__(self, tensors: Mapping[str, Tensor], head_width: int, quick_gelu: bool, place: Placement) -> None:
        self.depth = sum(name.endswith(".ln_1.weight") for name in tensors)
        self.blocks = [Block(tensors, f"resblocks.{i}", quick_gelu, place) for i in range(self.depth)]
        self.width = len(self.blocks[0].ln_1.weight)
        self.heads = max(1, self.width // head_width)

    def lower(self, x: Tensor, layout: Layout, depth: int, dtype: torch.dtype) -> Tensor:
        """The whole stream after the first `depth` blocks, without prompts."""
        for block in self.blocks[:depth]:
            x = self._apply(block, x, layout, dtype)
        return x

    def upper(self, x: Tensor, layout: Layout, start: int, prompts: Prompts, dtype: torch.dtype) -> Tensor:
        """Run the blocks from `start` on, and return the tokens that are read."""
        strays = sorted({*prompts.layers, *prompts.adapters} - {*range(self.depth)})
        require(not strays, f"There are prompts for block {some(strays)}, but blocks count from 0 to {self.depth - 1}.")
        absent = 0  # how many of the positions after the first are not in `x`, as this block overwrites them anyway
        for index in range(start, self.depth):
            last, memory = index == self.depth - 1, None
            if (vectors := prompts.layers.get(index)) is not None:
                count, following = vectors.shape[-2], prompts.layers.get(index + 1)
                drop = 0 if prompts.insert and index == min(prompts.layers) else count - absent
                unread = (last and not prompts.read) or (following is not None and following.shape[-2] >= count)
                if vectors.dim() == 3 or not layout.shares(x, drop):
                    (x, layout), absent = layout.splice(x, vectors, drop), 0
                elif unread:  # nothing uses these prompts' outputs, so they are needed only as keys and values
                    x, memory, absent = put_after_first(x, None, drop), vectors[None], count
                else:
                    x, absent = put_after_first(x, vectors, drop), 0
            read = (prompts.positions if prompts.read else 0) if last else None
            x = self._apply(self.blocks[index], x, layout, dtype, memory, read, prompts.adapters.get(index))
        return x

    def _apply(
        self,
        block: Block,
        x: Tensor,
        layout: Layout,
        dtype: torch.dtype,
        memory: Tensor | None = None,
        read: int | None = None,
        adapter: Adapter | None = None,
    ) -> Tensor:
        normed = block.ln_1(x)
        cast = normed.to(dtype)
        kv = block.kv(cast)
        if memory is not None:
            memory = block.kv(block.ln_1(memory).to(dtype)).expand(len(x), -1, -1)
        if read is not None:
            x, normed = layout.read(x, read), layout.read(normed, read)
            cast = normed.to(dtype)
        x = x + block.out(layout.attend(block.q(cast), kv, memory, self.heads))
        x = x + block.down(block.activation(block.up(block.ln_2(x).to(dtype))))
        return x if adapter is None else x + adapter.function(normed, *adapter.weights)
