"""Running the towers on any number of classes and images, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from yacs.config import CfgNode

from vlprompt.backbone.clip import Clip
from vlprompt.backbone.packing import shared_length
from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.text import PackedText
from vlprompt.backbone.tokens import Row
from vlprompt.engine.replay import replayed

# Tokens per call: few enough to stay in a CPU's caches, or enough to fill a GPU.
CHUNK_TOKENS = {"cpu": 1600, "cuda": 25_600}
CPU_MEMORY_GB = 3.0
GPU_MEMORY_SHARE = 0.15
SAVED_BYTES = 12 * 4  # kept for the backward pass per token, block and unit of width
SECOND_ORDER = 4  # times that


class Images(NamedTuple):
    """Unit features [images, dim], and the same without prompts if they were asked for or there are none."""

    features: Tensor
    frozen: Tensor | None = None
    prompt_outputs: Tensor | None = None  # [images, prompts, width] after the last norm, with `Prompts.read`


class Texts:
    """Rows of tokens, in chunks that are packed when first used and then kept."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.packed: dict[tuple[bool, int], list[tuple[slice, PackedText]]] = {}


Piece = tuple[Callable[[Prompts], Tensor], Prompts, int]  # a tower on one chunk, its prompts, its tokens


class Encoder:
    def __init__(self, clip: Clip, cfg: CfgNode, dtype: torch.dtype) -> None:
        self.clip, self.dtype, self.device = clip, dtype, clip.place.device
        self._mean, self._std = (
            clip.place(torch.tensor(values)).view(3, 1, 1) for values in (cfg.INPUT.PIXEL_MEAN, cfg.INPUT.PIXEL_STD)
        )
        self.chunk_tokens = CHUNK_TOKENS.get(self.device.type, CHUNK_TOKENS["cpu"])
        self.budget: float = 1e9 * (cfg.TRAIN.MEMORY_GB or CPU_MEMORY_GB)  # of activations, per tower and pass
        if self.device.type == "cuda" and not cfg.TRAIN.MEMORY_GB:
            self.budget = GPU_MEMORY_SHARE * torch.cuda.get_device_properties(self.device).total_memory

    def texts(self, texts: Texts, prompts: Prompts, second_order: bool = False, unit: bool = True) -> Tensor:
        """Features [rows, dim], or [groups, rows, dim] if the context has groups.

        With `second_order` they are computed in full precision and can be differentiated twice.
        """
        tower, context = self.clip.text, prompts.context
        dtype = self.clip.place.dtype if second_order else self.dtype
        grouped = context is not None and context.dim() == 4
        groups = len(context) if grouped and context is not None else 1
        share_slots = context is None or context.dim() == 2 or context.shape[-3] == 1
        token_bytes = SAVED_BYTES * tower.width * (tower.depth - prompts.frozen_depth)
        token_bytes *= SECOND_ORDER if second_order else 1
        limit = self._limit(token_bytes)
        if (share_slots, limit) not in texts.packed:
            texts.packed[share_slots, limit] = [
                (rows, tower.pack(texts.rows[rows], share_slots)) for rows in _chunks(texts.rows, share_slots, limit)
            ]
        chunks = texts.packed[share_slots, limit]

        def run(text: PackedText, prompts: Prompts) -> Tensor:
            with sdpa_kernel(SDPBackend.MATH) if second_order else nullcontext():  # fused kernels have no Hessian
                return tower(text, prompts, dtype)

        step = min(groups, max(1, limit // max(text.tokens for _, text in chunks)))
        pieces = (
            (partial(run, text), prompts.select(rows, slice(first, first + step)), step * text.tokens)
            for first in range(0, groups, step)
            for rows, text in chunks
        )
        outputs = list(self._within_budget(pieces, token_bytes))
        features = torch.cat([torch.cat(outputs[i : i + len(chunks)], 1) for i in range(0, len(outputs), len(chunks))])
        features = features if grouped else features[0]
        return F.normalize(features, dim=-1) if unit else features

    def images(self, pixels: Tensor, prompts: Prompts, with_frozen: bool = False) -> Images:
        """`pixels` is uint8 [images, side, side, 3], or normalised floats [images, 3, side, side]."""
        if not prompts:
            tower = self.clip.image
            chunks = pixels.split(max(1, self.chunk_tokens // tower.tokens))
            features = F.normalize(torch.cat([tower(self._normalised(c), self.dtype) for c in chunks]), dim=-1)
            return Images(features, features)
        vit, depth = self.clip.vit, prompts.frozen_depth
        token_bytes = SAVED_BYTES * vit.width * (vit.depth - depth)
        step = max(1, self._limit(token_bytes) // vit.tokens)
        plain = []

        def pieces() -> Iterator[Piece]:
            for first in range(0, len(pixels), step):
                rows = slice(first, first + step)
                lower = vit.lower(self._normalised(pixels[rows]), depth, self.dtype)
                run = partial(vit.upper, lower, depth, dtype=self.dtype)
                if with_frozen:
                    plain.append(run(Prompts()))
                yield run, prompts.select(rows), len(lower) * vit.tokens

        def unit(outputs: Tensor) -> Tensor:
            return F.normalize(vit.head(outputs[:, 0]), dim=-1)

        outputs = torch.cat(list(self._within_budget(pieces(), token_bytes)))
        return Images(
            unit(outputs),
            unit(torch.cat(plain)) if with_frozen else None,
            vit.ln_post(outputs[:, 1:]) if prompts.read else None,
        )

    def _normalised(self, pixels: Tensor) -> Tensor:
        if pixels.dtype != torch.uint8:
            return pixels
        return self.clip.place(pixels.permute(0, 3, 1, 2).contiguous()).div_(255).sub_(self._mean).div_(self._std)

    def _limit(self, token_bytes: int) -> int:
        """The tokens of one chunk: its activations take at most half of the budget."""
        return max(1, min(self.chunk_tokens, int(self.budget / 2 / token_bytes)))

    def _within_budget(self, pieces: Iterable[Piece], token_bytes: int) -> Iterator[Tensor]:
        """Keep the pieces' graphs while they fit the budget, and replay the others in the backward pass."""
        room = self.budget
        for run, prompts, tokens in pieces:
            room -= tokens * token_bytes
            if room >= 0 or not prompts or not torch.is_grad_enabled():
                yield run(prompts)
            else:
                yield replayed(partial(_run_with, run, prompts), prompts.tensors())


def _run_with(run: Callable[[Prompts], Tensor], prompts: Prompts, *tensors: Tensor) -> Tensor:
    return run(prompts.with_tensors(tensors))


def _chunks(rows: Sequence[Row], share_slots: bool, limit: int) -> Iterator[slice]:
    """Runs of rows that have about `limit` tokens once packed."""
    prefix, first, tokens = shared_length(rows, share_slots), 0, 0
    for index, row in enumerate(rows):
        if tokens and tokens + len(row) - prefix > limit:
            yield slice(first, index)
            first, tokens = index, 0
        tokens += len(row) - prefix
    yield slice(first, len(rows))
