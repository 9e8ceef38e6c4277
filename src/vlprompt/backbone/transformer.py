"""CLIP's stack of blocks, for both towers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vlprompt.backbone.layers import Linear, Placement, Tensors, dense
from vlprompt.backbone.layouts import Layout, replaced
from vlprompt.backbone.norm import LayerNorm
from vlprompt.backbone.prompts import Adapter, Changes, LowRank, Prompts, is_per_row
from vlprompt.backbone.weights import Blocks
from vlprompt.errors import Refusal, some, unknown

QUICK_GELU = 1.702
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "quick_gelu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}
INPUT = -1  # as a depth: not even the embedding of the pixels or the words is frozen


class Mlp:
    def __init__(self, tensors: Tensors, name: str, activation: str) -> None:
        # QuickGELU(x) = SiLU(1.702 x) / 1.702: with the constants in the weights it is one kernel, not three.
        gain = QUICK_GELU if activation == "quick_gelu" else 1
        self._activation = ACTIVATIONS[activation]
        self.up, self.down = (
            dense(tensors, f"{name}.c_fc", (gain, gain)),
            dense(tensors, f"{name}.c_proj", (1 / gain, 1)),
        )

    def __call__(self, x: Tensor, changes: Changes) -> Tensor:
        return self.down(self._activation(self.up(x, changes)), changes)


class Block:
    def __init__(self, tensors: Tensors, name: str, shape: Blocks, place: Placement) -> None:
        self.ln_1, self.ln_2 = (LayerNorm(tensors, f"{name}.ln_{i}", place, shape.eps) for i in (1, 2))
        self.width = width = len(self.ln_1.weight.tensor)
        self.heads = max(1, width // shape.head_width)
        self.aliases = {part: f"{name}.attn.{part}_proj_weight" for part in "qkv"}
        self.inputs = {
            parts: Linear(
                tensors,
                f"{name}.attn.in_proj_weight",
                f"{name}.attn.in_proj_bias",
                rows=slice(None) if parts == "qkv" else slice(first * width, (first + len(parts)) * width),
                alias=self.aliases.get(parts, ""),
            )
            for parts, first in (("qkv", 0), ("kv", 1), ("q", 0), ("k", 1), ("v", 2))
        }
        self.out, self.mlp = dense(tensors, f"{name}.attn.out_proj"), Mlp(tensors, f"{name}.mlp", shape.activation)

    def _project(self, parts: str, normed: Tensor, batch: int, changes: Changes) -> Tensor:
        """Some of the queries, keys and values, as [batch, tokens, heads of each in turn, width]."""
        if changes and any(self.aliases[part] in changes for part in parts):
            y = torch.cat([self.inputs[part](normed, changes) for part in parts], 1)
        else:
            y = self.inputs[parts](normed, changes)
        return y.view(batch, -1, len(parts) * self.heads, self.width // self.heads)

    def __call__(
        self,
        x: Tensor,
        layout: Layout,
        dtype: torch.dtype,
        changes: Changes,
        adapter: Adapter | None = None,
        as_keys: Tensor | None = None,
        only_read: bool = False,
    ) -> Tensor:
        """`as_keys` are prompts that are attended to and have no output. `only_read` skips the other outputs too."""
        shape, extra = x.shape, None
        if as_keys is not None:
            extra = self._project("kv", self.ln_1(as_keys, changes).to(dtype), 1, changes)
            extra = extra if isinstance(shape[0], int) and shape[0] == 1 else extra.expand(shape[0], -1, -1, -1)
        flat = x.reshape(-1, self.width)
        normed = self.ln_1(flat, changes)
        if only_read:
            kv = self._project("kv", normed.to(dtype), shape[0], changes)
            x = layout.read(x)
            shape, flat = x.shape, x.reshape(-1, self.width)
            normed = self.ln_1(flat, changes)
            q = self._project("q", normed.to(dtype), shape[0], changes)
        else:
            q, kv = self._project("qkv", normed.to(dtype), shape[0], changes).split([self.heads, 2 * self.heads], 2)
        flat = flat + self.out(layout.attend(q, kv, extra, only_read).reshape(-1, self.width), changes)
        y = (flat + self.mlp(self.ln_2(flat, changes).to(dtype), changes)).view(shape)
        return y if adapter is None else y + adapter.function(normed.view(shape), *adapter.weights)


class Transformer:
    def __init__(self, tensors: Tensors, name: str, shape: Blocks, place: Placement) -> None:
        self.prefix = f"{name}.resblocks."
        self.depth = sum(key.startswith(self.prefix) and key.endswith(".ln_1.weight") for key in tensors)
        self.blocks = [Block(tensors, f"{self.prefix}{index}", shape, place) for index in range(self.depth)]
        self.width = self.blocks[0].width

    def lower(self, x: Tensor, layout: Layout, depth: int, dtype: torch.dtype) -> Tensor:
        """The whole stream after the first `depth` blocks, without prompts."""
        for block in self.blocks[:depth]:
            x = block(x, layout, dtype, {})
        return x

    def upper(
        self, x: Tensor, layout: Layout, start: int, prompts: Prompts, dtype: torch.dtype, reads_prompts: bool = False
    ) -> Tensor:
        """Run the blocks from `start` on, and return the tokens that the layout reads."""
        missing = 0  # positions for prompts that the previous block left out of the stream, and that this one refills
        for index in range(max(0, start), self.depth):
            count, as_keys, last = prompts.count_at(index), None, index == self.depth - 1
            if index in prompts.updates:
                update = prompts.updates[index]
                vectors, shared = update.function(layout.take(x, count), *update.weights), layout.shares(x, count)
                x, layout = (
                    (replaced(x, layout.lead, count, vectors), layout) if shared else layout.splice(x, vectors, count)
                )
            elif index in prompts.layers:
                vectors = prompts.layers[index]
                drop = 0 if prompts.insert and index == min(prompts.layers) else count - missing
                refilled = index + 1 in prompts.layers and prompts.count_at(index + 1) >= count
                if is_per_row(vectors) or not layout.shares(x, drop):
                    x, layout = layout.splice(x, vectors, drop)
                elif refilled or (last and not reads_prompts):  # nothing would use their outputs
                    x, as_keys = replaced(x, layout.lead, drop, None), vectors
                else:
                    x = replaced(x, layout.lead, drop, vectors)
            missing = 0 if as_keys is None else count
            x = self.blocks[index](x, layout, dtype, prompts.weights, prompts.adapters.get(index), as_keys, last)
        return x


class Tower(nn.Module):
    """It has no parameters: what is learned comes with each call, in `Prompts`.

    `lower` runs the part that some prompts leave frozen, whose output can be kept, and `upper` the rest.
    """

    depth: int
    width: int

    def __init__(self) -> None:
        super().__init__()
        self._tensors: dict[str, tuple[int, torch.Size]] = {}  # by name: the first block that it changes, and its shape

    def _index(self, tensors: Tensors, transformer: Transformer, inputs: tuple[str, ...]) -> None:
        """The tensors whose names start with one of `inputs` act before the blocks."""
        for name, tensor in tensors.items():
            inside = name.startswith(transformer.prefix)
            block = int(name.removeprefix(transformer.prefix).partition(".")[0]) if inside else self.depth - 1
            self._tensors[name] = INPUT if name.startswith(inputs) else block, tensor.shape
        for index, each in enumerate(transformer.blocks):
            self._tensors |= dict.fromkeys(each.aliases.values(), (index, torch.Size([self.width] * 2)))

    def frozen_depth(self, prompts: Prompts) -> int:
        """How many blocks at the bottom compute what they would without these prompts. It refuses what does not fit."""
        if strays := [index for index in prompts.blocks if not 0 <= index < self.depth]:
            raise Refusal(f"There are prompts for block {some(strays)}, but blocks count from 0 to {self.depth - 1}.")
        for index in prompts.updates:
            if index in prompts.layers or not prompts.count_at(index):
                raise Refusal(f"The update of block {index} needs prompts below that block, and no `layers` at it.")
        touched = [*prompts.blocks, *([] if prompts.context is None else [0]), self.depth - 1]
        for name, own in prompts.weights.items():
            if name not in self._tensors:
                raise unknown("weight of this tower", name, self._tensors)
            block, shape = self._tensors[name]
            low_rank = isinstance(own, LowRank)
            given = (len(own.up), own.down.shape[1]) if isinstance(own, LowRank) else tuple(own.shape)
            if given != ((shape[0], shape[1:].numel()) if low_rank and len(shape) > 1 else tuple(shape)):
                raise Refusal(f"{name} has the shape {tuple(shape)}, and the method's has {given}.")
            touched.append(block)
        return min(touched)
