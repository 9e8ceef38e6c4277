"""The ViT image tower: CLIP's, which has a class token, or SigLIP's, which pools its patches by attention."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from vlprompt.backbone.layers import Frozen, Linear, Placement, Tensors, dense
from vlprompt.backbone.layouts import Dense, attention, replaced
from vlprompt.backbone.norm import LayerNorm
from vlprompt.backbone.prompts import Changes, Prompts
from vlprompt.backbone.transformer import INPUT, Mlp, Tower, Transformer
from vlprompt.backbone.weights import Blocks, Weights

Outputs = dict[str, Tensor]  # "raw" features, and if they are asked for "prompt_outputs" and "patch_outputs"


class ImageTower(Tower):
    resolution: int
    tokens: int
    stream_width: int  # of what `lower` returns

    def lower(self, pixels: Tensor, depth: int, dtype: torch.dtype) -> Tensor:
        """Normalised pixels [images, 3, side, side] to the stream after `depth` blocks."""
        raise NotImplementedError

    def upper(self, x: Tensor, depth: int, prompts: Prompts, dtype: torch.dtype) -> Outputs:
        raise NotImplementedError

    def project(self, outputs: Tensor, changes: Changes | None = None) -> Tensor:
        """Outputs [..., width] in the space of the text features, as far as the tower has a map to it."""
        return outputs

    def forward(self, pixels: Tensor, prompts: Prompts, dtype: torch.dtype) -> Outputs:
        depth = self.frozen_depth(prompts)
        return self.upper(self.lower(pixels, depth, dtype), depth, prompts, dtype)


class AttentionPool:
    """A learned query's attention to the patches, and an MLP beside it."""

    def __init__(self, tensors: Tensors, name: str, shape: Blocks, place: Placement) -> None:
        self._latent, self._head_width = Frozen(tensors, f"{name}.latent", place), shape.head_width
        self._q, self._kv, self._out = (dense(tensors, f"{name}.{part}") for part in ("q", "kv", "proj"))
        self._norm = LayerNorm(tensors, f"{name}.norm", place, shape.eps)
        self._mlp = Mlp(tensors, f"{name}.mlp", shape.activation)

    def __call__(self, patches: Tensor, changes: Changes, dtype: torch.dtype) -> Tensor:
        q = self._q(self._latent(changes).to(dtype), changes).expand(patches.shape[0], -1, -1)
        q, kv = (x.unflatten(2, (-1, self._head_width)) for x in (q, self._kv(patches.to(dtype), changes)))
        x = self._out(attention(q, kv).flatten(1).to(patches.dtype), changes)
        return x + self._mlp(self._norm(x, changes), changes)


class VisionTransformer(ImageTower):
    def __init__(self, weights: Weights, place: Placement) -> None:
        super().__init__()
        tensors, shape = weights.of_image_tower(), weights.image
        self.transformer = Transformer(tensors, "visual.transformer", shape, place)
        self.depth, self.width = self.transformer.depth, self.transformer.width
        self._patch, self._embed = tensors["visual.conv1.weight"].shape[-1], dense(tensors, "visual.conv1")
        self._positions = Frozen(tensors, "visual.positional_embedding", place)
        self._ln_post = LayerNorm(tensors, "visual.ln_post", place, shape.eps)
        self._lead = int("visual.class_embedding" in tensors)
        if self._lead:
            self._class_token = Frozen(tensors, "visual.class_embedding", place)
            self._ln_pre = LayerNorm(tensors, "visual.ln_pre", place, shape.eps)
            self._project = Linear(tensors, "visual.proj", transposed=True)
        else:
            self._pool = AttentionPool(tensors, "visual.attn_pool", shape, place)
        self.tokens, self.stream_width = self._positions.tensor.shape
        self.resolution = self._patch * math.isqrt(self.tokens - self._lead)
        inputs = ("visual.conv1", "visual.class_embedding", "visual.positional_embedding", "visual.ln_pre")
        self._index(tensors, self.transformer, inputs)

    def _embedded(self, pixels: Tensor, changes: Changes, dtype: torch.dtype) -> Tensor:
        count, patch = self.resolution // self._patch, self._patch
        grid = pixels.to(dtype).reshape(-1, 3, count, patch, count, patch).permute(0, 2, 4, 1, 3, 5)
        x = self._embed(grid.reshape(-1, count**2, 3 * patch**2), changes)
        if not self._lead:
            return x + self._positions(changes)
        x = torch.cat([self._class_token(changes).expand(x.shape[0], 1, -1), x], 1)
        return self._ln_pre(x + self._positions(changes), changes)

    def lower(self, pixels: Tensor, depth: int, dtype: torch.dtype) -> Tensor:
        if depth == INPUT:
            return pixels
        return self.transformer.lower(self._embedded(pixels, {}, dtype), Dense(self._lead), depth, dtype)

    def upper(self, x: Tensor, depth: int, prompts: Prompts, dtype: torch.dtype) -> Outputs:
        changes, lead, count = prompts.weights, self._lead, prompts.positions if prompts.read else 0
        x = self._embedded(x, changes, dtype) if depth == INPUT else x
        if prompts.context is not None:
            x = replaced(x, lead, 0, self._ln_pre(prompts.context, changes) if lead else prompts.context)
        whole = prompts.patches or not lead
        layout = Dense(lead, slice(None) if whole else slice(lead + count))
        x = self._ln_post(self.transformer.upper(x, layout, depth, prompts, dtype, whole or prompts.read), changes)
        outputs = {"prompt_outputs": layout.take(x, count)} if prompts.read else {}
        outputs |= {"patch_outputs": x[:, lead - self.tokens :]} if prompts.patches else {}
        raw = self._project(x[:, 0], changes) if lead else self._pool(x[:, -self.tokens :], changes, dtype)
        return outputs | {"raw": raw}

    def project(self, outputs: Tensor, changes: Changes | None = None) -> Tensor:
        return self._project(outputs, changes or {}) if self._lead else outputs
