"""Running the towers on any number of classes and images, in bounded memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from yacs.config import CfgNode

from vlprompt.backbone.clip import Clip
from vlprompt.backbone.norm import differentiated_twice
from vlprompt.backbone.prompts import EVERY, Prompts
from vlprompt.backbone.text import Stream
from vlprompt.engine.devices import SHARED_BY
from vlprompt.engine.images import Images, Inputs, joined, unit
from vlprompt.engine.replay import Budget
from vlprompt.engine.texts import Texts
from vlprompt.errors import Refusal

T = TypeVar("T")
# Tokens per call: few enough to stay in a CPU's caches, or enough to fill a GPU.
CHUNK_TOKENS = {"cpu": 1600, "cuda": 25_600}
CPU_MEMORY_GB = 3.0
GPU_MEMORY_SHARE = 0.15
SAVED_BYTES = 12 * 4  # kept for the backward pass per token, block and unit of width
SECOND_ORDER = 4  # times that
SHRINKINGS = 6
# cuDNN's attention, which torch prefers on some cards, makes a plan for each new shape.
FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Encoder:
    """With `second_order`, features can be differentiated twice, and need no loss scaling."""

    def __init__(self, clip: Clip, cfg: CfgNode, dtype: torch.dtype) -> None:
        self.clip, self.dtype, self.device = clip, dtype, clip.place.device
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (cfg.INPUT.PIXEL_MEAN, cfg.INPUT.PIXEL_STD))
        self._mean, self._std = clip.place(mean), clip.place(std)
        self.chunk_tokens: int | None = CHUNK_TOKENS.get(self.device.type, CHUNK_TOKENS["cpu"])  # None for one chunk
        self.budget: float = 1e9 * (cfg.TRAIN.MEMORY_GB or CPU_MEMORY_GB)  # of activations, per tower and pass
        if self.device.type == "cuda" and not cfg.TRAIN.MEMORY_GB:
            memory = torch.cuda.get_device_properties(self.device).total_memory
            self.budget = GPU_MEMORY_SHARE * memory / int(os.environ.get(SHARED_BY, 1))
        # A CPU loses nothing by looking at which classes were chosen, and then wastes no room on them.
        self.fixed_shapes = self.device.type == "cuda" or cfg.TRAIN.COMPILE
        self.replays = 0

    def _count_replay(self) -> None:
        self.replays += 1

    def texts(
        self,
        texts: Texts,
        prompts: Prompts,
        second_order: bool = False,
        normalise: bool = True,
        among: Tensor | None = None,
    ) -> Tensor:
        """Features [rows, dim], or [groups, rows, dim], of all rows or of those `among`."""
        tower, order = self.clip.text, None
        token_bytes = self._token_bytes(tower.width, tower.depth - tower.frozen_depth(prompts), second_order)
        limit = self._limit(token_bytes)
        if among is None:
            chunks = texts.whole(tower, prompts, limit, self.device)
        elif self.fixed_shapes:
            chunks, order = texts.among(tower, prompts, limit, among)
        else:
            chunks = Texts([texts.rows[row] for row in among.tolist()]).whole(tower, prompts, limit, self.device)

        def run(stream: Stream, prompts: Prompts) -> dict[str, Tensor]:
            with self._kernels(second_order):
                return {"raw": tower(stream, prompts, self._dtype(second_order))}

        groups, budget = prompts.groups or 1, Budget(self.budget, self._count_replay)
        at_once = min(groups, max(1, limit // max(chunk.tokens for chunk in chunks))) if tower.causal else 1

        def of_groups(some: slice) -> Tensor:
            parts = [
                budget.run(partial(run, stream), prompts.select(rows, some), at_once * tokens * token_bytes)["raw"]
                for rows, stream, tokens in chunks
            ]
            return joined(parts, 1)

        features = joined([of_groups(some) for some in _slices(groups, at_once)])
        features = features if order is None else features.index_select(1, order)
        features = features if prompts.groups else features.squeeze(0)
        return unit(features) if normalise else features

    def images(
        self, inputs: Inputs | Tensor, prompts: Prompts, with_frozen: bool = False, second_order: bool = False
    ) -> Images:
        """A tensor is taken as `Inputs.pixels`."""
        inputs = Inputs(inputs) if isinstance(inputs, Tensor) else inputs
        if prompts or second_order:
            outputs = self._prompted(inputs, prompts, with_frozen and inputs.frozen is None, second_order)
            frozen = outputs.pop("frozen", inputs.frozen)
            return Images(unit(outputs["raw"]), None if frozen is None else unit(frozen), **outputs)
        raw = self.frozen(inputs) if inputs.frozen is None else inputs.frozen
        features = unit(raw)
        return Images(features, features, raw=raw)

    def lower(self, pixels: Tensor, depth: int) -> Tensor:
        """The image tower's stream after `depth` blocks."""
        with self._kernels(False):
            return joined([self._lower(part, depth, self.dtype)[0] for part in self._parts(Inputs(pixels), 1)[1]])

    def frozen(self, inputs: Inputs) -> Tensor:
        """CLIP's own features, not normalised."""
        with self._kernels(False):
            lowers = (self._lower(part, self.clip.image.depth - 1, self.dtype) for part in self._parts(inputs, 1)[1])
            return joined([self.clip.image.upper(x, depth, Prompts(), self.dtype)["raw"] for x, depth in lowers])

    def _prompted(self, inputs: Inputs, prompts: Prompts, with_frozen: bool, second_order: bool) -> dict[str, Tensor]:
        tower, dtype, budget = self.clip.image, self._dtype(second_order), Budget(self.budget, self._count_replay)
        depth = tower.frozen_depth(prompts)
        token_bytes = self._token_bytes(tower.width, tower.depth - depth, second_order)
        contexts = [prompts.context] if prompts.context is None or not prompts.groups else prompts.context.unbind()

        def run(x: Tensor, start: int, prompts: Prompts) -> dict[str, Tensor]:
            with self._kernels(second_order):
                return tower.upper(x, start, prompts, dtype)

        by_group: list[list[dict[str, Tensor]]] = [[] for _ in contexts]
        frozen = []
        for rows, part in zip(*self._parts(inputs, token_bytes)):
            with self._kernels(second_order):
                x, start = self._lower(part, depth, dtype)
            frozen += [run(x, start, Prompts())["raw"]] if with_frozen else []
            size = 0 if self.chunk_tokens is None else x.shape[0] * tower.tokens * token_bytes
            for outputs, context in zip(by_group, contexts):
                own = replace(prompts, context=context).select(rows, EVERY)
                if x.requires_grad:  # the method has made the pixels, and a replay would not reach back to it
                    outputs.append(run(x, start, own))
                else:
                    outputs.append(budget.run(partial(run, x, start), own, size))
        whole = [{name: joined([each[name] for each in outputs]) for name in outputs[0]} for outputs in by_group]
        found = {name: torch.stack([each[name] for each in whole]) for name in whole[0]} if prompts.groups else whole[0]
        return found | ({"frozen": joined(frozen)} if with_frozen else {})

    def _parts(self, inputs: Inputs, token_bytes: int) -> tuple[list[slice], list[Inputs]]:
        given = inputs.pixels if inputs.lower is None else inputs.lower
        if given is None:
            raise Refusal("The method's image prompts were empty when the epoch began. Set needs_pixels = True.")
        if self.chunk_tokens is None:
            return [EVERY], [inputs]
        slices = _slices(len(given), max(1, self._limit(token_bytes) // self.clip.image.tokens))
        return slices, [inputs if rows == EVERY else inputs.take(rows) for rows in slices]

    def _lower(self, inputs: Inputs, depth: int, dtype: torch.dtype) -> tuple[Tensor, int]:
        """The stream after at most `depth` blocks, with their number."""
        if inputs.lower is None:
            assert inputs.pixels is not None
            return self.clip.image.lower(self.normalised(inputs.pixels), depth, dtype), depth
        if inputs.depth > depth:
            raise Refusal("The method's image prompts start lower than when the epoch began. Set needs_pixels = True.")
        return inputs.lower, inputs.depth

    def normalised(self, pixels: Tensor) -> Tensor:
        """uint8 [..., side, side, 3] to what CLIP expects. Floats are that already."""
        if pixels.dtype != torch.uint8:
            return pixels
        return (pixels.movedim(-1, -3).contiguous().to(self.clip.place.dtype) / 255 - self._mean) / self._std

    def retrying(self, work: Callable[[], T]) -> T:
        """Do it again in smaller chunks for as long as the device's memory runs out."""
        for _ in range(SHRINKINGS):
            try:
                return work()
            except torch.cuda.OutOfMemoryError:
                self.budget /= 2
                self.chunk_tokens = self.chunk_tokens and max(1, self.chunk_tokens // 2)
        raise Refusal("The GPU's memory does not hold even a small chunk. Free some, or lower --jobs-per-gpu.")

    def _dtype(self, second_order: bool) -> torch.dtype:
        return self.clip.place.dtype if second_order and self.dtype == torch.float16 else self.dtype

    @contextmanager
    def _kernels(self, second_order: bool) -> Iterator[None]:
        if second_order:
            with sdpa_kernel(SDPBackend.MATH), differentiated_twice():  # fused attention has no second derivative
                yield
        else:
            with sdpa_kernel(FUSED) if self.device.type == "cuda" else nullcontext():
                yield

    def _token_bytes(self, width: int, blocks: int, second_order: bool) -> int:
        return SAVED_BYTES * width * blocks * (SECOND_ORDER if second_order else 1)

    def _limit(self, token_bytes: int) -> int:
        """The tokens of one chunk: its activations take at most half of the budget."""
        return max(1, min(self.chunk_tokens or CHUNK_TOKENS["cpu"], int(self.budget / 2 / token_bytes)))


def _slices(count: int, size: int) -> list[slice]:
    return [EVERY] if count <= size else [slice(first, first + size) for first in range(0, count, size)]
